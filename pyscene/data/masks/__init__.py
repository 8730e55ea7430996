"""Mask files. What a value means is settled once for a whole dataset, never file by file.

`pixels` reads one mask, `statistics` adds up the values of all of them, `class_inference` turns
those and the class table into a `LabelMap`, which turns each mask into labels.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from pyscene.data.dataset import Dataset, Entry
from pyscene.data.images import count_pages, read_bands
from pyscene.data.masks.class_inference import infer_classes
from pyscene.data.masks.label_map import LabelMap
from pyscene.data.masks.pixels import CLEAR
from pyscene.data.masks.statistics import gather_statistics
from pyscene.data.names import BACKGROUND
from pyscene.data.pairing import Pair
from pyscene.data.parallel import attempt_all
from pyscene.data.source import Source
from pyscene.data.tables import Table
from pyscene.data.tree import File
from pyscene.errors import InputError

__all__ = ["LabelMap", "mapped_dataset", "mask_dataset"]


def mask_dataset(
    source: Source, layout: str, pairs: list[Pair], table: Table | None, *, drawn: bool = False
) -> Dataset:
    """Work out the classes from all the masks.

    `drawn` masks come from an annotation tool, where 0 or black is whatever nobody drew on.
    """
    stats = gather_statistics([pair.mask for pair in pairs], table, source)
    unread = [pair.image for pair in pairs if pair.mask not in stats.files]
    errors = attempt_all(partial(read_bands, page=0), unread)
    source.problems += [str(error) for error in errors if isinstance(error, InputError)]
    try:
        label_map = infer_classes(stats, table or stats.table, source, drawn)
    except InputError as error:
        raise InputError("\n".join([str(error), *source.problems])) from None
    kept = []
    for pair in pairs:
        if pair.mask not in stats.files:
            continue  # the notes or the problems say why
        only = stats.files[pair.mask].only_value
        if drawn and only and label_map.names.get(only[label_map.by_color]) == BACKGROUND:
            source.skip_empty(pair.mask)
        else:
            kept.append(pair)
    pages = {file: summary.pages for file, summary in stats.files.items()}
    data = mapped_dataset(source, layout, kept, label_map, pages)
    is_layer = label_map.by_color and CLEAR in label_map.names
    data = replace(data, unnamed=frozenset(() if table or stats.table else data.classes))
    if BACKGROUND not in data.classes:
        return data
    data = replace(data, undrawn_background=drawn or is_layer)
    return data if source.background else data.without([BACKGROUND])


def mapped_dataset(
    source: Source,
    layout: str,
    pairs: list[Pair],
    label_map: LabelMap,
    pages: Mapping[File, int] | None = None,
) -> Dataset:
    """Masks whose classes are known. `pages` says how many each has, if some are stacks."""
    entries = []
    for name, image, mask, splits in pairs:
        read = partial(label_map.read, mask, image=image)
        if (count := pages[mask] if pages else 1) == 1:
            entries.append(Entry(name, image, read, mask, splits))
        elif problem := _unlike_stacks(image, mask, count):
            source.problems.append(problem)
        else:
            entries += [
                Entry(f"{name}/{page:04}", image, partial(read, page=page), mask, splits, page)
                for page in range(count)
            ]
    colors = [label_map.colors.get(name) for name in label_map.classes]
    data = source.dataset(
        layout, label_map.classes, entries, label_map.describe_unlabelled(), colors
    )
    shown = zip(data.classes, data.colors, colors, strict=True)
    own_colors = frozenset(name for name, used, own in shown if used == own)
    return replace(data, own_colors=own_colors, ids={} if label_map.by_color else label_map.names)


def _unlike_stacks(image: File, mask: File, count: int) -> str | None:
    try:
        if (found := count_pages(image)) != count:
            return f"{mask}: has {count} pages, but its image {image} has {found}"
    except InputError as error:
        return str(error)
    return None
