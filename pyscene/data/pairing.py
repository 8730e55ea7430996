"""Match each image with its annotation by name, never by order."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from pyscene.data.splits import split_name, split_of
from pyscene.data.tree import File, safe_path
from pyscene.errors import InputError

# Endings that mark a mask on their own, even where each file has another.
_MASK_WORDS, _IMAGE_WORDS = "masks?|labels?|gt|seg(mentation)?|ann(otation)?", "image|img|rgb|sat"
_MASK_ENDING = re.compile(rf"[ _.-]({_MASK_WORDS}|l)$", re.I)
_IMAGE_ENDING = re.compile(rf"[ _.-]({_IMAGE_WORDS})$", re.I)
_MASK_PREFIX, _IMAGE_PREFIX = (
    re.compile(rf"(?<![^/])({words})([ _.-]|(?=\d)|$)(?!.*/)", re.I)
    for words in (_MASK_WORDS, _IMAGE_WORDS)
)
# Where a suffix may start: at a separator, after a number, or at a capital.
_BOUNDARY = re.compile(r"(?<=[^\W_])[\W_]|(?<=\d)[^\W\d_]|(?<=[a-z])[A-Z]")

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


def pair(images: Named, masks: Named, notes: list[str], problems: list[str]) -> list[Pair]:
    """Pair images with masks. A mask left over is a note, and a file that fits twice a problem."""
    namesakes = Counter(_key(name) for name, _ in images)
    pairs: dict[File, Pair] = {}
    rivals: dict[tuple[PurePosixPath, PurePosixPath], str] = {}
    for (mask_name, mask), matches in zip(masks, match(images, masks), strict=True):
        if not matches:
            notes.append(f"{mask}: has no image")
            continue
        name, image = matches[0]
        if len(matches) > 1:
            other = matches[1][1]
            is_apart = image.path.parent != other.path.parent
            fix = "name the right folder with --images" if is_apart else "rename one"
            problems.append(f"{mask}: fits both {image} and {other}; {fix}")
        elif image in pairs:
            folders = pairs[image].mask.path.parent, mask.path.parent
            rivals.setdefault(folders, two_masks(image, pairs[image].mask, mask))
        else:
            name += image.path.suffix if namesakes[_key(name)] > 1 else ""
            above = (*name.split("/")[:-1], *mask_name.split("/")[:-1])
            pairs[image] = Pair(name, image, mask, split_of(above))
    problems += rivals.values()
    return sorted(pairs.values(), key=lambda pair: pair.name)


def two_masks(image: File, first: File, second: File) -> str:
    is_apart = first.path.parent != second.path.parent
    fix = "name" if is_apart else "move the right ones to a folder, and name"
    return f"{image}: has two masks, {first} and {second}; {fix} the right folder with --masks"


def match(images: Named, masks: Named) -> list[Named]:
    """The images that each mask's name fits."""
    plain = _Index((s, (n, f)) for n, f in images for s in (n, n + f.path.suffix))
    bare = _Index((_IMAGE_ENDING.sub("", name), (name, file)) for name, file in images)
    found = {
        mask: plain.get(name, without_ending(name)) or bare.get(name, without_ending(name))
        for name, mask in masks
    }
    groups = _by_folder(masks)
    if unpaired := [g for g in groups if 2 * sum(bool(found[mask]) for _, mask in g) <= len(g)]:
        cut = _Index(
            (stem, (suffix, image))
            for group in _by_folder(images)
            for stem, suffix, image in _cuts(group)
        )
        rest = _Index((s, (n, f)) for n, f in images for s in {n, _IMAGE_PREFIX.sub("@", n)})
        for group in unpaired:
            by_prefix = {
                mask: fits
                for name, mask in group
                if (fits := rest.get(*(_MASK_PREFIX.sub(mark, name) for mark in ("@", ""))))
            }
            best = max(_by_common_suffix(cut, group), by_prefix, key=len)
            if len(best) > sum(bool(found[mask]) for _, mask in group):
                found |= best
    return [found[mask] for _, mask in masks]


def find_owners(images: Named, masks: Named) -> list[tuple[tuple[str, File], str] | None]:
    """For masks of single classes: each one's image, and what its name adds to the image's."""
    index = _Index((s, (n, f)) for n, f in images for s in {n, _IMAGE_ENDING.sub("", n)})

    def readings(name: str) -> Iterator[tuple[str, str]]:
        folder, _, stem = name.rpartition("/")
        for at in (len(stem), *reversed([m.start() for m in _BOUNDARY.finditer(stem, 1)])):
            for above in (folder, folder.rpartition("/")[0]):  # the class may have a folder
                yield f"{above}/{stem[:at]}".lstrip("/"), stem[at:].strip(" _.-")
        yield folder, stem

    def owner(name: str) -> tuple[tuple[str, File], str] | None:
        found = ((index.get(image), rest) for image, rest in readings(name) if image)
        return next(((fits[0], rest) for fits, rest in found if len(fits) == 1), None)

    return [owner(name) for name, _ in masks]


def without_ending(name: str) -> str:
    return _MASK_ENDING.sub("", name)


def prefix_of(file: File) -> str:
    """The word, if any, with which a name says that its file is a mask, as in `mask_07`."""
    return found[1].lower() if (found := _MASK_PREFIX.match(file.path.stem)) else ""


def _by_common_suffix(images: "_Index", masks: Named) -> dict[File, Named]:
    """Pair by the suffix that a folder's masks share, and that of the images if they have one."""
    readings: dict[str, dict[File, Named]] = defaultdict(lambda: defaultdict(list))
    for stem, suffix, (_, mask) in _cuts(masks):
        for image_suffix, image in images.get(stem):
            if _are_roles(image_suffix, suffix):
                readings[suffix][mask].append(image)
    best = max(readings, key=lambda suffix: (len(readings[suffix]), -len(suffix)), default="")
    return readings[best]


def _are_roles(first: str, second: str) -> bool:
    """Suffixes that differ in a number, or only in one letter, name two frames or two views."""
    words = {re.sub(r"[\W\d_]", "", text) for text in (first, second)}
    numbers = [re.findall(r"(?<![^\W_])\d+(?![^\W_])", text) for text in (first, second)]
    are_frames = all(numbers) and numbers[0] != numbers[1]
    return not (first and second) or (
        len(words) > 1 and max(map(len, words)) > 1 and not are_frames
    )


def _cuts(group: Named) -> Iterator[tuple[str, str, tuple[str, File]]]:
    """Each name, cut before every suffix that more than half of the group has, or none."""
    cuts = [
        (name[:at], name[at:].lower(), (name, file))
        for name, file in group
        for at in (*(m.start() for m in _BOUNDARY.finditer(name, name.rfind("/") + 2)), len(name))
    ]
    counts = Counter(suffix for _, suffix, _ in cuts)
    return (cut for cut in cuts if 2 * counts[cut[1]] > len(group))


def _by_folder(files: Named) -> list[Named]:
    groups = defaultdict(list)
    for name, file in files:
        groups[file.location.parent].append((name, file))
    return list(groups.values())


class _Index:
    """Looks items up by name, though one side may have more folders in front."""

    def __init__(self, items: Iterable[tuple[str, Any]]) -> None:
        self._whole: dict[Key, list[Any]] = defaultdict(list)
        self._ends: dict[Key, list[Any]] = defaultdict(list)
        for name, item in items:
            self._whole[key := _key(name)].append(item)
            for ending in _endings(key):
                self._ends[ending].append(item)

    def get(self, *names: str) -> list[Any]:
        """The surest match of any of the names."""
        keys = list(map(_key, names))
        shorter = (self._whole.get(ending) for key in keys for ending in _endings(key))
        found = chain(map(self._whole.get, keys), map(self._ends.get, keys), shorter)
        return next(filter(None, found), [])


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
