"""Labelled images, read one at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pyscene.data.colors import Color
from pyscene.data.decoding import without_data
from pyscene.data.images import band_names, read_bands
from pyscene.data.splits import split_name
from pyscene.data.tree import File
from pyscene.errors import InputError


class Sample(NamedTuple):
    """An image, as `read_bands` gives it, and its H×W int16 labels, with -1 for unlabelled."""

    name: str
    image: np.ndarray
    labels: np.ndarray


class Doubt(NamedTuple):
    """Two readings that a model's classes can decide between, and the problem to report."""

    problem: str
    lines: tuple[str, ...] = ()  # a possible title and the next name; none if values may be objects


@dataclass(frozen=True)
class Entry:
    """How to read one sample. `labels` takes the image's height and width."""

    name: str
    image: File | Callable[[], np.ndarray]
    labels: Callable[[tuple[int, int]], np.ndarray]
    annotation: File | str  # where the labels come from
    splits: frozenset[str] = frozenset()
    page: int | None = None  # of a stack

    @property
    def band_names(self) -> tuple[str, ...]:
        return band_names(self.image) if isinstance(self.image, File) else ()

    def read(self) -> Sample:
        image = read_bands(self.image, self.page) if isinstance(self.image, File) else self.image()
        height, width = image.shape[:2]
        labels = self.labels((height, width))
        if labels.shape != (height, width):
            turned = labels.shape == (width, height)
            raise InputError(
                f"{self.annotation} is {'×'.join(map(str, labels.shape[::-1]))}, but its image "
                f"{self.image if isinstance(self.image, File) else self.name} is {width}×{height}"
                + (" when upright; labels must follow an image's EXIF rotation" if turned else "")
            )
        labels = labels.astype(np.int16, copy=False)
        if np.ma.is_masked(image):
            labels = np.where(without_data(image), np.int16(-1), labels)
        return Sample(self.name, image, labels)


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """A sequence of samples, each read from disk when it is asked for.

    A sample is a name, an H×W×C image in its file's own bands and type, and H×W labels, which are
    indices into `classes` or -1 for unlabelled. `open_dataset` makes one.

    Attributes:
        classes, colors: Each label's name and its RGB colour.
        names, splits: Of the samples.
        notes: What was left out, and why.
    """

    layout: str
    classes: tuple[str, ...]
    colors: tuple[Color, ...]
    entries: list[Entry]
    unlabelled: str  # in words: which pixels have no label
    notes: list[str] = field(default_factory=list)  # what was left out, and why
    problems: list[str] = field(default_factory=list)  # faults that showed on opening
    doubt: Doubt | None = None
    # Classes that nobody named: bare ids, bare colours, and the two sides of a binary mask.
    unnamed: frozenset[str] = frozenset()
    own_colors: frozenset[str] = frozenset()  # classes whose colour is in the files
    undrawn_background: bool = False  # whether `background` only stands for undrawn pixels
    ids: Mapping[int, str] = field(default_factory=dict)  # if the masks hold ids, each one's name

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
    def band_names(self) -> tuple[str, ...]:
        """What the first image calls its bands, if anything."""
        return self.entries[0].band_names if self.entries else ()

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(sorted({split for entry in self.entries for split in entry.splits}))

    def subset(self, indices: Iterable[int]) -> "Dataset":
        """Take some of the samples.

        Args:
            indices: Their places in this dataset, from 0.

        Returns:
            A dataset of those samples in that order, with the same classes.

        Examples:
            >>> from pyscene.data import as_dataset
            >>> pairs = [(np.full((1, 2), grey, np.uint8), np.array([[0, 1]])) for grey in (7, 9)]
            >>> data = as_dataset(pairs, classes=["road", "car"])
            >>> data.subset([1]).names == data.names[1:]
            True
        """
        return replace(self, entries=[self.entries[index] for index in indices])

    def split(self, name: str) -> "Dataset":
        """Take the samples of one split.

        Args:
            name: One of `splits`, such as "train", "val" or "test".

        Returns:
            A dataset of those samples, with the same classes.

        Examples:
            >>> import pathlib, tempfile, pyscene, PIL.Image
            >>> with tempfile.TemporaryDirectory() as root:
            ...     for folder in "images/train", "images/val", "masks/train", "masks/val":
            ...         (path := pathlib.Path(root, folder)).mkdir(parents=True)
            ...         PIL.Image.new("L", (4, 4), 1).save(path / "a.png")
            ...     pyscene.open_dataset(root).split("val").names
            ('val/a',)
        """
        wanted = split_name(name)
        if wanted not in self.splits:
            known = f"the splits are {', '.join(self.splits)}" if self.splits else "it has none"
            raise InputError(f"the dataset has no split {name!r}; {known}")
        return replace(self, entries=[e for e in self.entries if wanted in e.splits])

    def without(self, classes: Collection[str]) -> "Dataset":
        """Drop some classes.

        Args:
            classes: Their names.

        Returns:
            The same images, with the pixels of those classes unlabelled and the rest renumbered.

        Examples:
            >>> from pyscene.data import as_dataset
            >>> pairs = [(np.full((1, 2), grey, np.uint8), np.array([[0, 1]])) for grey in (7, 9)]
            >>> data = as_dataset(pairs, classes=["road", "car"])
            >>> data.without(["road"])[0].labels.tolist()
            [[-1, 0]]
        """
        kept = [index for index, name in enumerate(self.classes) if name not in classes]
        renumber = np.full(len(self.classes) + 1, -1, np.int16)
        renumber[kept] = range(len(kept))
        return replace(
            self,
            classes=tuple(self.classes[index] for index in kept),
            colors=tuple(self.colors[index] for index in kept),
            entries=renumbered(self.entries, renumber),
            unlabelled=", ".join([*classes, self.unlabelled]).removesuffix(", nothing"),
        )


def renumbered(entries: list[Entry], numbers: np.ndarray) -> list[Entry]:
    """The entries with their labels looked up in `numbers`, whose end is for negative ones."""
    return [replace(entry, labels=partial(_look_up, numbers, entry.labels)) for entry in entries]


def _look_up(numbers: np.ndarray, labels: Callable[[Any], np.ndarray], size: Any) -> np.ndarray:
    return numbers[labels(size)]
