"""Mask files. What a value means is settled once for a whole dataset, never file by file.

`pixels` reads one mask, `statistics` adds up the values of all of them, `class_inference` turns
those and the class table into a `LabelMap`, which turns each mask into labels.
"""

from dataclasses import replace
from functools import partial

from pyscene.data.dataset import Dataset, Entry
from pyscene.data.images import read_image
from pyscene.data.masks.class_inference import infer_classes
from pyscene.data.masks.label_map import LabelMap
from pyscene.data.masks.pixels import CLEAR
from pyscene.data.masks.statistics import gather_statistics
from pyscene.data.names import BACKGROUND
from pyscene.data.pairing import Pair
from pyscene.data.parallel import attempt_all
from pyscene.data.source import Source
from pyscene.data.tables import Table
from pyscene.errors import InputError

__all__ = [
    "LabelMap",
    "coded_dataset",
    "mask_dataset",
]


def mask_dataset(
    source: Source, layout: str, pairs: list[Pair], table: Table | None, *, drawn: bool = False
) -> Dataset:
    """Work out the classes from all the masks.

    `drawn` masks come from an annotation tool, where 0 or black is whatever nobody drew on.
    """
    stats = gather_statistics([pair.mask for pair in pairs], table, source.problems)
    spoilt = [pair.image for pair in pairs if pair.mask not in stats.plain]
    source.problems += [
        str(e) for e in attempt_all(read_image, spoilt) if isinstance(e, InputError)
    ]
    try:
        label_map = infer_classes(stats, table or stats.table, source, drawn)
    except InputError as error:
        raise InputError("\n".join([str(error), *source.problems])) from None
    kept = []
    for pair in pairs:
        if pair.mask not in stats.plain:
            continue  # it could not be read, which is among the problems
        value = stats.plain[pair.mask]
        if (
            drawn
            and value is not None
            and label_map.names.get(value[label_map.by_color]) == BACKGROUND
        ):
            source.notes.append(f"{pair.mask}: has no shape, so it is skipped as not yet annotated")
        else:
            kept.append(pair)
    data = coded_dataset(source, layout, kept, label_map)
    is_layer = label_map.by_color and CLEAR in label_map.names
    data = replace(
        data,
        unnamed=frozenset(() if table or stats.table else data.classes),
        undrawn_background=BACKGROUND in data.classes and (drawn or is_layer),
    )
    return (
        data if source.background or BACKGROUND not in data.classes else data.without([BACKGROUND])
    )


def coded_dataset(source: Source, layout: str, pairs: list[Pair], label_map: LabelMap) -> Dataset:
    entries = [
        Entry(name, image, partial(label_map.read, mask), mask, splits)
        for name, image, mask, splits in pairs
    ]
    colors = [label_map.colors.get(name) for name in label_map.classes]
    data = source.dataset(
        layout, label_map.classes, entries, label_map.describe_unlabelled(), colors
    )
    shown = zip(data.classes, data.colors, colors, strict=True)
    return replace(data, own_colors=frozenset(name for name, used, own in shown if used == own))
