"""Name the ids of masks that hold ids."""

import numpy as np

from pyscene.data.masks.by_color import COLOR_TABLE
from pyscene.data.masks.statistics import MaskStatistics
from pyscene.data.names import BACKGROUND, IGNORE, means_unlabelled
from pyscene.data.source import Source
from pyscene.data.tables import Table
from pyscene.errors import InputError

SMALL_ID = 32  # greys up to here look black, so they are ids and not colours that somebody chose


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
    blended = set() if 255 in ignored else _smoothed_greys(stats) - listed.keys()
    ids = sorted(stats.ids.counts.keys() - blended)
    if "bits" in stats.kinds and not set(ids) <= {0, 255}:
        raise InputError(
            f"{stats.kinds['bits']}: is a 1-bit mask among masks with more ids, so its class is "
            "unknown; save all the masks in one way"
        )

    if (levels := _name_levels(ids, table)) and not ignored.intersection(ids[1:]):
        names = levels
    else:
        ignored |= {i for i in ids if i < 0} | (_void(ids, table) - listed.keys())
        ids = [i for i in ids if i not in ignored]
        names = listed or (
            _number(table, ids, ignored, source) if table else {i: str(i) for i in ids}
        )
    if drawn and not table and 0 in names:
        names[0] = BACKGROUND
    return dict(sorted(names.items())) | dict.fromkeys(sorted(ignored), IGNORE), blended


def _smoothed_greys(stats: MaskStatistics) -> set[int]:
    """The greys on the edges of black and white masks."""
    counts = stats.ids
    greys = counts.counts.keys() - {0, 255}
    if "palette" in stats.kinds or not counts.counts.keys() >= {0, 255}:
        return set()
    noise = 8 if 254 in greys else 0  # masks that were once JPEGs have patches of off-white
    is_binary = all(value <= noise or value >= 255 - noise for value in counts.solid)
    return greys if is_binary and SMALL_ID < max(greys, default=0) < 255 else set()


def _name_levels(ids: list[int], table: Table | None) -> dict[int, str] | None:
    """Values spread evenly from black to white, such as 0 and 255, are all classes."""
    if len(ids) < 2 or ids[-1] not in (255, 0xFFFF) or len(ids) > 32:
        return None
    if np.abs(np.linspace(0, ids[-1], len(ids)) - ids).max() > 2:
        return None
    if not table:
        names = [BACKGROUND, "foreground"] if len(ids) == 2 else list(map(str, ids))
    elif any(row.id == ids[-1] for row in table.rows):
        return None
    else:
        names = [row.name for row in sorted(table.rows, key=lambda row: row.id or 0)]
        names = [BACKGROUND, *names] if len(names) == 1 and names != [BACKGROUND] else names
    return dict(zip(ids, names, strict=True)) if len(names) == len(ids) else None


def _void(ids: list[int], table: Table | None) -> set[int]:
    """The highest value of 16 bits, and that of 8 bits unless the ids run on past it."""
    void = {0xFFFF}.intersection(ids)
    if max(set(ids) - void, default=0) == 255 and not (table and len(table.rows) > 255):
        void.add(255)
    return void


def _number(table: Table, ids: list[int], ignored: set[int], source: Source) -> dict[int, str]:
    """The ids of names that came as a plain list."""
    names, top = table.names, max(ids, default=0)
    first_is_filler = names[0].lower() in (BACKGROUND, "void") or means_unlabelled(names[0])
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
    if top > len(names) == len(ids) and (0 in ids or not first_is_filler):
        in_order = dict(zip(ids, names, strict=True))
        source.notes.append(f"{table.origin}: its names go to the masks' ids in order, {in_order}")
        return in_order
    return dict(enumerate(names))
