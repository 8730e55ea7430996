"""Connected regions: pixels of one class that touch at a side or a corner."""

from typing import NamedTuple

import numpy as np

from pyscene.data.limits import MAX_SHAPES


class Regions(NamedTuple):
    """Region ``i`` has the id ``i + 1``, and is of the class ``labels[i]``."""

    ids: np.ndarray
    """H×W int32, with 0 where a pixel is unlabelled."""
    labels: np.ndarray
    boxes: list[tuple[slice, slice]]

    def outermost_first(self) -> list[int]:
        """An order in which each region comes before those that lie in its holes."""
        sizes = [(r.stop - r.start) * (c.stop - c.start) for r, c in self.boxes]
        return sorted(range(len(sizes)), key=lambda index: -sizes[index])


def find_regions(labels: np.ndarray, most: float = MAX_SHAPES) -> Regions:
    """The regions of H×W labels. Where there are over `most`, each class is one region."""
    from scipy.ndimage import find_objects
    from skimage.measure import label

    ids, count = label(labels, background=-1, return_num=True)
    if count > most:
        present = np.unique(labels[labels >= 0])
        ids, count = np.searchsorted(present, labels, "right"), len(present)
    ids = ids.astype(np.int32, copy=False)
    classes = np.zeros(count + 1, labels.dtype)
    classes[ids] = labels
    return Regions(ids, classes[1:], find_objects(ids))
