"""Count the values in all the masks of a dataset, keeping none of their pixels."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pyscene.data.colors import Color, to_hex, unpack
from pyscene.data.images import count_pages
from pyscene.data.limits import MAX_CLASSES
from pyscene.data.masks.antialiasing import (
    MANY_BLENDS,
    SMALL_ID,
    WHITES,
    are_even,
    blended_greys,
    off_shades,
)
from pyscene.data.masks.counts import ValueCounts, count_values
from pyscene.data.masks.pixels import GREY, NODATA, Decoding, Mask, embedded_table, open_mask
from pyscene.data.parallel import attempt_all
from pyscene.data.source import Source
from pyscene.data.tables import Table
from pyscene.data.tree import File
from pyscene.errors import InputError


class Summary(NamedTuple):
    """What is kept of one file."""

    pages: int
    only_value: tuple[int, int] | None  # its id and colour, if it has no other
    shades: frozenset[int]  # a few of its colours, without blends, and in a palette its indices


@dataclass
class MaskStatistics:
    """Every mask counts under both readings, since only all of them together say which is right."""

    decoding: Decoding
    ids: ValueCounts = field(default_factory=ValueCounts)
    colors: ValueCounts = field(default_factory=ValueCounts)
    files: dict[File, Summary] = field(default_factory=dict)  # those that could be read
    errors: list[str] = field(default_factory=list)  # about the others
    kinds: dict[str, File] = field(default_factory=dict)  # the first mask of each kind
    palette: dict[int, Color] = field(default_factory=dict)
    owners: dict[int, tuple[int, File]] = field(default_factory=dict)  # each colour's first id
    renumbered: str = ""  # evidence that the masks' palettes are in different orders
    table: Table | None = None  # from the masks' own metadata
    soft: list[File] = field(default_factory=list)  # with many blended greys
    crisp: set[int] = field(default_factory=set)  # ids that fill an area of a mask without blends
    zero_is_nodata: File | None = None
    void_beside_id: bool = False  # whether some mask has both 255 and an id above 0
    wide_255: bool = False  # whether some mask of over 8 bits has 255


class _Page(NamedTuple):
    mask: Mask  # without its pixels
    counts: ValueCounts
    table: Table | None
    blends: set[int]


def gather_statistics(files: list[File], table: Table | None, source: Source) -> MaskStatistics:
    """Masks that are unreadable, or unlike all the others, are reported and left out."""
    decoding = Decoding(table.colors if table else (), keep_zero=source.undrawn == "background")
    stats = _gather(files, table, decoding, source.instances)
    is_binary = "palette" in stats.kinds and stats.colors.counts.keys() == {0, 255 * GREY}
    is_binary &= stats.ids.counts.keys() != {0, 255}  # ImageJ may show its 255 in black
    is_grey = _has_grey_palettes(stats) or (is_binary and not table)
    if is_grey and not (stats.table or table and table.colors):
        stats = _gather(files, table, replace(decoding, grey_palettes=True), source.instances)
    if not source.instances and (strays := _strays(stats, table or stats.table, source)):
        files = [file for file in files if file not in strays]
        stats = _gather(files, table, stats.decoding, source.instances)
    source.problems += stats.errors
    return stats


def _gather(files: list[File], table: Table | None, how: Decoding, objects: bool) -> MaskStatistics:
    stats = MaskStatistics(how)

    def inspect(file: File) -> list[_Page]:
        masks = (open_mask(file, page, how) for page in range(count_pages(file)))
        return [_inspect(file, table, objects, mask) for mask in masks]

    for file, pages in zip(files, attempt_all(inspect, files), strict=True):
        if isinstance(pages, InputError):
            stats.errors.append(str(pages))
            continue
        values: set[tuple[int, int]] = set()
        shades: set[int] = set()
        for mask, counts, own_table, blends in pages:
            ids = list(counts.counts)
            colors = dict(zip(ids, mask.colors_of(np.array(ids)).tolist(), strict=True))
            stats.colors.add(counts, colors)
            values |= set(colors.items())
            kept = set(ids) - blends - {NODATA}
            ends = off_shades(kept) if len(blends) >= MANY_BLENDS else {}
            shown = {end * GREY for end in ends.values()} or {colors[value] for value in kept}
            shades |= kept if mask.kind == "palette" else shown
            if max(ids) > 0:  # an empty mask is the same in every kind
                stats.kinds.setdefault(mask.kind, file)
            if mask.nodata == 0 and NODATA in ids:
                stats.zero_is_nodata = stats.zero_is_nodata or file
            if len(blends) >= MANY_BLENDS:
                stats.soft.append(file)
            if mask.kind != "colour":
                stats.ids.add(counts)
                stats.crisp |= set() if blends else counts.solid
                _compare_palettes(stats, mask, colors, file)
                stats.void_beside_id |= 255 in kept and len(kept - {0}) > 1
                stats.wide_255 |= 255 in kept and mask.values.dtype != np.uint8
            if own_table and not table:
                stats.table = _longer(stats.table or own_table, own_table)
        only = min(values) if len(values) == 1 else None
        few = frozenset(sorted(shades)[:32] + sorted(shades)[-1:])
        stats.files[file] = Summary(len(pages), only, few)
    return stats


def _inspect(file: File, table: Table | None, are_objects: bool, mask: Mask) -> _Page:
    counts = count_values(mask.values, file, mask.kind != "colour")
    own_table, number = embedded_table(mask, file), len(counts.counts)
    most = 256 if mask.kind == "colour" else np.inf if table or own_table or are_objects else 64
    blends = blended_greys(counts) if mask.kind.startswith("grey") else set()
    if mask.kind != "colour" and number > MAX_CLASSES and not are_objects:
        raise InputError(
            f"{file}: {number:,} classes is over the limit of {MAX_CLASSES:,}; "
            "if each object has an id of its own, pass --instances"
        )
    is_grainy = 2 * sum(counts.counts[value] for value in counts.solid) < mask.values.size
    if is_grainy and number > most and NODATA not in counts.counts:
        raise InputError(f"{file}: has {number:,} colours, like a photo and unlike a mask")
    return _Page(replace(mask, values=mask.values[:0].copy()), counts, own_table, blends)


def _compare_palettes(
    stats: MaskStatistics, mask: Mask, colors: dict[int, int], file: File
) -> None:
    for number, color in colors.items():
        other, other_file = stats.owners.setdefault(color, (number, file))
        if other != number and mask.colors_of(np.array(other)) != color:
            stats.renumbered = (
                f"{to_hex(unpack(color))} is id {other} in {other_file} but id {number} in {file}"
            )
        if mask.kind == "palette" and number != NODATA:
            stats.palette.setdefault(number, unpack(color))


def _has_grey_palettes(stats: MaskStatistics) -> bool:
    """GIF writers and PNG optimisers store a grey mask as a palette, in an order of their own."""
    colors = stats.colors.counts.keys() - {NODATA}
    if "palette" not in stats.kinds or any(color % GREY for color in colors):
        return False
    # Nobody picks nearly black or nearly equal greys to show classes in.
    unseen = any(0 < grey <= SMALL_ID and grey != i for i, (grey, *_) in stats.palette.items())
    return bool(stats.renumbered) or unseen or len(colors) > SMALL_ID


def _strays(stats: MaskStatistics, table: Table | None, source: Source) -> list[File]:
    """The few files among black and white masks that would change what white means."""
    white = {255 * GREY}
    if "palette" in stats.kinds or set(source.unlabelled) & set(WHITES):
        return []
    if table and (
        table.colors or len(table.rows) > 2 or any(row.id in WHITES for row in table.rows)
    ):
        return []
    binary = [file for file, s in stats.files.items() if s.shades - {0} == white]
    odd = [file for file, s in stats.files.items() if s.shades - {0} - white]
    if len(binary) < 3 or not 0 < len(odd) <= max(1, len(binary) // 10):
        return []
    is_soft = not set(stats.soft).isdisjoint(binary)
    if "colour" not in stats.kinds and not is_soft and are_even(sorted(stats.ids.counts)):
        return []  # a rare class between black and white
    for file in odd:
        found = f"{file}: is not black and white like the other {len(binary)} masks"
        if is_soft or 0 not in stats.files[file].shades:
            source.notes.append(f"{found}, so it is skipped")
        else:  # it could be the only one to show a class
            source.problems.append(
                f"{found}; remove it or save it as they are, or else name every value with "
                "--classes, or pass --unlabelled 255 if that is what white means"
            )
    return odd


def _longer(first: Table, second: Table) -> Table:
    """A model only ever gains classes, so an earlier mask's table starts a later one's."""
    short, long = sorted((first, second), key=lambda table: len(table.rows))
    if short.names != long.names[: len(short.rows)]:
        raise InputError(
            f"{first.origin} and {second.origin} come from models with different classes; "
            "keep them in separate datasets"
        )
    return long
