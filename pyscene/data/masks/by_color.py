"""Name the colours of masks that hold colours."""

from itertools import combinations

import numpy as np

from pyscene.data.colors import pack, to_hex, unpack, voc_color
from pyscene.data.masks.antialiasing import chosen_colors
from pyscene.data.masks.pixels import CLEAR, GREY, NODATA
from pyscene.data.masks.statistics import MaskStatistics
from pyscene.data.names import BACKGROUND, IGNORE
from pyscene.data.source import Source
from pyscene.data.tables import Table
from pyscene.errors import InputError

VOC_VOID = pack(voc_color(255))
COLOR_TABLE = "a file with lines such as `sky 70 130 180`"


def in_voc_colors(table: Table, stats: MaskStatistics) -> Table:
    """Colour masks with a table of bare names can only mean PASCAL VOC's colours."""
    rows = (row._replace(color=voc_color(number)) for number, row in table.by_id.items())
    table = table._replace(rows=tuple(rows))
    if not stats.colors.solid <= {VOC_VOID, *map(pack, table.colors)}:
        raise InputError(
            f"{stats.kinds['colour']}: is a colour mask, but {table.origin} does not say which "
            f"colour is which class; give --classes {COLOR_TABLE}"
        )
    return table


def name_colors(
    stats: MaskStatistics, table: Table | None, source: Source, drawn: bool
) -> tuple[dict[int, str], set[int]]:
    """Each colour's class, and the colours that are blends."""
    counts = stats.colors
    if table:
        names = {pack(color): name for color, name in table.colors.items()}
        if len(names) < len({row.name for row in table.rows if row.color}):
            raise InputError(f"{table.origin}: two classes have one colour, in colour masks")
        if 0 in counts.counts and 0 not in names:
            names = {0: BACKGROUND} | names
        if VOC_VOID in counts.counts:
            names.setdefault(VOC_VOID, IGNORE)
    else:
        names = {value: to_hex(unpack(value)) for value in _unlisted_colors(stats)}
        if drawn and CLEAR not in counts.counts:
            known = {0: BACKGROUND, VOC_VOID: IGNORE}
            names = {value: known.get(value, name) for value, name in names.items()}
    if CLEAR in counts.counts:
        names[CLEAR] = names.get(0, BACKGROUND) if table else BACKGROUND
    if NODATA in counts.counts:
        names[NODATA] = IGNORE
    for value in source.unlabelled:
        if isinstance(value, int) and value not in range(256):
            raise InputError(f"these masks hold colours, so --unlabelled takes one, not {value}")
        names[value * GREY if isinstance(value, int) else pack(value)] = IGNORE
    # A table must list thin strokes too. Smoothing would have left many more colours.
    is_crisp = table and len(counts.counts.keys() - names.keys()) <= 8
    chosen = chosen_colors(counts, names) if is_crisp else counts.solid
    unnamed = {value for value in chosen if value < CLEAR}
    return names, counts.counts.keys() - names.keys() - unnamed


def _unlisted_colors(stats: MaskStatistics) -> list[int]:
    """The class colours of masks that came without a table."""
    counts = stats.colors
    if "grey" in stats.kinds and any(0 < value < 255 for value in stats.ids.counts):
        raise InputError(
            f"{stats.kinds['grey']} holds ids but {stats.kinds['colour']} holds colours; "
            "save all the masks in one way"
        )
    if len(counts.solid) > 256:  # too many to compare in pairs, and no hand-picked set
        return sorted(counts.solid)
    chosen = sorted(chosen_colors(counts))
    if len(chosen) < len(counts.counts.keys() - {NODATA}):
        for first, second in combinations(chosen, 2):
            if second < CLEAR and np.abs(np.subtract(unpack(first), unpack(second))).max() <= 4:
                raise InputError(
                    f"{counts.first[second]}: {to_hex(unpack(first))} and {to_hex(unpack(second))} "
                    "are nearly one colour, as if the masks were once JPEGs; export them again"
                )
    return chosen
