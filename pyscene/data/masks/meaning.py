"""Decide what the values in a dataset's masks mean."""

from itertools import combinations

import numpy as np

from pyscene.data.colors import BLACK, pack, to_hex, unpack, voc_color
from pyscene.data.masks.blends import chosen_colors
from pyscene.data.masks.census import Census
from pyscene.data.masks.coding import Coding
from pyscene.data.masks.pixels import CLEAR, GREY
from pyscene.data.names import BACKGROUND, IGNORE, means_unlabelled
from pyscene.data.source import Source
from pyscene.data.tables import Table
from pyscene.errors import InputError

SMALL_ID = 32  # greys up to here look black, so they are ids and not colours that somebody chose
VOC_VOID = pack(voc_color(255))
_EXAMPLE = "a file with lines such as `sky 70 130 180`"


def interpret(census: Census, table: Table | None, source: Source, drawn: bool) -> Coding:
    """`drawn` says that 0 or black is the background, whether or not a table does."""
    drawn = drawn or not source.background
    by_color = _goes_by_color(census, table)
    if by_color and table and not table.colors:
        table = _in_voc_colors(table, census)
    tally = census.colors if by_color else census.ids
    names, blended = (_name_colors if by_color else _name_ids)(census, table, source, drawn)

    if by_color:
        colors = {name: unpack(value) for value, name in reversed(names.items())}
    else:
        colors = {name: census.palette[i] for i, name in names.items() if i in census.palette}
        colors = {name: color for color, name in (table.colors if table else {}).items()} | colors
    jpeg_colors = frozenset([BLACK, *(table.colors if table else ())])
    coding = Coding(names, colors, frozenset(blended), by_color, jpeg_colors)

    for value in sorted(tally.counts.keys() - names.keys() - blended):
        source.problems.append(
            f"{tally.first[value]}: has {coding.show(value)}, which {table and table.origin} does "
            "not name; add it there, or pass it to --unlabelled"
        )
        names[value] = IGNORE
    if blended:
        count = sum(tally.counts[value] for value in blended)
        share = count / tally.counts.total()
        (source.notes if share < 0.5 else source.problems).append(
            f"{count:,} blended pixels ({share:.2%}) have no class's colour and are unlabelled, "
            f"for one in {tally.first[min(blended)]}"
        )
    return coding


def _goes_by_color(census: Census, table: Table | None) -> bool:
    """Palette and grey masks hold ids, unless a colour table accounts for their colours."""
    if "colour" in census.kinds:
        return True
    if not table:
        chosen_greys = any(SMALL_ID < value < 255 for value in census.ids.solid)
        return chosen_greys and census.kinds.keys() == {"grey RGB"}
    if not table.colors:
        return False
    strays = census.colors.counts.keys() - {0, VOC_VOID, *map(pack, table.colors)}
    if "palette" in census.kinds:  # colours decide only where the indices cannot be trusted
        by_line = {255: unpack(VOC_VOID)} | dict(enumerate(row.color for row in table.rows))
        reordered = not table.has_ids and not census.palette.items() <= by_line.items()
        return not strays and (reordered or bool(census.renumbered))
    are_blends = strays.isdisjoint(census.colors.solid) and max(strays, default=0) > SMALL_ID * GREY
    return not strays or (are_blends and len(census.colors.solid) > 1)


def _in_voc_colors(table: Table, census: Census) -> Table:
    """Colour masks with a table of bare names can only mean PASCAL VOC's colours."""
    rows = [row._replace(color=voc_color(row.id or i)) for i, row in enumerate(table.rows)]
    table = table._replace(rows=tuple(rows))
    if not census.colors.solid <= {VOC_VOID, *map(pack, table.colors)}:
        raise InputError(
            f"{census.kinds['colour']}: is a colour mask, but {table.origin} does not say which "
            f"colour is which class; give --classes {_EXAMPLE}"
        )
    return table


def _name_colors(
    census: Census, table: Table | None, source: Source, drawn: bool
) -> tuple[dict[int, str], set[int]]:
    tally = census.colors
    if table:
        names = {pack(color): name for color, name in table.colors.items()}
        if len(names) < len({row.name for row in table.rows if row.color}):
            raise InputError(f"{table.origin}: two classes have one colour, in colour masks")
        if 0 in tally.counts and 0 not in names:
            names = {0: BACKGROUND} | names
        if VOC_VOID in tally.counts:
            names.setdefault(VOC_VOID, IGNORE)
    else:
        names = {value: to_hex(unpack(value)) for value in _unlisted_colors(census)}
        if drawn and CLEAR not in tally.counts:
            known = {0: BACKGROUND, VOC_VOID: IGNORE}
            names = {value: known.get(value, name) for value, name in names.items()}
    if CLEAR in tally.counts:
        names[CLEAR] = names.get(0, BACKGROUND) if table else BACKGROUND
    for value in source.unlabelled:
        if isinstance(value, int) and value not in range(256):
            raise InputError(f"these masks hold colours, so --unlabelled takes one, not {value}")
        names[value * GREY if isinstance(value, int) else pack(value)] = IGNORE
    unnamed = {value for value in tally.solid if value < CLEAR}
    return names, tally.counts.keys() - names.keys() - unnamed


def _unlisted_colors(census: Census) -> list[int]:
    """The class colours of masks that came without a table."""
    tally = census.colors
    if "grey" in census.kinds and any(0 < value < 255 for value in census.ids.counts):
        raise InputError(
            f"{census.kinds['grey']} holds ids but {census.kinds['colour']} holds colours; "
            "save all the masks in one way"
        )
    if len(tally.solid) > 256:  # too many to compare in pairs, and no hand-picked set
        return sorted(tally.solid)
    chosen = sorted(chosen_colors(tally))
    if len(chosen) < len(tally.counts):
        for first, second in combinations(chosen, 2):
            if second < CLEAR and np.abs(np.subtract(unpack(first), unpack(second))).max() <= 4:
                raise InputError(
                    f"{tally.first[second]}: {to_hex(unpack(first))} and {to_hex(unpack(second))} "
                    "are nearly one colour, as if the masks were once JPEGs; export them again"
                )
    return chosen


def _name_ids(
    census: Census, table: Table | None, source: Source, drawn: bool
) -> tuple[dict[int, str], set[int]]:
    if census.renumbered and not (table and table.has_ids and not table.colors):
        raise InputError(
            f"the masks' palettes disagree: {census.renumbered}. Say what counts with --classes: "
            f"for colours, {_EXAMPLE}; for ids, lines such as `1 sky`"
        )
    if any(isinstance(value, tuple) for value in source.unlabelled):
        raise InputError("these masks hold ids, so --unlabelled takes an id, not a colour")
    ignored = {value for value in source.unlabelled if isinstance(value, int)}
    listed = {row.id: row.name for row in table.rows if row.id is not None} if table else {}
    blended = _smoothed_greys(census) - listed.keys()
    ids = sorted(census.ids.counts.keys() - blended)
    if "bits" in census.kinds and not set(ids) <= {0, 255}:
        raise InputError(
            f"{census.kinds['bits']}: is a 1-bit mask among masks with more ids, so its class is "
            "unknown; save all the masks in one way"
        )

    if (levels := _name_levels(ids, table)) and not ignored.intersection(ids[1:]):
        names = levels
    else:
        ignored |= {i for i in ids if i < 0} | (_void(ids, table) - listed.keys())
        ids = [i for i in ids if i not in ignored]
        names = listed or (_number(table, ids, ignored) if table else {i: str(i) for i in ids})
    if drawn and not table and 0 in names:
        names[0] = BACKGROUND
    return dict(sorted(names.items())) | dict.fromkeys(sorted(ignored), IGNORE), blended


def _smoothed_greys(census: Census) -> set[int]:
    """The greys on the edges of black and white masks."""
    tally = census.ids
    greys = tally.counts.keys() - {0, 255}
    if "palette" in census.kinds or not tally.counts.keys() >= {0, 255}:
        return set()
    noise = 8 if 254 in greys else 0  # masks that were once JPEGs have patches of off-white
    is_binary = all(value <= noise or value >= 255 - noise for value in tally.solid)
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


def _number(table: Table, ids: list[int], ignored: set[int]) -> dict[int, str]:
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
    if len(ids) == len(names) and (0 in ids or not first_is_filler):
        return dict(zip(ids, names, strict=True))
    if top == len(names) and not first_is_filler:
        if 0 not in ids:
            return dict(enumerate(names, 1))
        if len(names) == 1:
            return {0: BACKGROUND, 1: names[0]}
        raise InputError(
            f"{table.origin}: names {len(names)} classes, but the masks' ids run from 0 to {top}. "
            "If 0 is unlabelled, pass --unlabelled 0; if it is a class, name it first"
        )
    return dict(enumerate(names))
