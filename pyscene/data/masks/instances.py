"""Masks that give each object a value of its own."""

import numpy as np

from pyscene.data.colors import pack
from pyscene.data.dataset import Doubt
from pyscene.data.masks.antialiasing import SMALL_ID, WHITES, are_counted
from pyscene.data.masks.by_color import VOC_VOID
from pyscene.data.masks.by_id import void_ids
from pyscene.data.masks.label_map import LabelMap
from pyscene.data.masks.pixels import CLEAR, Mask, open_mask
from pyscene.data.masks.statistics import MaskStatistics
from pyscene.data.names import BACKGROUND, FOREGROUND, IGNORE
from pyscene.data.source import Source
from pyscene.data.tables import Table
from pyscene.errors import InputError

ADVICE = "If each object has a value of its own, pass --instances"
_SAMPLES = 12  # masks that are looked at
_FEW, _MANY = 4, 8  # regions in one mask


def check_for_objects(stats: MaskStatistics, source: Source) -> None:
    """Unnamed values that are each one region may be objects, or else the parts of one thing.

    Parts keep their values from image to image. Objects are counted off in each image, or through
    the whole dataset.
    """
    if stats.soft or all(len(c.solid - {0, CLEAR}) < 2 for c in (stats.colors, stats.ids)):
        return
    files = sorted(stats.files, key=lambda file: -len(stats.files[file].shades))
    pages = [(file, page) for file in files for page in range(stats.files[file].pages)]
    pages = [(file, page) for file, page in pages if stats.files[file].shades - {0}]
    sample, found = pages[:: len(pages) // _SAMPLES + 1], {}
    for tried, (file, page) in enumerate(sample, 1):
        if (values := _objects(open_mask(file, page, stats.decoding), stats)) is not None:
            found[file, page] = values
        elif 3 * (tried - len(found)) > len(sample):
            return
    counts, sets = [len(values) for values in found.values()], set(found.values()) - {frozenset()}
    if not sets:
        return
    total, sizes = len(frozenset().union(*sets)), set(counts) - {0}
    from_one = all(max(s) == len(s) or max(s) > SMALL_ID for s in sets) and len(sets) == len(sizes)
    run_on = len(sets) > 1 and total >= max(_FEW, 0.8 * sum(counts))
    doubt = f"{next(iter(found))[0]}: each of its values is one region"
    if max(sizes) >= _MANY or run_on or (len(sizes) > 1 and (from_one or max(sizes) > _FEW)):
        source.doubt = Doubt(
            f"{doubt}, so they may be objects and not classes. {ADVICE}; "
            "if they are classes, name them with --classes"
        )
        source.problems.append(source.doubt.problem)
    elif total > 1:
        source.notes.append(f"{doubt}, and is read as a class. {ADVICE}")


def _objects(mask: Mask, stats: MaskStatistics) -> frozenset[int] | None:
    """The values beside the background, if nearly each is one compact region."""
    from scipy import ndimage

    seen, areas = np.unique(mask.values, return_counts=True)
    solid = (stats.colors if mask.kind == "colour" else stats.ids).solid  # and so no blend
    void = {VOC_VOID} if mask.kind == "colour" else WHITES if are_counted(solid) else ()
    blank = {0, CLEAR}.intersection(seen.tolist()) or {seen[areas.argmax()]}
    is_object = np.isin(seen, [value for value in solid.difference(void, blank) if value >= 0])
    indices = (np.cumsum(is_object) * is_object).astype(np.int32)[seen.searchsorted(mask.values)]
    count, misses = is_object.sum(), 0
    for index, box in enumerate(ndimage.find_objects(indices), 1):
        around = indices[tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)]
        inside = around == index
        misses += bool(
            np.equal(indices[box].shape, indices.shape).any()  # from edge to edge, as sky is
            or ndimage.label(inside, np.ones((3, 3)))[1] > 1
            or (count <= _FEW and around[ndimage.binary_dilation(inside)].all())  # within another
        )
        if 5 * misses > count:
            return None
    return frozenset(seen[is_object].tolist())


def objects_against_background(
    stats: MaskStatistics, table: Table | None, source: Source
) -> LabelMap:
    by_color = "colour" in stats.kinds
    values = list((stats.colors if by_color else stats.ids).counts)
    names = [BACKGROUND, FOREGROUND]
    if table:
        if len(table.rows) > 2 or table.names == [BACKGROUND]:
            raise InputError(
                f"{table.origin}: names {len(table.rows)} classes, but --instances reads objects "
                "of one class; name that one, as in --classes background,cell"
            )
        names = [BACKGROUND, *(row.name for row in sorted(table.rows, key=lambda r: r.id or 0))]
    ignored = {v if isinstance(v, int) else pack(v) for v in source.unlabelled}
    ignored |= {value for value in values if value < 0}
    if not by_color and 254 not in values and are_counted(values) and set(values) - {0, 255}:
        ignored |= void_ids(values, None)
    meaning = {0: names[-2], **dict.fromkeys(sorted({1, *values} - {0}), names[-1])}
    meaning |= {CLEAR: names[-2]} if by_color else {}
    return LabelMap(
        meaning | dict.fromkeys(ignored, IGNORE), by_color=by_color, decoding=stats.decoding
    )
