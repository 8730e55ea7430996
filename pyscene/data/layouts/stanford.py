"""Stanford Background (Gould, Fulton and Koller, 2009): a text matrix an image.

No folds were published, so five are drawn here. The splits `train` and `test` are the first fold,
and `train1` and `test1` to `train4` and `test4` the others.
"""

import hashlib
from functools import partial

import numpy as np

from pyscene.data.dataset import Dataset, Entry
from pyscene.data.source import Source
from pyscene.data.tree import File
from pyscene.errors import InputError

CLASSES = ("sky", "tree", "road", "grass", "water", "building", "mountain", "foreground")
FOLDS = 5
# The same photo under two names must not lie on both sides of a split.
DUPLICATES = {"6000318": "6000068", "6000324": "6000117", "6000348": "6000257"}


def read(source: Source) -> Dataset | None:
    matrices = source.ending_in(".regions.txt")
    if not matrices:
        return None
    source.refuse_options("Stanford Background")
    images = [(file.path.stem, file) for _, file in source.images_under(["images"])]
    pairs = source.pair(images, [(f.path.name[: -len(".regions.txt")], f) for f in matrices])
    folds = _folds([pair.name for pair in pairs])
    entries = [
        Entry(name, image, partial(_labels, mask), mask, _splits(folds[name]))
        for name, image, mask, _ in pairs
    ]
    return source.dataset("Stanford Background", CLASSES, entries, "negative ids")


def _folds(names: list[str]) -> dict[str, int]:
    """Assign the images in an order that no library's random generator can change."""
    members: list[list[str]] = [[] for _ in range(FOLDS)]
    photos: dict[str, list[str]] = {}
    for name in names:
        photos.setdefault(DUPLICATES.get(name, name), []).append(name)
    for photo in sorted(photos, key=lambda name: hashlib.sha256(name.encode()).digest()):
        min(members, key=len).extend(photos[photo])
    return {name: fold for fold, names in enumerate(members) for name in names}


def _splits(fold: int) -> frozenset[str]:
    return frozenset(f"{'test' if i == fold else 'train'}{i or ''}" for i in range(FOLDS))


def _labels(file: File, _size: tuple[int, int]) -> np.ndarray:
    lines = file.read_lines()
    try:
        ids = np.loadtxt(lines, dtype=np.int16, ndmin=2)
    except ValueError as error:
        raise InputError(f"{file}: is not a matrix of integers ({error})") from error
    if ids.max(initial=0) >= len(CLASSES):
        raise InputError(f"{file}: has id {ids.max()}, but there are {len(CLASSES)} classes")
    return ids.clip(min=-1)
