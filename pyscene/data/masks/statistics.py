"""Count the values in all the masks of a dataset, keeping none of their pixels."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pyscene.data.colors import BLACK, Color, pack, to_hex, unpack
from pyscene.data.limits import check_class_count
from pyscene.data.masks import pixels
from pyscene.data.masks.pixels import CLEAR, GREY
from pyscene.data.parallel import attempt_all
from pyscene.data.tables import Table
from pyscene.data.tree import File
from pyscene.errors import InputError


@dataclass
class ValueCounts:
    """How often each value occurs, and where it was first seen."""

    counts: Counter[int] = field(default_factory=Counter)
    most: Counter[int] = field(default_factory=Counter)  # in any one mask
    solid: set[int] = field(default_factory=set)  # filling an area, not only lines and specks
    first: dict[int, File] = field(default_factory=dict)

    def add(self, file: File, counts: dict[int, int], solid: set[int]) -> None:
        self.solid |= solid
        self.counts.update(counts)
        for value, count in counts.items():
            self.most[value] = max(self.most[value], count)
            self.first.setdefault(value, file)


@dataclass
class MaskStatistics:
    """Every mask counts under both readings, since only all of them together say which is right."""

    ids: ValueCounts = field(default_factory=ValueCounts)
    colors: ValueCounts = field(default_factory=ValueCounts)
    kinds: dict[str, File] = field(default_factory=dict)  # the first mask of each kind
    palette: dict[int, Color] = field(default_factory=dict)
    renumbered: str = ""  # evidence that the masks' palettes are in different orders
    table: Table | None = None  # from the masks' own metadata
    # For each readable mask: its id and colour if it has only one, else None.
    plain: dict[File, tuple[int, int] | None] = field(default_factory=dict)


@dataclass
class _Mask:
    kind: str  # "bits", "grey", "palette", "grey RGB" or "colour"
    counts: dict[int, int]  # by id, or by colour in a colour mask
    solid: set[int]
    palette: dict[int, int]  # each id's colour
    table: Table | None


def gather_statistics(
    files: list[File], table: Table | None, problems: list[str]
) -> MaskStatistics:
    stats = MaskStatistics()
    owners: dict[int, tuple[int, File]] = {}
    masks = attempt_all(partial(_inspect, table_colors=table.colors if table else {}), files)
    for file, mask in zip(files, masks, strict=True):
        if isinstance(mask, InputError):
            problems.append(str(mask))
            continue
        colors: Counter[int] = Counter()
        for value, count in mask.counts.items():
            colors[mask.palette.get(value, value)] += count
        stats.colors.add(file, colors, {mask.palette.get(value, value) for value in mask.solid})
        stats.plain[file] = (min(mask.counts), min(colors)) if len(mask.counts) == 1 else None
        if any(mask.counts):  # an empty mask is the same in every kind
            stats.kinds.setdefault(mask.kind, file)
        if mask.kind != "colour":
            stats.ids.add(file, mask.counts, mask.solid)
            for number in mask.counts:
                color = mask.palette[number]
                other, other_file = owners.setdefault(color, (number, file))
                if mask.palette.get(other) != color:
                    stats.renumbered = (
                        f"{to_hex(unpack(color))} is id {other} in {other_file} "
                        f"but id {number} in {file}"
                    )
                if mask.kind == "palette":
                    stats.palette.setdefault(number, unpack(color))
        if mask.table and not table:
            stats.table = _longer(stats.table or mask.table, mask.table)
    return stats


def _inspect(file: File, table_colors: Collection[Color]) -> _Mask:
    picture = pixels.open_mask(file)
    if pixels.is_lossy(picture) and not table_colors:
        raise InputError(
            f"{file}: is a JPEG, whose compression changes a mask's values; export the masks as "
            "PNG, or give each class's colour with --classes"
        )
    has_ids = pixels.has_ids(picture)
    values = (
        pixels.ids_of(picture) if has_ids else pixels.colors_of(picture, {*table_colors, BLACK})
    )
    counts, solid = _count(values)
    table = pixels.embedded_table(picture, file)
    if has_ids:
        check_class_count(len(counts), file)
    if picture.mode in ("P", "PA"):
        rgb = (picture.getpalette() or []) + [0] * 768
        palette = {i: pack((rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2])) for i in range(256)}
        return _Mask("palette", counts, solid, palette, table)
    if has_ids:
        kind = "bits" if picture.mode == "1" else "grey"
        return _Mask(kind, counts, solid, {i: i * GREY for i in counts}, table)
    if not pixels.is_lossy(picture) and all(v % GREY == 0 and v < CLEAR for v in counts):
        counts, solid = {v // GREY: n for v, n in counts.items()}, {v // GREY for v in solid}
        return _Mask("grey RGB", counts, solid, {i: i * GREY for i in counts}, table)
    if len(counts) > 256 and sum(counts[value] for value in solid) < values.size / 2:
        raise InputError(f"{file}: has {len(counts):,} colours, like a photo and unlike a mask")
    return _Mask("colour", counts, solid, {}, table)


def _count(values: np.ndarray) -> tuple[dict[int, int], set[int]]:
    """The pixels of each value, and the values that fill a 3×3 square or much of the mask."""
    flat = values.ravel()
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])  # far fewer runs than pixels
    seen, runs = np.unique(flat[starts], return_inverse=True)
    totals = np.bincount(runs, np.diff(starts, append=flat.size)).astype(np.int64)

    middle = values[:, 1:-1]
    level = (middle == values[:, :-2]) & (middle == values[:, 2:])
    square = level[:-2] & level[1:-1] & level[2:]
    square &= (middle[1:-1] == middle[:-2]) & (middle[1:-1] == middle[2:])
    square[:, 1:] &= ~square[:, :-1]  # one from each run is enough
    solid = {*np.unique(middle[1:-1][square]).tolist(), *seen[totals > flat.size / 6].tolist()}
    return dict(zip(seen.tolist(), totals.tolist(), strict=True)), solid


def _longer(first: Table, second: Table) -> Table:
    """A model only ever gains classes, so an earlier mask's table starts a later one's."""
    short, long = sorted((first, second), key=lambda table: len(table.rows))
    if short.names != long.names[: len(short.rows)]:
        raise InputError(
            f"{first.origin} and {second.origin} come from models with different classes; "
            "keep them in separate datasets"
        )
    return long
