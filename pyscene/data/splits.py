"""The names that datasets give their folders and their splits."""

import re
from collections.abc import Iterable

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img_dir", "jpegimages", "leftimg8bit")
MASK_FOLDERS = ("masks", "mask", "labels", "label", "annotations", "annotation", "ann_dir", "gt")

_ALIASES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_SPLIT = r"(train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)"
_CONTENT = "|".join([*IMAGE_FOLDERS, *MASK_FOLDERS, "annot", "set", "data", "split", "frames"])
_FOLDER = re.compile(
    rf"(?:(?:{_CONTENT})[ _-]?)?{_SPLIT}(?:[ _-]?(?:{_CONTENT}|\d{{4}}\w*))?", re.I
)
_WORD = re.compile(rf"(?<![a-z]){_SPLIT}(?![a-z])", re.I)


def split_name(name: str) -> str:
    """One spelling for each split: train, val, test."""
    name = name.strip().lower()
    return _ALIASES.get(name, name)


def split_of(folders: Iterable[str], stem: str = "") -> frozenset[str]:
    """The split named by a word of a file's `stem`, else by the outermost of its `folders`."""
    found = next(filter(None, (_WORD.search(stem), *map(_FOLDER.fullmatch, folders))), None)
    return frozenset([split_name(found[1])] if found else [])
