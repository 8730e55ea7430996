"""From what a user points at to a dataset."""

import logging
import os
from typing import Any, Literal

from pyscene.data.arrays import from_pairs
from pyscene.data.dataset import Dataset
from pyscene.data.layouts import READERS
from pyscene.data.names import BACKGROUND
from pyscene.data.source import Source
from pyscene.data.survey import survey
from pyscene.data.tree import list_files
from pyscene.errors import InputError
from pyscene.files import StrPath

log = logging.getLogger("pyscene")


def open_dataset(path: StrPath, split: str | None = None, *, classes: Any = None) -> Dataset:
    """Open a folder or an archive of labelled images."""
    source = Source(list_files(path), classes=classes)
    for read in READERS:
        if (data := read(source)) is not None:
            return data if split is None else data.split(split)
    raise InputError(f"{path}: no known layout")


def as_dataset(
    data: Any, *, classes: Any = None, purpose: Literal["train", "test"] = "train", **options: Any
) -> Dataset:
    """A dataset, a path or (image, labels) pairs as a dataset. Training data is checked whole."""
    if isinstance(data, str | os.PathLike):
        data = open_dataset(data, classes=classes, **options)
        wanted = ("train",) if purpose == "train" else ("test", "val")
        if not options.get("split") and (
            split := next((s for s in wanted if s in data.splits), "")
        ):
            data = data.split(split)
            log.info("Using the %s split: %d images", split, len(data))
    elif not isinstance(data, Dataset):
        data = from_pairs(data, classes)
    if purpose == "train":
        found = survey(data)
        if found.problems:
            raise InputError("\n".join(found.problems))
        if BACKGROUND in data.classes:
            log.info("Background: %.1f%%", 100 * found.shares[data.classes.index(BACKGROUND)])
    return data
