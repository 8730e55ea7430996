"""Read a whole dataset once: what it holds, and everything that is wrong with it."""

from dataclasses import dataclass

import numpy as np

from pyscene.data.dataset import Dataset, Entry
from pyscene.data.parallel import attempt_all
from pyscene.errors import InputError


@dataclass
class ValidationReport:
    pixels: np.ndarray  # of each class
    images: np.ndarray  # that show each class
    examples: dict[int, int]  # for each class that occurs, the first image that shows it
    readable: list[int]
    unlabelled: int
    problems: list[str]

    @property
    def shares(self) -> np.ndarray:
        """Each class's share of the labelled pixels."""
        return self.pixels / max(self.pixels.sum(), 1)


def validate(data: Dataset) -> ValidationReport:
    size = len(data.classes)

    def count(entry: Entry) -> np.ndarray:
        return np.bincount(entry.read().labels.ravel() + 1, minlength=size + 1)

    found = ValidationReport(np.zeros(size, np.int64), np.zeros(size, np.int64), {}, [], 0, [])
    found.problems += data.problems
    for index, counts in enumerate(attempt_all(count, data.entries)):
        if isinstance(counts, InputError):
            found.problems.append(str(counts))
            continue
        found.readable.append(index)
        found.unlabelled += int(counts[0])
        found.pixels += counts[1:]
        found.images += counts[1:] > 0
        for label in np.flatnonzero(counts[1:]).tolist():
            found.examples.setdefault(label, index)
    if not found.problems and not found.pixels.any():
        found.problems.append(f"no pixel has a label (unlabelled: {data.unlabelled})")
    return found
