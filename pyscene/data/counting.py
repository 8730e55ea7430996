"""Go through labels by their runs, of which a mask has far fewer than pixels."""

import numpy as np


def find_runs(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The flat index, the length and the label of each run of one label within a row of H×W."""
    begins = np.ones(labels.shape, bool)
    np.not_equal(labels[:, 1:], labels[:, :-1], out=begins[:, 1:])
    starts = np.flatnonzero(begins)
    return starts, np.diff(starts, append=labels.size), labels.flat[starts].astype(np.int32)


def count_labels(labels: np.ndarray, classes: int) -> np.ndarray:
    """Each class's pixels. Those of -1 count nowhere."""
    counts = np.zeros(classes + 1)
    for top in range(0, len(labels), 256):  # a noisy mask has nearly as many runs as pixels
        _, lengths, values = find_runs(labels[top : top + 256])
        counts += np.bincount(values + 1, lengths, classes + 1)
    return counts[1:].astype(np.int64)
