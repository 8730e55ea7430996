"""How often each value of a mask occurs, and in what shapes."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from pyscene.data.masks.pixels import NODATA
from pyscene.data.tree import File


@dataclass
class ValueCounts:
    """Of one mask, or of many."""

    counts: Counter[int] = field(default_factory=Counter)
    most: Counter[int] = field(default_factory=Counter)  # in any one mask
    solid: set[int] = field(default_factory=set)  # filling an area, not only lines and specks
    ramps: Counter[int] = field(default_factory=Counter)  # pixels between a lower and a higher one
    first: dict[int, File] = field(default_factory=dict)

    def add(self, other: "ValueCounts", rename: dict[int, int] | None = None) -> None:
        for old, count in other.counts.items():
            value = rename[old] if rename else old
            self.counts[value] += count
            self.ramps[value] += other.ramps[old]
            self.most[value] = max(self.most[value], other.most[old])
            self.first.setdefault(value, other.first[old])
            if old in other.solid:
                self.solid.add(value)


def count_values(values: np.ndarray, file: File, are_ids: bool) -> ValueCounts:
    flat = values.ravel()
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])  # far fewer runs than pixels
    seen, runs = np.unique(flat[starts], return_inverse=True)
    totals = np.bincount(runs, np.diff(starts, append=flat.size)).astype(np.int64)
    counts = Counter(dict(zip(seen.tolist(), totals.tolist(), strict=True)))

    middle = values[:, 1:-1]
    level = (middle == values[:, :-2]) & (middle == values[:, 2:])
    square = level[:-2] & level[1:-1] & level[2:]
    square &= (middle[1:-1] == middle[:-2]) & (middle[1:-1] == middle[2:])
    square[:, 1:] &= ~square[:, :-1]  # one from each run is enough
    solid = {*np.unique(middle[1:-1][square]).tolist(), *seen[totals > flat.size / 6].tolist()}

    ramps = _count_ramps(values) if are_ids and len(solid) < len(counts) else Counter()
    return ValueCounts(counts, counts.copy(), solid - {NODATA}, ramps, dict.fromkeys(counts, file))


def _count_ramps(values: np.ndarray) -> Counter[int]:
    on_ramp = np.zeros(values.shape, bool)
    for lines, marks in ((values, on_ramp), (values.T, on_ramp.T)):
        up, down = lines[1:] > lines[:-1], lines[1:] < lines[:-1]
        marks[1:-1] |= (up[1:] & up[:-1]) | (down[1:] & down[:-1])
    seen, counts = np.unique(values[on_ramp], return_counts=True)
    return Counter(dict(zip(seen.tolist(), counts.tolist(), strict=True)))
