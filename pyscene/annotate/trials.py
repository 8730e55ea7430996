"""Whether the background fit helps, as measured on images that the user went on to accept."""

from collections import deque

import numpy as np

from pyscene.annotate.picture import nearest
from pyscene.annotate.storage import UNLABELLED
from pyscene.evaluation.scores import Confusion

WINDOW, LEAST_WINS = 3, 2


class Trials:
    """Prequential evaluation: both predictions are made before an image has any label."""

    def __init__(self) -> None:
        self._open: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._gains: deque[float] = deque(maxlen=WINDOW)

    @property
    def favour_fit(self) -> bool:
        """Whether it won on most of the latest images, and on their average."""
        return sum(gain > 0 for gain in self._gains) >= LEAST_WINS and sum(self._gains) > 0

    def begin(self, index: int, without_fit: np.ndarray, with_fit: np.ndarray) -> None:
        """The two are label maps of one size, which may be smaller than the image's."""
        self._open[index] = without_fit, with_fit

    def end(self, index: int, mask: np.ndarray) -> None:
        """Score an image's predictions, if it has any, against its accepted mask."""
        if pair := self._open.pop(index, None):
            truth = nearest(mask, pair[0].shape).ravel().astype(int)
            if (known := truth != UNLABELLED).any():
                without_fit, with_fit = (_mean_iou(truth[known], p.ravel()[known]) for p in pair)
                self._gains.append(with_fit - without_fit)


def _mean_iou(truth: np.ndarray, predicted: np.ndarray) -> float:
    confusion = Confusion([str(label) for label in range(UNLABELLED + 1)])
    confusion.add(truth, predicted)
    return confusion.scores().mean_iou
