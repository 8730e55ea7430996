"""Decide what the values in a dataset's masks mean."""

from pyscene.data.colors import pack, unpack
from pyscene.data.masks.antialiasing import SMALL_ID, are_counted, blended_greys
from pyscene.data.masks.by_color import VOC_VOID, in_voc_colors, name_colors
from pyscene.data.masks.by_id import name_ids
from pyscene.data.masks.instances import ADVICE, check_for_objects, objects_against_background
from pyscene.data.masks.label_map import LabelMap
from pyscene.data.masks.pixels import GREY, NODATA
from pyscene.data.masks.statistics import MaskStatistics
from pyscene.data.names import IGNORE
from pyscene.data.source import Source
from pyscene.data.tables import Table


def infer_classes(
    stats: MaskStatistics, table: Table | None, source: Source, drawn: bool
) -> LabelMap:
    """`drawn` says that 0 or black is the background, whether or not a table does."""
    if stats.zero_is_nodata:
        source.notes.append(
            f"{stats.zero_is_nodata}: marks 0 as nodata, so it is unlabelled; "
            "--undrawn background makes it a class"
        )
    if source.instances:
        return objects_against_background(stats, table, source)
    drawn = drawn or not source.background
    by_color = _goes_by_color(stats, table)
    if by_color and table and not table.colors:
        table = in_voc_colors(table, stats)
    if not table:
        check_for_objects(stats, source)
    counts = stats.colors if by_color else stats.ids
    names, blended = (name_colors if by_color else name_ids)(stats, table, source, drawn)

    if by_color:
        colors = {name: unpack(value) for value, name in reversed(names.items())}
    else:
        colors = {name: stats.palette[i] for i, name in names.items() if i in stats.palette}
        colors = {name: color for color, name in (table.colors if table else {}).items()} | colors
    label_map = LabelMap(names, colors, frozenset(blended), by_color, stats.decoding)

    if table:
        source.check_title(table, [names[value] for value in counts.counts if value in names])
    unnamed = sorted(counts.counts.keys() - names.keys() - blended)
    for value in unnamed[:5]:
        source.problems.append(
            f"{counts.first[value]}: has {label_map.show(value)}, which "
            f"{table and table.origin} does not name; add it there, or pass it to --unlabelled. "
            f"{ADVICE}"
        )
    if len(unnamed) > 5:
        source.problems.append(f"{len(unnamed) - 5:,} more values have no name")
    names |= dict.fromkeys(unnamed, IGNORE)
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
    if not table and "palette" in stats.kinds:  # quantised from colours with soft edges?
        solid = len(stats.colors.solid)
        return solid > 1 and len(stats.colors.counts) - solid >= max(8, 2 * solid)
    if not table:
        greys = stats.ids.solid - blended_greys(stats.ids)
        is_painted = not are_counted(greys) and max(greys) <= 255
        return is_painted and stats.kinds.keys() == {"grey RGB"}
    if not table.colors:
        return False
    strays = stats.colors.counts.keys() - {0, VOC_VOID, NODATA, *map(pack, table.colors)}
    if "palette" in stats.kinds:  # colours decide only where the indices cannot be trusted
        listed = {number: row.color for number, row in table.by_id.items()}
        moved = {c for i, c in stats.palette.items() if i != 255 and listed.get(i) != c}
        if not moved.isdisjoint(table.colors):
            return True
        return not strays and bool(moved or stats.renumbered)
    are_blends = strays.isdisjoint(stats.colors.solid) and max(strays, default=0) > SMALL_ID * GREY
    return not strays or (are_blends and len(stats.colors.solid) > 1)
