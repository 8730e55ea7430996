"""Work through many files with bounded memory."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from pyscene.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

BATCH_IMAGES, BATCH_PIXELS = 16, 4_000_000


def in_batches(
    items: Iterable[T], pixels: Callable[[T], int], most: int = BATCH_IMAGES
) -> Iterator[list[T]]:
    """Group images for a model: many small ones, or one large one."""
    batch: list[T] = []
    for item in items:
        batch.append(item)
        if len(batch) == most or sum(map(pixels, batch)) >= BATCH_PIXELS:
            yield batch
            batch = []
    if batch:
        yield batch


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
