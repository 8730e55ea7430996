"""Match each image with its annotation by name, never by order."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import NamedTuple

from pyscene.data.splits import split_name, split_of
from pyscene.data.tree import File
from pyscene.errors import InputError

MASK_ENDING = re.compile(r"[ _.-](masks?|labels?|l|gt|seg|segmentation|ann|annotation)$", re.I)
_IMAGE_ENDING = re.compile(r"[ _.-](image|img|rgb|sat)$", re.I)

Named = list[tuple[str, File]]


class Pair(NamedTuple):
    name: str
    image: File
    mask: File
    splits: frozenset[str]


def named(files: list[File]) -> Named:
    """Files under their paths without the extension."""
    return [(str(file.path.with_suffix("")), file) for file in files]


def under(files: list[File], folders: Collection[str]) -> Named:
    """The files below any of `folders`, under their paths without that folder or the extension."""
    found = []
    for file in files:
        if depths := [depth for depth, part in enumerate(file.folders) if part in folders]:
            parts = list(file.path.with_suffix("").parts)
            del parts[depths[-1]]
            found.append(("/".join(parts), file))
    return found


def pair(images: Named, masks: Named, notes: list[str]) -> list[Pair]:
    """Pair images with masks, and add a line to `notes` for each file that is left over."""
    by_key: dict[object, Named] = defaultdict(list)
    for name, image in images:
        by_key[_key(name)].append((name, image))
    for name, image in images:  # fallbacks come second, so that they never hide an exact name
        by_key[_key(name) + image.path.suffix.lower(), "or"].append((name, image))
        if _IMAGE_ENDING.search(name):
            by_key[_key(_IMAGE_ENDING.sub("", name)), "or"].append((name, image))

    pairs: dict[File, Pair] = {}
    clashes = []
    for name, mask in masks:
        keys = [_key(name), _key(MASK_ENDING.sub("", name))]
        matches = next(filter(None, map(by_key.get, keys + [(key, "or") for key in keys])), [])
        if not matches:
            notes.append(f"{mask}: has no image")
            continue
        name, image = matches[0]
        if len(matches) > 1:
            clashes.append(f"{mask} fits both {image} and {matches[1][1]}")
        elif image in pairs:
            clashes.append(f"{image} has two masks, {pairs[image].mask} and {mask}")
        if len(by_key[_key(name)]) > 1:  # a.jpg and a.png are both here
            name += image.path.suffix
        pairs[image] = Pair(name, image, mask, split_of(PurePosixPath(name).parts[:-1]))
    if clashes:
        raise InputError("\n".join(["rename or remove one file of each of these:", *clashes]))
    notes += [f"{image}: has no mask" for _, image in images if image not in pairs]
    return sorted(pairs.values(), key=lambda pair: pair.name)


def _key(name: str) -> str:
    *folders, stem = unicodedata.normalize("NFC", name).lower().split("/")
    return "/".join([*map(split_name, folders), stem])
