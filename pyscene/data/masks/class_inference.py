"""Decide what the values in a dataset's masks mean."""

from pyscene.data.colors import BLACK, pack, unpack
from pyscene.data.masks.by_color import VOC_VOID, in_voc_colors, name_colors
from pyscene.data.masks.by_id import SMALL_ID, name_ids
from pyscene.data.masks.label_map import LabelMap
from pyscene.data.masks.pixels import GREY
from pyscene.data.masks.statistics import MaskStatistics
from pyscene.data.names import IGNORE
from pyscene.data.source import Source
from pyscene.data.tables import Table


def infer_classes(
    stats: MaskStatistics, table: Table | None, source: Source, drawn: bool
) -> LabelMap:
    """`drawn` says that 0 or black is the background, whether or not a table does."""
    drawn = drawn or not source.background
    by_color = _goes_by_color(stats, table)
    if by_color and table and not table.colors:
        table = in_voc_colors(table, stats)
    counts = stats.colors if by_color else stats.ids
    names, blended = (name_colors if by_color else name_ids)(stats, table, source, drawn)

    if by_color:
        colors = {name: unpack(value) for value, name in reversed(names.items())}
    else:
        colors = {name: stats.palette[i] for i, name in names.items() if i in stats.palette}
        colors = {name: color for color, name in (table.colors if table else {}).items()} | colors
    jpeg_colors = frozenset([BLACK, *(table.colors if table else ())])
    label_map = LabelMap(names, colors, frozenset(blended), by_color, jpeg_colors)

    for value in sorted(counts.counts.keys() - names.keys() - blended):
        source.problems.append(
            f"{counts.first[value]}: has {label_map.show(value)}, which "
            f"{table and table.origin} does not name; add it there, or pass it to --unlabelled"
        )
        names[value] = IGNORE
    if blended:
        count = sum(counts.counts[value] for value in blended)
        share = count / counts.counts.total()
        (source.notes if share < 0.5 else source.problems).append(
            f"{count:,} blended pixels ({share:.2%}) have no class's colour and are unlabelled; "
            f"{counts.first[min(blended)]} has some"
        )
    return label_map


def _goes_by_color(stats: MaskStatistics, table: Table | None) -> bool:
    """Palette and grey masks hold ids, unless a colour table accounts for their colours."""
    if "colour" in stats.kinds:
        return True
    if not table:
        chosen_greys = any(SMALL_ID < value < 255 for value in stats.ids.solid)
        return chosen_greys and stats.kinds.keys() == {"grey RGB"}
    if not table.colors:
        return False
    strays = stats.colors.counts.keys() - {0, VOC_VOID, *map(pack, table.colors)}
    if "palette" in stats.kinds:  # colours decide only where the indices cannot be trusted
        listed = {i if row.id is None else row.id: row.color for i, row in enumerate(table.rows)}
        reordered = any(i != 255 and listed.get(i) != c for i, c in stats.palette.items())
        return not strays and (reordered or bool(stats.renumbered))
    are_blends = strays.isdisjoint(stats.colors.solid) and max(strays, default=0) > SMALL_ID * GREY
    return not strays or (are_blends and len(stats.colors.solid) > 1)
