"""Decide what the values in a dataset's masks mean."""

from pyscene.data.colors import BLACK, pack, unpack
from pyscene.data.masks.by_color import VOC_VOID, in_voc_colors, name_colors
from pyscene.data.masks.by_id import SMALL_ID, name_ids
from pyscene.data.masks.census import Census
from pyscene.data.masks.coding import Coding
from pyscene.data.masks.pixels import GREY
from pyscene.data.names import IGNORE
from pyscene.data.source import Source
from pyscene.data.tables import Table


def interpret(census: Census, table: Table | None, source: Source, drawn: bool) -> Coding:
    """`drawn` says that 0 or black is the background, whether or not a table does."""
    drawn = drawn or not source.background
    by_color = _goes_by_color(census, table)
    if by_color and table and not table.colors:
        table = in_voc_colors(table, census)
    tally = census.colors if by_color else census.ids
    names, blended = (name_colors if by_color else name_ids)(census, table, source, drawn)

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
            f"{count:,} blended pixels ({share:.2%}) have no class's colour and are unlabelled; "
            f"{tally.first[min(blended)]} has some"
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
        listed = {i if row.id is None else row.id: row.color for i, row in enumerate(table.rows)}
        reordered = any(i != 255 and listed.get(i) != c for i, c in census.palette.items())
        return not strays and (reordered or bool(census.renumbered))
    are_blends = strays.isdisjoint(census.colors.solid) and max(strays, default=0) > SMALL_ID * GREY
    return not strays or (are_blends and len(census.colors.solid) > 1)
