"""A palette PNG for each image."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pyscene.data.colors import Color
from pyscene.data.masks import is_untouched_mask, write_mask
from pyscene.data.writers.jobs import Job, Write, keep_corrections


@contextmanager
def writer(folder: Path, classes: Sequence[str], colors: Sequence[Color]) -> Iterator[Write]:
    def write(job: Job, labels: np.ndarray) -> None:
        path = folder / f"{job.name}.png"
        keep_corrections(path, is_untouched_mask)
        write_mask(path, labels, classes, colors)

    yield write
