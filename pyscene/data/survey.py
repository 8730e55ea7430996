"""Read a whole dataset once: what it holds, and everything that is wrong with it."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np

from pyscene.data.dataset import Dataset, Entry
from pyscene.errors import InputError

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Survey:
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


def survey(data: Dataset) -> Survey:
    size = len(data.classes)

    def count(entry: Entry) -> np.ndarray:
        return np.bincount(entry.read().labels.ravel() + 1, minlength=size + 1)

    found = Survey(np.zeros(size, np.int64), np.zeros(size, np.int64), {}, [], 0, [])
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


def attempt_all(read: Callable[[T], R], items: Iterable[T]) -> Iterator[R | InputError]:
    """Each item's result or its error, in order. Decoders release the GIL, so threads help."""

    def attempt(item: T) -> R | InputError:
        try:
            return read(item)
        except InputError as error:
            return InputError(str(error))  # without the traceback, which holds pixels

    threads, waiting = min(os.cpu_count() or 1, 4), iter(items)
    with ThreadPoolExecutor(threads) as pool:
        while batch := list(islice(waiting, 8 * threads)):
            yield from pool.map(attempt, batch)
