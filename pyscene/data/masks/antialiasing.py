"""Tell the colours that somebody chose from those that smoothing left on the edges between them."""

import numpy as np

from pyscene.data.masks.pixels import CLEAR, channels
from pyscene.data.masks.statistics import ValueCounts

MIN_STROKE = 12  # pixels of one colour in one mask
# Distances in RGB.
OVERSHOOT = 48  # how far sharpening filters stray from a colour
OFF_LINE = 16  # how far a blend strays from the line between its two colours


def chosen_colors(counts: ValueCounts) -> set[int]:
    """The colours that fill an area, and those of thin strokes that no blending can explain."""
    chosen = [value for value in counts.solid if value <= CLEAR]
    thin = np.array(
        [v for v, n in counts.most.items() if n >= MIN_STROKE and v not in counts.solid]
    )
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
