"""One binary mask for each class of an image: `a_axon.png`, `axon/a.png` or `a/axon.png`."""

import re
from collections import defaultdict
from functools import partial
from os.path import commonprefix

import numpy as np

from pyscene.data import shapes
from pyscene.data.dataset import Dataset, Entry
from pyscene.data.masks.pixels import CLEAR, NODATA, open_mask
from pyscene.data.names import FOREGROUND, listed, tidy
from pyscene.data.pairing import Named, find_owners, without_ending
from pyscene.data.parallel import attempt_all
from pyscene.data.source import Source
from pyscene.data.splits import MASK_FOLDERS, split_of
from pyscene.data.tree import File
from pyscene.errors import InputError

Layers = dict[str, File]  # an image's masks by the part of their path that names the class
Owned = dict[tuple[str, File], list[tuple[File, str]]]  # each image's masks, with those parts

LAYOUT = "a mask for each class"
_MAX_OVERLAP = 0.25  # of a mask; two people's masks of one class share far more


def read(source: Source, images: Named, masks: Named) -> Dataset | None:
    """None unless the masks are binary and their paths name classes, or the user chose this."""
    is_chosen = source.layout == "per-class"
    owned, strays = defaultdict(list), []
    for (_, mask), owner in zip(masks, find_owners(images, masks), strict=True):
        if owner:
            owned[owner[0]].append((mask, owner[1]))
        else:
            strays.append(mask)
    has_several = any(len(files) > 1 for files in owned.values())
    layers = (
        _by_folder(owned, False) or _if_distinct(owned) or is_chosen and _by_folder(owned, True)
    )
    if not layers or (_has_strays(list(layers.values())) and not is_chosen):
        return None
    in_doubt = not (is_chosen or has_several)
    if in_doubt and (source.classes or not _may_be_classes(layers)):
        return None
    for clash in attempt_all(_clash, layers.values()):
        if isinstance(clash, InputError):
            if not is_chosen:
                return None
            source.problems.append(str(clash))
        elif clash and not is_chosen and not source.instances:
            source.problems.append(clash)
            break
    if in_doubt and not source.instances:
        tags = listed(sorted({tag for found in layers.values() for tag in found}))
        source.problems.append(
            f"{masks[0][1]}: the masks are binary, and filed under {tags}. "
            "If those are classes, pass --layout per-class; if all show one class, --instances"
        )
    source.refuse_values(LAYOUT)
    names = _class_names(source, list(layers.values()), is_chosen)
    source.notes += [f"{mask}: has no image" for mask in strays]
    source.leave_out([image for name, image in images if (name, image) not in owned], "mask")

    classes = list(dict.fromkeys(names.values()))
    numbers = {tag: classes.index(name) for tag, name in names.items()}
    entries = []
    for (name, image), found in sorted(layers.items(), key=lambda item: item[0][0]):
        first, splits = [*found.values()][0], split_of(name.split("/")[:-1])
        entries.append(Entry(name, image, partial(_labels, found, numbers), first, splits))
    return shapes.shape_dataset(source, LAYOUT, classes, classes, entries, numbered=True)


def _by_folder(owned: Owned, is_mirrored: bool) -> dict[tuple[str, File], Layers] | None:
    """A folder that the images have too is a class only if `is_mirrored`: most are scenes."""

    def folder(mask: File, image: File) -> str:
        shared = () if is_mirrored else image.folders
        usual = (*MASK_FOLDERS, *shared, image.path.stem.lower())
        own = [f for f in mask.path.parts[:-1] if f.lower() not in usual and not split_of([f])]
        return own[-1] if own else ""

    return _if_distinct(
        {key: [(mask, folder(mask, key[1])) for mask, _ in files] for key, files in owned.items()}
    )


def _if_distinct(owned: Owned) -> dict[tuple[str, File], Layers] | None:
    layers = {key: {tag: mask for mask, tag in files if tag} for key, files in owned.items()}
    return layers if all(len(layers[key]) == len(owned[key]) for key in owned) else None


def _may_be_classes(layers: dict[tuple[str, File], Layers]) -> bool:
    """Whether one folder's images have masks filed under different words, but of one value."""
    examples: dict[tuple[str, ...], Layers] = defaultdict(dict)  # by folder, then by word
    for (_, image), found in layers.items():
        for tag, mask in found.items():
            if word := re.sub(r"[\W\d_]", "", without_ending(f"_{tag}").lower()):
                examples[image.folders][word] = mask
    masks = [mask for found in examples.values() if len(found) > 1 for mask in found.values()]
    tops = attempt_all(lambda file: int(open_mask(file).values.max()), masks)
    return len(set(tops) - {0}) == 1


def _has_strays(layers: list[Layers]) -> bool:
    """Whether a second mask may be a missing image's: `a_2_mask` is no class of the image `a`."""
    several = [found for found in layers if len(found) > 1]
    nested = any(a != b and a.endswith(b) for found in several for a in found for b in found)
    return nested and 2 * len(several) <= len(layers)


def _class_names(source: Source, layers: list[Layers], is_chosen: bool) -> dict[str, str]:
    """Each tag without the words that all tags share, as `axon` for `seg-axon-manual`."""
    tags = sorted({tag for found in layers for tag in found})
    if source.instances:
        return dict.fromkeys(tags, FOREGROUND)
    words = [re.split(r"([\W_]+)", tag) for tag in tags]
    first = len(commonprefix([parts[:-1] for parts in words])) * (len(tags) > 1)
    last = len(commonprefix([parts[:first:-1] for parts in words])) * (len(tags) > 1)
    names = {
        tag: tidy("".join(parts[first : len(parts) - last])) or tag
        for tag, parts in zip(tags, words, strict=True)
    }
    if source.classes:
        by_id = {str(number): row.name for number, row in source.classes.by_id.items()}
        if not by_id.keys() >= set(names.values()):
            raise InputError(f"{source.classes.origin}: must have the masks' numbers as its ids")
        source.check_title(source.classes, [by_id[name] for name in names.values()])
        return {tag: by_id[name] for tag, name in names.items()}
    kinds = {re.sub(r"[\W_]*([0-9a-f]{8,}|\d+)", "", name) for name in names.values()}  # or hashes
    if len(kinds) < len(names) and not is_chosen:
        source.problems.append(
            f"{[*layers[0].values()][0]}: the numbers of an image's masks could be objects or "
            "classes; say which with --instances or --layout per-class"
        )
    return names


def _inside(file: File) -> np.ndarray:
    mask = open_mask(file)
    values = mask.values
    if mask.kind == "colour":
        values = values != CLEAR if (values == CLEAR).any() else values
    values = np.where(values == NODATA, 0, values) if values.dtype.itemsize > 2 else values
    top = values.max()
    between = (values > 0) & (values < top)
    if top < 255 and between.any() or between.sum() > (values == top).sum():  # beyond soft edges
        raise InputError(f"{file}: has more than two values, unlike the mask of one class")
    return values > top // 2


def _stack(layers: Layers) -> dict[str, np.ndarray]:
    insides = {tag: _inside(file) for tag, file in layers.items()}
    if len({inside.shape for inside in insides.values()}) > 1:
        raise InputError(f"{', '.join(map(str, layers.values()))}: differ in size")
    return insides


def _clash(layers: Layers) -> str | None:
    """The problem, if two of an image's masks may be two opinions on one class."""
    insides = _stack(layers)
    shared = sum(inside.astype(np.int32) for inside in insides.values()) > 1
    for tag, inside in insides.items():
        if (inside & shared).sum() > _MAX_OVERLAP * inside.sum():
            other = next(t for t in insides if t != tag and (insides[t] & inside).any())
            return (
                f"{layers[tag]} and {layers[other]} overlap. If the image has two masks of one "
                "class, name the right folder with --masks; if classes lie within each other, "
                "pass --layout per-class"
            )
    return None


def _labels(layers: Layers, numbers: dict[str, int], _size: tuple[int, int]) -> np.ndarray:
    insides = sorted(_stack(layers).items(), key=lambda item: -np.count_nonzero(item[1]))
    labels = np.full(insides[0][1].shape, shapes.UNDRAWN, np.int16)
    for tag, inside in insides:  # the smaller goes on top
        labels[inside] = numbers[tag]
    return labels
