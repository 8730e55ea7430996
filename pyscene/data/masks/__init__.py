"""Mask files. What a value means is settled once for a whole dataset, never file by file.

`pixels` reads one mask, `census` adds up the values of all of them, `meaning` turns that count and
the class table into a `Coding`, and the coding turns each mask into labels.
"""

from functools import partial

from pyscene.data.dataset import Dataset, Entry
from pyscene.data.images import read_image
from pyscene.data.masks.census import take_census
from pyscene.data.masks.coding import Coding
from pyscene.data.masks.meaning import interpret
from pyscene.data.masks.writing import write_mask
from pyscene.data.names import BACKGROUND
from pyscene.data.pairing import Pair
from pyscene.data.parallel import attempt_all
from pyscene.data.source import Source
from pyscene.data.tables import Table
from pyscene.errors import InputError

__all__ = ["Coding", "coded_dataset", "mask_dataset", "write_mask"]


def mask_dataset(
    source: Source, layout: str, pairs: list[Pair], table: Table | None, *, drawn: bool = False
) -> Dataset:
    """Work out the classes from all the masks.

    `drawn` masks come from an annotation tool, where 0 or black is whatever nobody drew on.
    """
    census = take_census([pair.mask for pair in pairs], table, source.problems)
    spoilt = [pair.image for pair in pairs if pair.mask not in census.plain]
    source.problems += [
        str(e) for e in attempt_all(read_image, spoilt) if isinstance(e, InputError)
    ]
    try:
        coding = interpret(census, table or census.table, source, drawn)
    except InputError as error:
        raise InputError("\n".join([str(error), *source.problems])) from None
    kept = []
    for pair in pairs:
        if pair.mask not in census.plain:
            continue  # it could not be read, which is among the problems
        value = census.plain[pair.mask]
        if drawn and value is not None and coding.names.get(value[coding.by_color]) == BACKGROUND:
            source.notes.append(f"{pair.mask}: has no shape, so it is skipped as not yet annotated")
        else:
            kept.append(pair)
    data = coded_dataset(source, layout, kept, coding)
    return (
        data if source.background or BACKGROUND not in data.classes else data.without([BACKGROUND])
    )


def coded_dataset(source: Source, layout: str, pairs: list[Pair], coding: Coding) -> Dataset:
    entries = [
        Entry(name, image, partial(coding.read, mask), mask, splits)
        for name, image, mask, splits in pairs
    ]
    colors = [coding.colors.get(name) for name in coding.classes]
    return source.dataset(layout, coding.classes, entries, coding.describe_unlabelled(), colors)
