"""Connected regions: pixels of one class that touch at a side or a corner."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from pyscene.data.counting import find_runs
from pyscene.errors import InputError


@dataclass
class Regions:
    """Region `i` has the id `i + 1`, and is of the class `labels[i]`. Id 0 is unlabelled."""

    shape: tuple[int, ...]
    labels: np.ndarray
    boxes: np.ndarray
    """N×4: left, top, right and bottom, of which the last two are exclusive."""
    runs: np.ndarray
    """The start of each run of one id within a row, as an index into the flattened image."""
    lengths: np.ndarray
    owners: np.ndarray
    """Each run's id."""

    @cached_property
    def ids(self) -> np.ndarray:
        return self.paint(np.arange(1, len(self.labels) + 1))

    def paint(self, values: np.ndarray) -> np.ndarray:
        """H×W: each region in its value, from 0 up, and 0 where a pixel is unlabelled."""
        by_id = np.r_[0, values].astype(np.uint8 if values.max(initial=0) < 256 else np.int32)
        return by_id[self.owners].repeat(self.lengths).reshape(self.shape)

    def outermost_first(self) -> np.ndarray:
        """An order in which each region comes before those that lie in its holes."""
        return np.argsort(-np.prod(self.boxes[:, 2:] - self.boxes[:, :2], 1), kind="stable")

    def measure(self, confidence: np.ndarray, classes: Sequence[str]) -> list[dict[str, Any]]:
        """The records of `measure_objects`."""
        lengths, (rows, columns) = self.lengths, np.divmod(self.runs, self.shape[1])
        sums = [
            lengths,
            lengths * (columns + lengths / 2),
            lengths * (rows + 0.5),
            np.add.reduceat(confidence.ravel(), self.runs),
        ]
        areas, *totals = (np.bincount(self.owners, weights)[1:] for weights in sums)
        means = (np.column_stack(totals) / areas[:, None]).tolist()
        figures = self.labels.tolist(), areas.astype(int).tolist(), self.boxes.tolist(), means
        return [
            {
                "class": classes[label],
                "area": area,
                "centre": (x, y),
                "box": tuple(box),
                "confidence": mean,
            }
            for label, area, box, (x, y, mean) in zip(*figures, strict=True)
        ]


def find_regions(labels: np.ndarray, most: float = math.inf, corners: bool = True) -> Regions:
    """The regions of H×W labels. Where there are over `most`, each class is one region.

    Without `corners`, only pixels that share a side are connected.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    runs, lengths, values = find_runs(labels)
    rows, columns = np.divmod(runs, labels.shape[1])
    touching = _touching(runs, labels.shape, corners)
    pairs = np.hstack([pair[:, np.equal(*values[pair])] for pair in touching])
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (len(runs),) * 2)
    groups = connected_components(graph, directed=False)[1]
    if len(present := np.unique(groups[values >= 0])) > most:
        groups, present = values, np.unique(values[values >= 0])
    owners = np.where(values >= 0, np.searchsorted(present, groups, "right"), 0)
    classes = np.zeros(len(present) + 1, values.dtype)
    classes[owners] = values
    edges = np.full((4, len(classes)), labels.size)
    for lowest, side in zip(edges, (columns, rows, -columns - lengths, -rows - 1), strict=True):
        np.minimum.at(lowest, owners, side)
    return Regions(labels.shape, classes[1:], np.abs(edges.T[1:]), runs, lengths, owners)


def _touching(runs: np.ndarray, shape: tuple[int, ...], corners: bool) -> Iterator[np.ndarray]:
    """Some 2×N indices of runs that touch in neighbouring rows, as they do at the start of one."""
    (height, width), (rows, columns) = shape, np.divmod(runs, shape[1])
    for down, edge in (-1, 0), (1, height - 1):
        for left in range(1 + corners):
            (own,) = np.nonzero((rows != edge) & (columns >= left))
            other = np.searchsorted(runs, runs[own] + down * width - left, "right") - 1
            yield np.stack([own, other]).astype(np.int32)


def drop_specks(labels: np.ndarray, min_area: int) -> np.ndarray:
    """Give each region of under `min_area` pixels the class of its largest neighbour.

    If that is small too, it follows that one's largest, as in GDAL's sieve. It stays as it is if
    that never leads to a large region.
    """
    check_min_area(min_area)
    if min_area <= 1:
        return labels
    regions = find_regions(labels)
    areas = np.bincount(regions.owners, regions.lengths * (regions.owners > 0)).astype(int)
    (second,) = np.nonzero(regions.runs % labels.shape[1])
    largest = np.zeros_like(areas)  # as its area and then its id, in one number
    for pair in chain(
        [np.stack([second - 1, second])], _touching(regions.runs, labels.shape, True)
    ):
        ids = regions.owners[pair]
        ids = ids[:, ids[0] != ids[1]]
        np.maximum.at(largest, ids.ravel(), (areas[ids] * len(areas) + ids)[::-1].ravel())
    own = np.arange(len(areas))
    joins = np.where((areas < min_area) & (own > 0), largest % len(areas), own)
    for _ in range(len(areas).bit_length()):
        joins = joins[joins]
    classes = np.insert(regions.labels, 0, -1)[np.where(areas[joins] < min_area, own, joins)]
    return classes[regions.owners].repeat(regions.lengths).reshape(labels.shape)


def check_min_area(min_area: int) -> None:
    if not isinstance(min_area, int | np.integer) or min_area < 0:
        raise InputError(f"min_area is a whole number of pixels, not {min_area!r}.")


def measure_objects(
    labels: np.ndarray, confidence: np.ndarray, classes: Sequence[str], min_area: int = 0
) -> list[dict[str, Any]]:
    """Measure each connected region: pixels of one class that touch at a side or a corner.

    Args:
        labels: H×W indices into `classes`. Pixels of -1 belong to no region.
        confidence: H×W, from 0 to 1.
        classes: The class names.
        min_area: A region of fewer pixels is left out, and joins its largest neighbour.

    Returns:
        A dict for each region, from the top down: its `class`, its `area` in pixels, its `centre`
        as (x, y), its `box` as (left, top, right, bottom) and its mean `confidence`. Coordinates
        are in pixels from the image's top left corner, so the first pixel's centre is (0.5, 0.5).

    Examples:
        >>> labels = np.array([[0, 1, 1], [0, 1, 1]])
        >>> measure_objects(labels, np.ones((2, 3)), ["soil", "leaf"])[1]
        {'class': 'leaf', 'area': 4, 'centre': (2.0, 1.0), 'box': (1, 0, 3, 2), 'confidence': 1.0}
    """
    records = find_regions(drop_specks(labels, min_area)).measure(confidence, classes)
    return [record for record in records if record["area"] >= min_area]
