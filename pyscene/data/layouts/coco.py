"""COCO: instances as polygons and run-length codes, and panoptic segments as PNG files."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from pyscene.data import runs, shapes
from pyscene.data.colors import Color
from pyscene.data.dataset import Dataset, Entry
from pyscene.data.images import open_picture
from pyscene.data.layouts.labelme import is_labelme
from pyscene.data.names import tidy
from pyscene.data.pairing import Finder, name_within
from pyscene.data.source import Source
from pyscene.data.splits import IMAGE_FOLDERS, split_of
from pyscene.data.tables import parse_value
from pyscene.data.tree import File, safe_path
from pyscene.errors import InputError

Json = dict[str, Any]


@dataclass
class _Frame:
    annotation: File
    file_name: str
    size: tuple[Any, Any]
    splits: frozenset[str] = frozenset()
    parts: list[tuple[int, Any]] = field(default_factory=list)  # a class; its outline or segment id
    boxes: list[np.ndarray] = field(default_factory=list)  # of objects without an outline
    classes: frozenset[int] = frozenset()  # those that its file uses, in any image
    mask: File | None = None  # panoptic only


def read(source: Source) -> Dataset | None:
    documents = _documents(source)
    panoptic = {file: d for file, d in documents.items() if _has(d, "segments_info")}
    instances = {file: d for file, d in documents.items() if _has(d, "segmentation")}
    if not panoptic and not instances:
        return None
    source.refuse_options("COCO")

    classes: dict[str, Color | None] = {}
    frames: list[_Frame] = []
    own = Finder(source.ending_in(".png"))
    for file, document in (panoptic or instances).items():
        with file.expecting("COCO"):
            frames += _frames(document, file, _categories(document, classes), own, source)
    draw = _panoptic_labels if panoptic else _instance_labels
    entries = [
        Entry(name, image, partial(draw, frame), frame.mask or frame.annotation, frame.splits)
        for name, image, frame in _with_images(frames, source)
    ]
    source.undrawn = "unlabelled" if panoptic else source.undrawn
    layout = "COCO panoptic" if panoptic else "COCO instances"
    names = list(classes)
    used = {names[number] for frame in frames for number, _ in frame.parts}
    return shapes.shape_dataset(source, layout, names, used, entries, list(classes.values()))


def _documents(source: Source) -> dict[File, Json]:
    documents, problems, has_labelme = {}, [], False
    for file in source.ending_in(".json"):
        try:
            document = file.read_json()
        except InputError as error:
            problems.append(str(error))
            continue
        has_labelme |= is_labelme(document)
        if isinstance(document, dict) and document.keys() >= {"images", "annotations"}:
            documents[file] = document
    if problems and not documents and not has_labelme:  # they may have been the annotations
        raise InputError("\n".join([*problems, "If the labels are masks, pass --layout folders."]))
    source.problems += problems
    return documents


def _has(document: Json, key: str) -> bool:
    annotations = document["annotations"]
    return isinstance(annotations, list) and any(
        isinstance(annotation, dict) and annotation.get(key) for annotation in annotations
    )


def _categories(document: Json, classes: dict[str, Color | None]) -> dict[str, int]:
    """Add a file's categories to `classes`, and give the number of each there, by id."""
    categories = sorted(document["categories"], key=lambda category: int(category["id"]))
    used = {
        _id(part["category_id"])
        for annotation in document["annotations"]
        for part in annotation.get("segments_info", [annotation])
    }
    parents = {tidy(category.get("supercategory")).lower() for category in categories}
    names: dict[str, str] = {}
    for category in categories:
        name, number = tidy(category["name"] or ""), _id(category["id"])
        if not name:
            raise ValueError(f"category {number} has no name")
        is_root = tidy(category.get("supercategory")).lower() == "none" and name.lower() in parents
        if names.get(number, name) != name:
            raise ValueError(f"{names[number]!r} and {name!r} have the same id")
        if number in used or not is_root:  # Roboflow lists the project as a category
            color = parse_value(category.get("color"))
            classes.setdefault(name, color if isinstance(color, tuple) else None)
            names[number] = name
    if unknown := used - names.keys():
        raise ValueError(f"category {min(unknown)} is used but not listed")
    order = {name: index for index, name in enumerate(classes)}
    return {number: order[name] for number, name in names.items()}


def _frames(
    document: Json, file: File, numbers: dict[str, int], own: Finder, source: Source
) -> list[_Frame]:
    splits = split_of(file.folders, file.path.stem)
    frames = {
        _id(image["id"]): _Frame(
            file, image["file_name"].strip(), (image.get("height"), image.get("width")), splits
        )
        for image in document["images"]
    }
    if len(frames) < len(document["images"]):
        raise ValueError("two images have the same id")
    empty = 0
    for annotation in document["annotations"]:
        if not (frame := frames.get(_id(annotation["image_id"]))):
            raise ValueError(f"image {annotation['image_id']} is annotated but not listed")
        if "segments_info" in annotation:
            name = f"{file.path.with_suffix('')}/{annotation['file_name']}"
            frame.mask = own.find(name, file) or File.at(file.location.parent / safe_path(name))
            segments = annotation["segments_info"]
            frame.parts += [(numbers[_id(s["category_id"])], int(s["id"])) for s in segments]
        elif outline := _outline(annotation.get("segmentation")):
            frame.parts.append((numbers[_id(annotation["category_id"])], outline))
        else:
            empty += 1
            if annotation.get("bbox"):
                corner, size = shapes.as_points(annotation["bbox"], file)
                frame.boxes.append(np.array([corner + size / 2, size]))
        shapes.check_count(len(frame.parts) + len(frame.boxes), file)
    if empty:
        source.notes.append(
            f"{file}: {empty} objects have no outline, so their boxes are unlabelled"
        )
    used = frozenset(number for frame in frames.values() for number, _ in frame.parts)
    return [replace(frame, classes=used) for frame in frames.values()]


def _id(value: Any) -> str:
    """Tools write the same id as 7, 7.0 and "7"."""
    return str(value).strip().removesuffix(".0")


def _outline(segmentation: Any) -> Any:
    if not isinstance(segmentation, list):
        return segmentation
    is_one = all(np.size(item) <= 2 for item in segmentation)  # its numbers, or its points
    return [part for part in ([segmentation] if is_one else segmentation) if np.size(part) >= 6]


def _with_images(frames: list[_Frame], source: Source) -> list[tuple[str, File, _Frame]]:
    """Find each frame's image, and join what several files say of one, such as things and stuff."""
    masks = {frame.mask.location.absolute() for frame in frames if frame.mask}
    photos = [photo for photo in source.photos if photo.location.absolute() not in masks]
    finder, joined = Finder(photos), dict[File, _Frame]()
    for frame in frames:
        image = finder.find(frame.file_name, frame.annotation, frame.splits)
        if not image:
            source.notes.append(f"{frame.annotation}: {frame.file_name} has no image")
        elif (first := joined.setdefault(image, frame)) is not frame:
            if first.annotation == frame.annotation:
                source.problems.append(
                    f"{frame.annotation}: {first.file_name} and {frame.file_name} are both {image}"
                )
            elif _disagree(first, frame):
                source.problems.append(
                    f"{image}: is labelled differently in {first.annotation} and "
                    f"{frame.annotation}. Open one of them by its own path; if they mean different "
                    "pictures, put those in a folder for each split"
                )
            new = [part for part in frame.parts if part[0] not in first.classes]
            first.parts += [] if frame.mask else new
            first.boxes += frame.boxes
            first.classes |= frame.classes
            first.splits |= frame.splits
    source.leave_out([photo for photo in photos if photo not in joined], "annotation")

    by_name = defaultdict(list)
    for image, frame in joined.items():
        if frame.parts:
            frame.splits = frame.splits or split_of(image.folders)
            by_name[name_within(image, IMAGE_FOLDERS)].append((image, frame))
        else:
            source.skip_empty(image)
    return [
        (name if len(group) == 1 else str(image.path), image, frame)
        for name, group in sorted(by_name.items())
        for image, frame in group
    ]


def _disagree(first: _Frame, second: _Frame) -> bool:
    """Files may add classes to each other, as things and stuff do, but only within one split."""
    apart = first.splits and second.splits and first.splits != second.splits
    shared = (first.classes | second.classes) if apart else (first.classes & second.classes)
    one, other = (sorted(repr(p) for p in f.parts if p[0] in shared) for f in (first, second))
    return one != other


def _instance_labels(frame: _Frame, size: tuple[int, int]) -> np.ndarray:
    file = frame.annotation
    with file.expecting(f"COCO for {frame.file_name}"):
        labels = np.asfortranarray(shapes.canvas(frame.size, size, file))
        objects = [(number, _runs(outline, labels.shape, file)) for number, outline in frame.parts]
    for number, lengths in sorted(objects, key=lambda part: -part[1][1::2].sum()):
        runs.paint(labels, lengths, number)  # the smaller goes on top
    return shapes.unlabel_boxes(np.ascontiguousarray(labels), frame.boxes)


def _runs(outline: Any, size: tuple[int, ...], file: File) -> np.ndarray:
    if isinstance(outline, list):
        return runs.of_polygons([shapes.as_points(polygon, file) for polygon in outline], size)
    if tuple(map(int, outline["size"])) != size:
        raise ValueError(f"a mask's size is {outline['size']}, but the image's is {list(size)}")
    code, area = outline["counts"], math.prod(size)
    lengths = runs.decompress(code.strip()) if isinstance(code, str) else np.array(code, np.int64)
    if lengths.sum() != area or not 0 <= lengths.min() <= lengths.max() <= area:
        raise ValueError("a run-length code does not add up to the image's size")
    return lengths


def _panoptic_labels(frame: _Frame, _size: tuple[int, int]) -> np.ndarray:
    assert frame.mask
    rgb = np.asarray(open_picture(frame.mask).convert("RGB")).astype(np.int32)
    ids = rgb @ [1, 1 << 8, 1 << 16]
    numbers = {segment: number for number, segment in frame.parts} | {0: shapes.UNDRAWN}
    seen, places = np.unique(ids, return_inverse=True)
    if unknown := set(seen.tolist()) - numbers.keys():
        raise InputError(
            f"{frame.mask}: has segment {min(unknown)}, which {frame.annotation} lacks"
        )
    return np.array([numbers[segment] for segment in seen.tolist()])[places].reshape(ids.shape)
