"""Match each image with its annotation by name, never by order."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from pyscene.data.splits import split_name, split_of
from pyscene.data.tree import File, safe_path
from pyscene.errors import InputError

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img_dir", "jpegimages", "leftimg8bit")
MASK_FOLDERS = ("masks", "mask", "labels", "label", "annotations", "annotation", "ann_dir", "gt")
_MASK_ENDING = re.compile(r"[ _.-](masks?|labels?|l|gt|seg|segmentation|ann|annotation)$", re.I)
_IMAGE_ENDING = re.compile(r"[ _.-](image|img|rgb|sat)$", re.I)

Named = list[tuple[str, File]]
Key = tuple[str, ...]


class Pair(NamedTuple):
    name: str
    image: File
    mask: File
    splits: frozenset[str]


def named(files: list[File]) -> Named:
    """Files under their paths without the extension."""
    return [(str(file.path.with_suffix("")), file) for file in files]


def name_within(file: File, folders: Collection[str]) -> str:
    """A file's path without its extension, and without the innermost of `folders` that holds it."""
    parts = list(file.path.with_suffix("").parts)
    if depths := [depth for depth, part in enumerate(file.folders) if part in folders]:
        del parts[depths[-1]]
    return "/".join(parts)


def under(files: list[File], folders: Collection[str]) -> Named:
    """The files below any of `folders`, under their names within it."""
    return [(name_within(f, folders), f) for f in files if not set(f.folders).isdisjoint(folders)]


def side_by_side(files: list[File]) -> tuple[Named, Named]:
    """Sort pictures that share a folder into images and masks: a.jpg from a_mask.png or a.png."""
    everything = named(files)
    stems = {_key(name) for name, _ in everything}
    jpegs = {_key(name) for name, file in everything if file.name.endswith((".jpg", ".jpeg"))}
    images: Named = []
    masks: Named = []
    for name, file in everything:
        is_png, bare = file.name.endswith(".png"), _MASK_ENDING.sub("", name)
        has_ending = bare != name and (is_png or _key(bare) in stems)
        (masks if has_ending or (is_png and _key(name) in jpegs) else images).append((name, file))
    return images, masks


def pair(images: Named, masks: Named, notes: list[str], problems: list[str]) -> list[Pair]:
    """Pair images with masks. A file left over is a note, and one that fits twice a problem."""
    exact: dict[Key, Named] = defaultdict(list)
    loose: dict[Key, Named] = defaultdict(list)
    for name, image in images:
        exact[_key(name)].append((name, image))
        spellings = (name, name + image.path.suffix, _IMAGE_ENDING.sub("", name))
        for key in {ending for spelling in spellings for ending in _endings(_key(spelling))}:
            loose[key].append((name, image))

    def candidates(name: str) -> Iterator[Named | None]:
        """From the surest match to the least sure; one side may have more folders in front."""
        keys = (_key(name), _key(_MASK_ENDING.sub("", name)))
        yield from map(exact.get, keys)
        yield from map(loose.get, keys)
        yield from (exact.get(ending) for key in keys for ending in _endings(key))

    pairs: dict[File, Pair] = {}
    for mask_name, mask in masks:
        matches = next(filter(None, candidates(mask_name)), None)
        if not matches:
            notes.append(f"{mask}: has no image")
            continue
        name, image = matches[0]
        if len(matches) > 1:
            problems.append(f"{mask}: fits both {image} and {matches[1][1]}; rename one")
        elif image in pairs:
            problems.append(
                f"{image}: has two masks, {pairs[image].mask} and {mask}; "
                "remove one, or name the right folder with --masks"
            )
        else:
            name += image.path.suffix if len(exact[_key(name)]) > 1 else ""
            folders = (*name.split("/")[:-1], *mask_name.split("/")[:-1])
            pairs[image] = Pair(name, image, mask, split_of(folders))
    notes += [f"{image}: has no mask" for _, image in images if image not in pairs]
    return sorted(pairs.values(), key=lambda pair: pair.name)


class Finder:
    """Finds the picture that an annotation names, though the path was another machine's."""

    def __init__(self, files: list[File]) -> None:
        self._by_name: dict[str, list[tuple[Key, File]]] = defaultdict(list)
        self._folders: set[Key] = set()
        for file in files:
            key = _key(str(file.path))
            self._by_name[key[-1]].append((key, file))
            self._folders.add(key[-2:-1])

    def find(self, text: str, annotation: File, splits: Collection[str] = ()) -> File | None:
        """The file that shares most of the path's end, and then lies nearest the annotation."""
        wanted, home = _key(str(safe_path(text))), _key(str(annotation.path))
        # A namesake in another folder or split is another picture, if the stated folder is here.
        may_have_moved = len(wanted) == 1 or wanted[-2:-1] not in self._folders
        ranked = defaultdict(list)
        for key, file in self._by_name.get(wanted[-1], []):
            shared, lies_in = _shared(key[::-1], wanted[::-1]), split_of(file.folders)
            in_other_split = lies_in and splits and lies_in.isdisjoint(splits)
            if shared > 1 or (may_have_moved and not in_other_split):
                nearness = _shared(key, home)
                ranked[shared, not lies_in.isdisjoint(splits), nearness, -len(key)].append(file)
        best, *rivals = ranked[max(ranked)] if ranked else [None]
        if rivals:
            raise InputError(
                f"{annotation}: {text!r} fits both {best} and {rivals[0]}; "
                "name the right folder with --images"
            )
        return best


def _key(name: str) -> Key:
    *folders, stem = PurePosixPath(unicodedata.normalize("NFC", name).lower()).parts or [""]
    return (*map(split_name, folders), stem)


def _endings(key: Key) -> Iterator[Key]:
    return (key[start:] for start in range(len(key)))


def _shared(first: Key, second: Key) -> int:
    differing = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))
