"""Ultralytics YOLO segmentation: a text file an image, with a class and a polygon on each line."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from pyscene.data import shapes
from pyscene.data.dataset import Dataset, Entry
from pyscene.data.limits import check_class_count
from pyscene.data.pairing import Finder, named, under
from pyscene.data.source import Source
from pyscene.data.splits import IMAGE_FOLDERS, split_name
from pyscene.data.tables import from_python
from pyscene.data.tree import File, safe_path
from pyscene.errors import InputError

Objects = list[tuple[int, np.ndarray]]

_BOX = 4  # coordinates on a line of a detection dataset


def read(source: Source) -> Dataset | None:
    photos = source.photos
    texts = source.ending_in(".txt")
    stems = {photo.path.stem for photo in photos}
    labels = under(texts, ["labels"]) or named([f for f in texts if f.path.stem in stems])
    labels = [(name, file) for name, file in labels if file.name != "classes.txt"]
    if not any(_has_polygons(file) for _, file in labels):
        return None
    source.refuse_values("YOLO")
    config_file, config = _config(source)
    if "kpt_shape" in config:
        raise InputError(f"{config_file}: describes key points, but labels need polygons")
    table = source.classes or (from_python(config, str(config_file)) if config else source.table())
    # Tools also write an empty file for a frame that nobody has opened. pyscene does not.
    keeps_empty = config_file is not None and b"pyscene" in config_file.read_bytes()

    pairs, used, boxes = [], set[int](), 0
    for pair in source.pair(source.images_under(IMAGE_FOLDERS) or named(photos), labels):
        try:
            objects = _objects(pair.mask)
        except InputError as error:
            source.problems.append(str(error))
            continue
        drawn = [number for number, points in objects if points.size > _BOX]
        boxes += len(objects) - len(drawn)
        if drawn or keeps_empty:
            pairs.append(pair)
            used.update(drawn)
        else:
            source.skip_empty(pair.mask)
    if boxes:
        source.notes.append(f"{boxes:,} bare boxes have no outline, so their pixels are unlabelled")
    names = {number: str(number) for number in sorted(used)}
    if table:
        names = {number: row.name for number, row in table.by_id.items()}
        if unknown := used - names.keys():
            raise InputError(f"{table.origin}: does not name class {min(unknown)}, which is used")
        source.check_title(table, [names[number] for number in used])
    check_class_count(len(names), "the YOLO files")

    numbers = {number: index for index, number in enumerate(names)}
    listed = _splits(source, config_file, config, photos) if config_file else {}
    entries = [
        Entry(name, image, partial(_labels, file, numbers), file, listed.get(image) or splits)
        for name, image, file, splits in pairs
    ]
    return shapes.shape_dataset(
        source, "YOLO", [*names.values()], {names[n] for n in used}, entries, numbered=not table
    )


def _has_polygons(file: File) -> bool:
    with suppress(InputError):
        rows = (line.split() for line in file.read_lines())
        return any(len(row) > 6 and row[0].isdigit() and "." in "".join(row[1:]) for row in rows)
    return False


def _config(source: Source) -> tuple[File | None, dict[str, Any]]:
    """The YAML file that names the classes. Several must agree."""
    files = source.ending_in(".yaml", ".yml")
    documents = [(file, file.read_yaml()) for file in files if b"names" in file.read_bytes()]
    found = [(file, d) for file, d in documents if isinstance(d, dict) and "names" in d]
    for file, document in found[1:]:
        if document["names"] != found[0][1]["names"] and not source.classes:
            raise InputError(
                f"{found[0][0]} and {file} name different classes; give the right one to --classes"
            )
    return found[0] if found else (None, {})


def _splits(
    source: Source, origin: File, config: dict[str, Any], photos: list[File]
) -> dict[File, frozenset[str]]:
    """The split of each image that the YAML file places, by its folder or in a list."""
    finder, found = Finder(photos), dict[File, frozenset[str]]()
    lists = Finder(source.ending_in(".txt"))
    places = {split_name(key): value for key, value in config.items()}
    for split in ("train", "val", "test"):
        value = places.get(split) or []
        if split != "train" and value == places.get("train"):
            continue  # Ultralytics demands a validation split, so people repeat the first
        for place in map(str, value if isinstance(value, list) else [value]):
            if listing := lists.find(place, origin):
                members = [finder.find(line, listing) for line in listing.read_lines() if line]
            else:
                folder = tuple(part.lower() for part in safe_path(place).parts)
                members = [p for p in photos if p.folders[-len(folder) :] == folder]
            for photo in filter(None, members):
                found[photo] = found.get(photo, frozenset()) | {split}
    return found if len(set(found.values())) > 1 else {}


def _objects(file: File) -> Objects:
    lines = file.read_lines()
    shapes.check_count(len(lines), file)
    objects = []
    for number, line in enumerate(lines, 1):
        try:
            values = np.array(line.split(), float)
        except ValueError as error:
            raise InputError(f"{file}, line {number}: is not a row of numbers") from error
        if not values.size:
            continue
        if len(values) % 2 == 0 or len(values) <= _BOX or not values[0].is_integer():
            raise InputError(
                f"{file}, line {number}: expected a class and pairs of coordinates, "
                "with no confidence after them"
            )
        if not (np.abs(values[1:] - 0.5) <= 1).all():
            raise InputError(
                f"{file}, line {number}: coordinates are fractions of the image's size"
            )
        objects.append((int(values[0]), values[1:].reshape(-1, 2)))
    return objects


def _labels(file: File, numbers: dict[int, int], size: tuple[int, int]) -> np.ndarray:
    with file.expecting("YOLO"):
        objects = [(n, shapes.as_points(p * size[::-1], file)) for n, p in _objects(file)]
        polygons = [(numbers[n], [points]) for n, points in objects if points.size > _BOX]
    boxes = [points for _, points in objects if points.size == _BOX]
    return shapes.unlabel_boxes(shapes.fill_polygons(polygons, size), boxes)
