"""Match predicted boundaries with true ones, for the boundary F-score."""

import numpy as np

TOLERANCE = 2  # pixels, along each axis


def count_matches(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """For two H×W label maps, [[matched, all] predicted, [matched, all] true] boundary pixels."""
    labelled = ~_in_window(np.pad(truth < 0, ((1, 0), (1, 0)), "edge"))
    true, found = _boundary(truth) & labelled, _boundary(predicted) & labelled
    pairs = (found, true), (true, found)
    return np.array([[np.count_nonzero(a & _dilated(b)), np.count_nonzero(a)] for a, b in pairs])


def _boundary(labels: np.ndarray) -> np.ndarray:
    """Where a 2×2 window holds several classes."""
    padded = np.pad(labels, ((1, 0), (1, 0)), "edge")
    return (padded[:-1, :-1] != labels) | (padded[1:, :-1] != labels) | (padded[:-1, 1:] != labels)


def _in_window(padded: np.ndarray) -> np.ndarray:
    return padded[:-1, :-1] | padded[1:, :-1] | padded[:-1, 1:] | padded[1:, 1:]


def _dilated(marks: np.ndarray) -> np.ndarray:
    """By shifts, which are far faster than SciPy's filters for so small a square."""
    grown = marks.copy()
    for lines in (grown, grown.T):
        for _ in range(TOLERANCE):
            lines[1:] |= lines[:-1]
            lines[:-1] |= lines[1:]
    return grown
