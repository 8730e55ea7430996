"""Tell the values that somebody chose from those that smoothing left on the edges between them."""

from collections.abc import Collection

import numpy as np

from pyscene.data.masks.counts import ValueCounts
from pyscene.data.masks.pixels import CLEAR, channels

WHITES = (255, 0xFFFF)
SMALL_ID = 33  # greys up to here look black, so they are ids and not shades that somebody chose
MANY_BLENDS = 8  # distinct greys, from which a mask is surely soft
MIN_STROKE = 12  # pixels of one colour in one mask
# Distances in RGB.
OVERSHOOT = 48  # how far sharpening filters stray from a colour
OFF_LINE = 16  # how far a blend strays from the line between its two colours


def are_even(greys: list[int]) -> bool:
    """Whether sorted greys rise evenly to white, as 0 and 255 do, or 85, 170 and 255."""
    if len(greys) < 2 or greys[-1] not in WHITES:
        return False
    step = greys[-1] / (len(greys) - (greys[0] == 0))
    even = greys[-1] - step * np.arange(len(greys))[::-1]
    return step >= 4 and bool(np.abs(even - greys).max() <= max(2, step / 8))


def are_counted(values: Collection[int]) -> bool:
    """Whether values were counted off, as ids are, and not picked as shades of grey."""
    ids = set(values).difference(WHITES)
    return max(ids, default=0) <= SMALL_ID or any(i + 1 in ids for i in ids)


def blended_greys(counts: ValueCounts) -> set[int]:
    """The greys that antialiasing, blurring or a JPEG left in masks that had few values before.

    Blends are thin, or lie next to a far commoner grey. Thin classes and neighbouring ids do so
    too, but only blends form ramps from one pixel to the next.
    """
    values = {value for value in counts.counts if value >= 0}
    top = max(values, default=0)
    commonest = sorted(values & counts.solid, key=lambda value: -counts.counts[value])[:16]
    greys = {
        value
        for value in values - {0, *WHITES}
        if value not in counts.solid
        or 4 * counts.ramps[value] > counts.counts[value]
        or any(
            abs(value - other) < top / 16 and counts.counts[other] > counts.counts[value]
            for other in commonest
        )
    }
    kept = values - greys
    if max(greys, default=0) <= SMALL_ID and not (len(greys) > len(kept & counts.solid) > 1):
        return set()
    if kept == {0, 0xFFFF} or set(off_shades(kept).values()) == {0, 255}:
        if len(kept) == 2 and all(counts.most[value] < MIN_STROKE for value in greys):
            return greys  # specks
        enough = 0.15 if len(greys) > 2 else 0.9
    elif len(greys) > len(kept):
        enough = 0.25
    else:
        return set()
    ramps, pixels = (sum(tally[v] for v in greys) for tally in (counts.ramps, counts.counts))
    return greys if ramps > enough * pixels else set()


def off_shades(greys: Collection[int]) -> dict[int, int]:
    """Blurring and JPEG can turn black into 1, or white into 254, over whole areas.

    Of the greys that are no blends in a soft mask: if all are nearly black or white, which.
    """
    ends = {grey: 0 if grey < 128 else 255 for grey in greys}
    return ends if all(abs(grey - end) < 16 for grey, end in ends.items()) else {}


def chosen_colors(counts: ValueCounts, listed: Collection[int] = ()) -> set[int]:
    """The colours that fill an area, and those of thin strokes that no blending can explain."""
    chosen = [value for value in {*counts.solid, *listed} if value <= CLEAR]
    strokes = {v for v, n in counts.most.items() if n >= MIN_STROKE and 0 <= v < CLEAR}
    thin = np.array(sorted(strokes.difference(chosen)))
    if not thin.size:
        return set(chosen)
    rgb, clearance = channels(thin), np.full(len(thin), np.inf)
    examined = 0
    while True:
        for end in range(examined, len(chosen)):
            ends = channels(np.array(chosen[: end + 1]))
            clearance = np.minimum(clearance, _clearance(rgb, ends))
        examined = len(chosen)
        # The farthest goes first: a smoothed stroke's own colour then explains its paler rim.
        if clearance.max() <= 0:
            return set(chosen)
        chosen.append(int(thin[clearance.argmax()]))


def _clearance(rgb: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """How far each colour lies outside the blends of the last of `ends` with any other."""
    offsets = rgb - ends[-1]
    clearance = np.linalg.norm(offsets, axis=1) - OVERSHOOT
    for line in ends[:-1] - ends[-1]:
        along = (offsets @ line / max(line @ line, 1)).clip(0, 1)
        distance = np.linalg.norm(offsets - along[:, None] * line, axis=1)
        clearance = np.minimum(clearance, distance - OFF_LINE)
    return clearance
