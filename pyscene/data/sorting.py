"""Tell images from masks, and name each mask as its image would be named."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from pyscene.data.images import read_bands
from pyscene.data.pairing import Named, match, name_within, named, prefix_of, without_ending
from pyscene.data.source import Source
from pyscene.data.splits import IMAGE_FOLDERS, MASK_FOLDERS, split_of
from pyscene.data.tree import File, pictures
from pyscene.errors import InputError

_IMAGE_WORD = re.compile(rf"[\W_]*({'|'.join(IMAGE_FOLDERS)})[\W_]*")
_MASK_WORD = re.compile(r"(train|val|test)[a-z]*?[ _-]?(annot|masks|labels)$")
_SAMPLES = 3  # files of a group that are looked at to tell masks from images


def is_own_output(file: File) -> bool:
    """A model's output is read as labels only where that is asked for."""
    return file.name.endswith((".png", ".tif", ".geojson")) and b"pyscene" in file.read_bytes()


def sort_pictures(source: Source) -> tuple[list[File], list[File], list[File]]:
    """The images, the masks, and what else looks like masks. Either folder may hold the other."""
    found, images, masks = pictures(source.files), source.images, source.masks
    if images and masks:
        if apart := _besides(images, masks):
            return apart, masks, []
        return (images, apart, []) if (apart := _besides(masks, images)) else _classify(masks)
    if masks:
        rest = _besides(found, masks)
        return (_classify(rest)[0] or rest, masks, []) if rest else _classify(masks)
    if images and (rest := _besides(found, images)):
        if any(map(_role, rest)):
            return images, *_classify(rest, images)[1:]
        return images, rest, []
    return (apart, found, []) if (apart := _besides(images or [], found)) else _classify(found)


def _besides(files: list[File], others: list[File]) -> list[File]:
    taken = {file.location.resolve() for file in others}
    return [file for file in files if file.location.resolve() not in taken]


def _role(file: File) -> str | None:
    """What the innermost folder with a usual name says that a file is."""
    usual = [folder for folder in file.folders if folder in IMAGE_FOLDERS + MASK_FOLDERS]
    return None if not usual else "images" if usual[-1] in IMAGE_FOLDERS else "masks"


def _classify(
    files: list[File], given: Sequence[File] = ()
) -> tuple[list[File], list[File], list[File]]:
    """Sort files by their folders' names, and where those say nothing by their pixels."""
    images = [*given, *(file for file in files if _role(file) == "images")]
    masks = [file for file in files if _role(file) == "masks"]
    more_images, more_masks = _by_content([file for file in files if not _role(file)])
    if images and not masks and not _any_fit(images + more_images, more_masks):
        images, masks = _by_content(images)
    elif masks and not images and not _any_fit(more_images, masks):
        if _any_fit(more_masks, masks):  # drawings and diagrams are as flat as masks
            more_images, more_masks = more_images + more_masks, []
        elif all(mixed := _by_content(masks)):
            images, masks = mixed

    def counts(file: File, usual: list[File]) -> bool:
        return not usual or bool(split_of(file.folders[-1:]))  # as test_images beside images

    return (
        images + [file for file in more_images if counts(file, images)],
        masks + [file for file in more_masks if counts(file, masks)],
        [file for file in more_masks if not counts(file, masks)],
    )


def _any_fit(images: list[File], masks: list[File]) -> bool:
    return any(match(named_images(images), named_masks(masks, images)))


def _by_content(files: list[File]) -> tuple[list[File], list[File]]:
    """The images and the masks. Files are judged in groups of one folder, suffix and type."""
    names = {file: name.lower() for name, file in named(files)}
    stems = set(names.values())
    jpegs = {name for file, name in names.items() if file.name.endswith((".jpg", ".jpeg"))}
    masks, starts = set(), Counter(re.sub(r"[ _.-][a-z]+$", "", name) for name in names.values())
    for file, name in names.items():
        bare, is_png = without_ending(name), file.name.endswith(".png")
        has_partner = bare in stems or starts[bare] > 1
        if (bare != name and (is_png or has_partner)) or (is_png and name in jpegs):
            masks.add(file)
    rest = [file for file in files if file not in masks]
    fits = match(named(rest), named([file for file in files if file in masks]))
    images = {found[0][1] for found in fits if len(found) == 1}

    suffixes = {file: _suffix(names[file], stems) for file in rest if file not in images}
    counts = Counter((file.folders, suffix) for file, (suffix, _) in suffixes.items())
    groups = defaultdict(list)
    for file, (suffix, extends) in suffixes.items():
        shared = suffix if extends or counts[file.folders, suffix] > 1 else ""
        groups[file.folders, prefix_of(file), shared, file.path.suffix.lower()].append(file)
    for group in groups.values():
        sample = group[:: -(-len(group) // _SAMPLES)]
        is_named = _MASK_WORD.search("/".join(sample[0].folders))  # lossy masks are not flat
        if not is_named and 2 * sum(map(looks_like_a_mask, sample)) <= len(sample):
            images.update(group)
        elif not is_own_output(sample[0]):
            masks.update(group)
    return [f for f in files if f in images], [f for f in files if f in masks]


def _suffix(name: str, stems: set[str]) -> tuple[str, bool]:
    """What a name adds to another file's, and True; or else its last word, and False."""
    start = name.rfind("/") + 1
    for at in range(len(name) - 1, start, -1):
        if name[:at] in stems and not name[at - 1 : at + 1].isdigit():
            return re.sub(r"\d", "", name[at:]), True
    last = re.search(r"[\W\d_][^\W\d_]+\d?$", name[start:])
    return (last[0][1:] if last else ""), False


def looks_like_a_mask(file: File) -> bool:
    """A mask has few values, or else its regions are flat, the commonest value's aside."""
    try:
        pixels = np.ma.filled(read_bands(file, page=0), 0)
    except InputError:
        return False
    rows = pixels[:: -(-len(pixels) // 64)].reshape(-1, pixels[0, 0].size)
    starts = np.flatnonzero(np.r_[True, (rows[1:] != rows[:-1]).any(1)])
    if len(starts) > len(rows) / 2:
        return False
    values, runs = np.unique(rows[starts], axis=0, return_inverse=True)
    lengths = np.diff(starts, append=len(rows))
    others = lengths[runs.ravel() != np.bincount(runs.ravel(), lengths).argmax()]
    return len(values) <= 16 or others[others > 8].sum() > 0.75 * others.sum()


def named_images(images: list[File]) -> Named:
    return [(name_within(file, IMAGE_FOLDERS), file) for file in images]


def named_masks(masks: list[File], images: list[File]) -> Named:
    """Each mask under the name that it would have in the folder of its image."""
    with_images, with_masks = _all_folders(images), _all_folders(masks)
    beside: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for folder in with_images - with_masks:
        beside[folder[:-1]] += folder[-1:]
    for folder in {file.folders for file in images}:
        beside[folder].append("")
    found, partners = [], {}
    for file in masks:
        folders, parts = file.folders, list(file.path.parts)
        depths = [depth for depth, name in enumerate(folders) if name in MASK_FOLDERS][-1:]
        depths += [d for d in range(len(folders)) if folders[: d + 1] not in with_images]
        if depths:
            if (own := folders[: depths[0] + 1]) not in partners:
                partners[own] = _partner(own[-1], beside[own[:-1]])
            parts[depths[0]] = partners[own]
        moved = replace(file, path=PurePosixPath(*parts))
        found.append((name_within(moved, IMAGE_FOLDERS), file))
    return found


def _all_folders(files: list[File]) -> set[tuple[str, ...]]:
    return {path[:depth] for path in {f.folders for f in files} for depth in range(len(path) + 1)}


def _partner(masks: str, beside: list[str]) -> str:
    """The folder of images that a folder of masks belongs to, as `train` for `trainannot`."""
    bare = {_IMAGE_WORD.sub("", name): name for name in beside}
    for part in sorted(filter(None, bare), key=len, reverse=True):
        if re.search(rf"^{re.escape(part)}(?!\d)|(?<!\d){re.escape(part)}$", masks):
            return bare[part]
    if split := split_of([masks]):
        return next((name for name in beside if split_of([name]) == split), masks)
    if re.search(r"\d", "".join(beside)):  # numbered folders, of which none is this one's
        return masks if re.search(r"\d", masks) else ""
    return beside[0] if len(beside) == 1 and not split_of(beside) else ""
