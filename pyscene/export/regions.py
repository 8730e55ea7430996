"""Connected regions: pixels of one class that touch at a side or a corner."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pyscene.errors import InputError


class Regions(NamedTuple):
    """Region `i` has the id `i + 1`, and is of the class `labels[i]`."""

    ids: np.ndarray
    """H×W int32, with 0 where a pixel is unlabelled."""
    labels: np.ndarray
    boxes: np.ndarray
    """N×4: left, top, right and bottom, of which the last two are exclusive."""
    runs: np.ndarray
    """The start of each run of one id within a row, as an index into the flattened image."""

    def outermost_first(self) -> np.ndarray:
        """An order in which each region comes before those that lie in its holes."""
        return np.argsort(-np.prod(self.boxes[:, 2:] - self.boxes[:, :2], 1), kind="stable")

    def measure(self, confidence: np.ndarray, classes: Sequence[str]) -> list[dict[str, Any]]:
        """The records of `measure_objects`."""
        ids, lengths = self.ids.ravel()[self.runs], np.diff(self.runs, append=self.ids.size)
        rows, columns = np.divmod(self.runs, self.ids.shape[1])
        sums = [
            lengths,
            lengths * (columns + lengths / 2),
            lengths * (rows + 0.5),
            np.add.reduceat(confidence.ravel(), self.runs),
        ]
        areas, *totals = (np.bincount(ids, weights)[1:] for weights in sums)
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


def find_regions(labels: np.ndarray, most: float = math.inf) -> Regions:
    """The regions of H×W labels. Where there are over `most`, each class is one region."""
    from skimage.measure import label

    ids, count = label(labels, background=-1, return_num=True)
    if count > most:
        present = np.unique(labels[labels >= 0])
        ids, count = np.searchsorted(present, labels, "right"), len(present)
    ids = ids.astype(np.int32, order="C", copy=False)
    begins = np.ones(ids.shape, bool)
    np.not_equal(ids[:, 1:], ids[:, :-1], out=begins[:, 1:])
    runs = np.flatnonzero(begins)
    owners, (rows, columns) = ids.ravel()[runs], np.divmod(runs, ids.shape[1])
    classes = np.zeros(count + 1, labels.dtype)
    classes[owners] = labels[rows, columns]
    edges = np.full((4, count + 1), ids.size)
    ends = columns + np.diff(runs, append=ids.size)
    for lowest, values in zip(edges, (columns, rows, -ends, -rows - 1), strict=True):
        np.minimum.at(lowest, owners, values)
    return Regions(ids, classes[1:], np.abs(edges.T[1:]), runs)


def drop_specks(labels: np.ndarray, min_area: int) -> np.ndarray:
    """Give each region of under `min_area` pixels the class of its largest neighbour."""
    check_min_area(min_area)
    if min_area <= 1 or min_area >= labels.size:
        return labels
    from rasterio.features import sieve

    valid = labels >= 0
    return sieve(labels.astype(np.int16), min_area, mask=valid, connectivity=8)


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
