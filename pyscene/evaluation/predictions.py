"""Masks that any tool predicted, paired with a dataset's images and named by its classes."""

from dataclasses import replace

from pyscene.data import Dataset
from pyscene.data.log import log
from pyscene.data.masks import mask_dataset
from pyscene.data.masks.antialiasing import are_counted
from pyscene.data.matching import settle_doubt
from pyscene.data.names import BACKGROUND, IGNORE, is_placeholder, listed, plural
from pyscene.data.pairing import Pair, match, named
from pyscene.data.source import Source
from pyscene.data.tree import File, list_files, pictures
from pyscene.errors import InputError
from pyscene.files import StrPath


def open_predictions(path: StrPath, truth: Dataset) -> Dataset:
    """An entry for each of the truth's, in its order. Unnamed values take the truth's names."""
    source = Source(list_files(path))
    found = mask_dataset(source, "predictions", _pairs(source, truth), source.table())
    if problems := settle_doubt(found, truth.classes).problems:
        raise InputError("\n".join(problems))
    entries = {entry.name: entry for entry in found.entries}
    if missing := [name for name in truth.names if name not in entries]:
        fix = "to score a part of the data, name it with --split"
        summary = (
            f"{path}: has no mask for {plural(len(missing), 'image')} of {len(truth):,}, such as "
            f"{missing[0]}; {fix if entries else 'predictions are masks under the names of images'}"
        )
        raise InputError("\n".join([summary, *source.notes[:5]]))
    for note in source.notes[:5]:
        log.warning("%s", note)
    found = replace(found, entries=[entries[name] for name in truth.names])
    if not found.unnamed:
        return found
    names = _names(found, truth, path)
    if renamed := [f"{a} as {b}" for a, b in zip(found.classes, names, strict=True) if a != b]:
        log.info("The predictions name no classes. Reading %s.", ", ".join(renamed))
    return replace(found, classes=names)


def _pairs(source: Source, truth: Dataset) -> list[Pair]:
    images = {entry.name: entry.image for entry in truth.entries}
    # A stack's predictions are a file for each page, or a stack too.
    images |= {e.name.rpartition("/")[0]: e.image for e in truth.entries if e.page is not None}
    files = [(n, image if isinstance(image, File) else File.at(n)) for n, image in images.items()]
    masks, pairs = named(pictures(source.files)), dict[str, Pair]()
    for (_, mask), matches in zip(masks, match(files, masks), strict=True):
        if len(matches) > 1:
            raise InputError(f"{mask}: fits both {matches[0][0]} and {matches[1][0]}")
        for name, image in matches:
            if name in pairs:
                raise InputError(f"{name}: has two predictions, {pairs[name].mask} and {mask}")
            pairs[name] = Pair(name, image if image is images[name] else mask, mask, frozenset())
    return list(pairs.values())


def _names(found: Dataset, truth: Dataset, path: StrPath) -> tuple[str, ...]:
    """Tools write the truth's colours, the ids of its masks, or its classes' places from 0."""
    colors = dict(zip(truth.colors, truth.classes, strict=True))
    if found.own_colors.issuperset(found.classes):
        by_color = tuple(colors.get(color, "") for color in found.colors)
        if truth.own_colors.issuperset(by_color):
            return by_color
    id_of = {name: value for value, name in found.ids.items()}
    ids = [id_of[name] for name in found.classes if name in id_of]
    coded = {i: name for i, name in truth.ids.items() if name in truth.classes}
    is_bare = all(map(is_placeholder, truth.classes))
    are_ids = coded and ids and are_counted(coded) and 255 not in {*coded, *ids}
    if is_bare and (are_ids or not (coded or ids)):
        return found.classes  # bare ids or bare colours on both sides; either may have more

    readings = set()
    if coded and ids and {0, *coded, *truth.ids.keys() - {255}}.issuperset(ids):
        readings.add(tuple(coded.get(i, IGNORE) for i in ids))
    if ids == [0, 255] and len(truth.classes) == 2:
        readings.add(tuple(sorted(truth.classes, key=lambda name: name != BACKGROUND)))
    # Without a 0, they might count from 1. And bare colours have no order.
    if ids and max(ids) < len(truth.classes) and (coded or (0 in ids and not is_bare)):
        readings.add(tuple(truth.classes[i] for i in ids))
    if len(readings) != 1:
        raise InputError(
            f"{path}: its masks hold {listed(found.classes)} and name no classes, so they "
            f"match the data's in {'two ways' if readings else 'no way'}; put a classes.txt "
            f"among them, with lines such as `{found.classes[-1] if not ids else ids[-1]} "
            f"{truth.classes[-1]}`"
        )
    return readings.pop()
