"""Labelled images, read one at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pyscene.data.colors import Color
from pyscene.data.images import read_image
from pyscene.data.splits import split_name
from pyscene.data.tree import File
from pyscene.errors import InputError


class Sample(NamedTuple):
    """An image (H×W×3 uint8) and its labels (H×W int16, with -1 for unlabelled)."""

    name: str
    image: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Entry:
    """How to read one sample. `labels` takes the image's height and width."""

    name: str
    image: File | Callable[[], np.ndarray]
    labels: Callable[[tuple[int, int]], np.ndarray]
    annotation: str  # where the labels come from, for messages
    splits: frozenset[str] = frozenset()

    @classmethod
    def broken(cls, name: str, error: InputError, splits: frozenset[str] = frozenset()) -> "Entry":
        """An entry that fails when it is read, so that all faults can be listed together."""
        message = str(error)

        def fail(*_: object) -> np.ndarray:
            raise InputError(message)

        return cls(name, fail, fail, name, splits)

    def read(self) -> Sample:
        image = read_image(self.image) if isinstance(self.image, File) else self.image()
        height, width = image.shape[:2]
        labels = self.labels((height, width))
        if labels.shape != (height, width):
            turned = labels.shape == (width, height)
            raise InputError(
                f"{self.annotation} is {'×'.join(map(str, labels.shape[::-1]))}, but its image "
                f"{self.image if isinstance(self.image, File) else self.name} is {width}×{height}"
                + (" when upright; labels must follow an image's EXIF rotation" if turned else "")
            )
        return Sample(self.name, image, labels.astype(np.int16, copy=False))


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """A sequence of samples, each read from disk when it is asked for."""

    layout: str
    classes: tuple[str, ...]
    colors: tuple[Color, ...]
    entries: list[Entry]
    unlabelled: str  # in words: which pixels have no label
    notes: list[str] = field(default_factory=list)  # what was left out, a line for each file

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Sample:
        return self.entries[index].read()

    def __iter__(self) -> Iterator[Sample]:
        return (entry.read() for entry in self.entries)

    def __repr__(self) -> str:
        return f"<Dataset: {self.layout}, {len(self)} images, {len(self.classes)} classes>"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.entries)

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(sorted({split for entry in self.entries for split in entry.splits}))

    def subset(self, indices: Iterable[int]) -> "Dataset":
        return replace(self, entries=[self.entries[index] for index in indices])

    def split(self, name: str) -> "Dataset":
        wanted = split_name(name)
        if wanted not in self.splits:
            known = f"the splits are {', '.join(self.splits)}" if self.splits else "it has none"
            raise InputError(f"the dataset has no split {name!r}; {known}")
        return replace(self, entries=[e for e in self.entries if wanted in e.splits])
