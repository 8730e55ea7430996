"""A model, with the limits on memory and cores that the threads of one process share."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

import numpy as np

from pyscene.batch.progress import ProgressDisplay
from pyscene.data.parallel import BATCH_IMAGES, BATCH_PIXELS

if TYPE_CHECKING:
    from pyscene import Model, Result

ROOM = 100_000_000
"""The pixels that all threads together may hold, at about 20 bytes each."""
CPU_IMAGES = 2
"""Labelled in one call on a core. The allocator gives larger batches fresh pages every time."""


class Worker:
    """Each of `threads` threads reads, labels and writes a batch of its own, on one core.

    No core then waits for another, as it would inside every layer if they shared a batch. The
    pages of a stack are one thread's work, so they get `stack_cores` where other threads idle.
    """

    def __init__(
        self, model: "Model", threads: int, display: ProgressDisplay, stack_cores: int = 1
    ) -> None:
        self.model, self.threads, self.display = model, threads, display
        self.stack_cores, self.stopping = stack_cores, threading.Event()
        on_gpu = model.device.type == "cuda"
        self.together = BATCH_IMAGES if on_gpu else CPU_IMAGES
        self._gpu = threading.Lock() if on_gpu else nullcontext()
        self._freed, self._held = threading.Condition(), 0

    def label(self, images: list[np.ndarray]) -> list["Result"]:
        with self._gpu:  # it has room for one batch's activations, not for every thread's
            return self.model.label(images)

    def is_vast(self, pixels: int) -> bool:
        """Whether so many pixels are enough tiles to keep every core busy for a while."""
        return self.model.tiled and pixels >= 2 * BATCH_PIXELS

    def check(self) -> None:
        if self.stopping.is_set():
            raise CancelledError

    @contextmanager
    def reserve(self, pixels: int, cores: int = 1) -> Iterator[None]:
        """Wait until there is room for a batch. A vast image gets every core."""
        import torch

        share, threads = (
            (ROOM, self.threads) if self.is_vast(pixels) else (min(pixels, ROOM), cores)
        )
        with self._freed:
            self._freed.wait_for(lambda: self._held + share <= ROOM)
            self._held += share
        try:
            self.check()
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)  # for the calling thread, and for any new one
            yield
        finally:
            with self._freed:
                self._held -= share
                self._freed.notify_all()
