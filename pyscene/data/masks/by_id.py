"""Name the ids of masks that hold ids."""

import numpy as np

from pyscene.data.colors import LUMA, voc_color
from pyscene.data.masks.antialiasing import (
    MANY_BLENDS,
    SMALL_ID,
    WHITES,
    are_counted,
    are_even,
    blended_greys,
    off_shades,
)
from pyscene.data.masks.by_color import COLOR_TABLE
from pyscene.data.masks.statistics import MaskStatistics
from pyscene.data.names import BACKGROUND, FOREGROUND, IGNORE, is_filler
from pyscene.data.source import Source
from pyscene.data.tables import Table
from pyscene.errors import InputError

_HIGHEST = {(1 << bits) - 1 for bits in (15, 16, 31, 32, 63)}  # of the types above 8 bits


def name_ids(
    stats: MaskStatistics, table: Table | None, source: Source, drawn: bool
) -> tuple[dict[int, str], set[int]]:
    """Each id's class, and the greys that are blends."""
    if stats.renumbered and not (table and table.has_ids and not table.colors):
        raise InputError(
            f"the masks' palettes disagree: {stats.renumbered}. Say what counts with --classes: "
            f"for colours, {COLOR_TABLE}; for ids, lines such as `1 sky`"
        )
    if any(isinstance(value, tuple) for value in source.unlabelled):
        raise InputError("these masks hold ids, so --unlabelled takes an id, not a colour")
    ignored = {value for value in source.unlabelled if isinstance(value, int)}
    listed = {row.id: row.name for row in table.rows if row.id is not None} if table else {}
    seen = set(stats.ids.counts)
    if stats.zero_is_nodata and 0 not in seen:  # it still has its place among the ids
        ignored, seen = ignored | {0}, seen | {0}
    blended = _blends(stats, table, ignored)
    ids = sorted(i for i in seen - blended if i >= 0)
    ends = off_shades(ids) if max(blended, default=0) > SMALL_ID and 255 not in ignored else {}
    if is_binary := set(ends.values()) == {0, 255} and len(blended) >= MANY_BLENDS:
        ids = [0, 255]
    if "bits" in stats.kinds and not set(ids) <= {0, 255}:
        raise InputError(
            f"{stats.kinds['bits']}: is a 1-bit mask among masks with more ids, so its class is "
            "unknown; save all the masks in one way"
        )

    if ignored.isdisjoint(ids[1:]) and (levels := _name_levels(ids, table, source)):
        names = levels
    else:
        ignored |= void_ids(ids, table) - listed.keys()
        if 255 in ids and 255 not in {*source.unlabelled, *listed, *stats.palette}:
            _check_void(stats, [i for i in ids if i not in ignored], table, 255 in ignored)
        ids = [i for i in ids if i not in ignored]
        names = listed or (
            _number(table, ids, ignored, source) if table else {i: str(i) for i in ids}
        )
    if is_binary:
        names = {grey: names[end] for grey, end in ends.items() if end in names}
    if drawn and not table and 0 in names:
        names[0] = BACKGROUND
    ignored |= {i for i in seen if i < 0 and i not in listed}
    return dict(sorted(names.items())) | dict.fromkeys(sorted(ignored), IGNORE), blended


def void_ids(ids: list[int], table: Table | None) -> set[int]:
    """The highest value of a type, and so 255 unless the ids run on past it."""
    void = _HIGHEST.intersection(ids)
    if max(set(ids) - void, default=0) == 255 and not (table and len(table.rows) > 255):
        void.add(255)
    return void


def _blends(stats: MaskStatistics, table: Table | None, ignored: set[int]) -> set[int]:
    ids = stats.ids.counts.keys() - ignored - {*WHITES}
    if "palette" in stats.kinds or (table and max(ids, default=0) < len(table.rows)):
        return set()
    listed = {row.id for row in table.rows} if table else set()
    blended = {value for value in blended_greys(stats.ids) if value not in listed}
    if not blended.isdisjoint(stats.crisp):
        blended = set()
    if blended and len(stats.ids.counts.keys() - blended) < 2:
        raise InputError(
            f"{stats.ids.first[max(blended)]}: is blurred so far that no grey stands for a class; "
            "threshold the masks"
        )
    tally = stats.ids
    edges = {i for i in ids - tally.solid if 2 * tally.ramps[i] > tally.counts[i]}
    is_smeared = len(edges) > max(MANY_BLENDS, len(ids) / 2) and len(tally.solid) > 1
    if not blended and (stats.soft or is_smeared) and not ids <= listed:
        file = stats.soft[0] if stats.soft else tally.first[max(edges)]
        raise InputError(
            f"{file}: has soft edges, whose greys cannot be told from ids; "
            "resize masks by nearest neighbour, or remove it"
        )
    return blended


def _name_levels(ids: list[int], table: Table | None, source: Source) -> dict[int, str] | None:
    """White is a class among greys that rise evenly to it, or that a table has a name for."""
    if len(ids) < 2 or ids[-1] not in WHITES:
        return None
    if not table:
        names = [BACKGROUND, FOREGROUND] if ids[:-1] == [0] else list(map(str, ids))
        return dict(zip(ids, names, strict=True)) if are_even(ids) else None
    if by_grey := _as_luminance(table, ids, source):
        return by_grey
    if any(row.id == ids[-1] for row in table.rows) or (are_counted(ids) and not are_even(ids)):
        return None
    if len(ids) > 2 and any(row.id in ids[1:] for row in table.rows):
        return None
    names = [row.name for row in sorted(table.rows, key=lambda row: row.id or 0)]
    if len(names) == 1 and names != [BACKGROUND]:
        names.insert(0, BACKGROUND)
    return dict(zip(ids, names, strict=True)) if len(names) == len(ids) else None


def _check_void(stats: MaskStatistics, ids: list[int], table: Table | None, is_void: bool) -> None:
    """255 is unlabelled beside ids and a class beside greys. Some masks could be either."""
    white = stats.ids.first[255]
    advice = "If 255 is unlabelled, pass --unlabelled 255; "
    if is_void and not table and not are_counted(ids):
        raise InputError(
            f"{white}: 255 could be a class like the greys {', '.join(map(str, ids[:6]))}. "
            f"{advice}if not, give --classes a name for each value, in order"
        )
    if set(ids) == {0, 1} and not stats.void_beside_id and (not table or len(table.rows) <= 2):
        raise InputError(
            f"{stats.ids.first[1]} holds 0 and 1, but {white} holds 0 and 255. "
            f"{advice}if both mean the object, give --classes lines `0 background`, `1 object` "
            "and `255 object`"
        )
    if ids == [0] and table and len(table.rows) > 2 and is_filler(table.names[0]):
        raise InputError(
            f"{white}: holds 0 and 255, and {table.origin} does not say which class is white. "
            f"{advice}if not, name it, as in --classes {BACKGROUND},{table.names[1]}"
        )
    if not is_void and not stats.wide_255 and 254 not in ids and not table:
        raise InputError(
            f"{white}: has 8 bits, where 255 is unlabelled, but {stats.ids.first[ids[-1]]} has "
            f"id {ids[-1]}. {advice}if not, name it with --classes"
        )


def _as_luminance(table: Table, ids: list[int], source: Source) -> dict[int, str] | None:
    """Masks in the table's colours, or else in VOC's, that were converted to grey."""
    colors = {row.name: row.color or voc_color(number) for number, row in table.by_id.items()}
    greys = {name: np.dot(color, LUMA) for name, color in colors.items()}
    fits = {i: [name for name, grey in greys.items() if abs(grey - i) < 1] for i in ids}
    if any(len(names) != 1 for names in fits.values()):
        return None
    found = {i: names[0] for i, names in fits.items()}
    if len(ids) > 2 or ids[-1] not in WHITES:  # black and white need no explaining
        source.notes.append(f"{table.origin}: the greys are read as its classes' colours, {found}")
    return found


def _number(table: Table, ids: list[int], ignored: set[int], source: Source) -> dict[int, str]:
    """The ids of names that came as a plain list."""
    names, top = table.names, max(ids, default=0)
    first_is_filler = is_filler(names[0])
    if top < len(names):
        if 0 in ignored and not first_is_filler:
            raise InputError(
                f"{table.origin}: with 0 unlabelled, {names[0]!r} could be id 0 or id 1; "
                f"put each class's id before its name, as in `1 {names[0]}`"
            )
        return dict(enumerate(names))
    if top == len(names) and not first_is_filler:
        if 0 not in ids:
            return dict(enumerate(names, 1))
        if len(names) == 1:
            return {0: BACKGROUND, 1: names[0]}
        raise InputError(
            f"{table.origin}: names {len(names)} classes, but the masks' ids run from 0 to {top}. "
            "If 0 is unlabelled, pass --unlabelled 0; if it is a class, name it first"
        )
    if top > len(names) and (by_grey := _as_luminance(table, ids, source)):
        return by_grey
    if top > len(names) == len(ids) and (0 in ids or not first_is_filler):
        in_order = dict(zip(ids, names, strict=True))
        source.notes.append(f"{table.origin}: its names go to the masks' ids in order, {in_order}")
        return in_order
    return dict(enumerate(names))
