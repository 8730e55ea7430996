"""`coco.json`: COCO instances, with a run-length mask for each connected region."""

import itertools
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from pyscene.checksums import append_checksum, file_has_checksum
from pyscene.data.colors import Color
from pyscene.data.counting import find_runs
from pyscene.data.limits import MAX_SHAPES
from pyscene.export import checked_json
from pyscene.export.overwrite import Record
from pyscene.export.regions import find_regions

NAME = "coco.json"
_ENDING = b'"}'
_Json = dict[str, Any]


@contextmanager
def writer(
    path: Path, classes: Sequence[str], colors: Sequence[Color]
) -> Iterator[Callable[[str, str, str, np.ndarray], None]]:
    """Yield a function of an image's file name, its output name, its source and its labels."""

    def write(file_name: str, name: str, source: str, labels: np.ndarray) -> None:
        image = {
            "file_name": str(PurePosixPath(name).with_name(file_name)),
            "height": labels.shape[0],
            "width": labels.shape[1],
            "pyscene": [name, source],
        }
        add(image, _annotations(labels))

    with _document(path, dict(zip(classes, colors, strict=True))) as add:
        yield write


def inspect(path: Path) -> Record | None:
    return {} if file_has_checksum(path, _ENDING) else checked_json.inspect(path)


def sources(path: Path) -> dict[str, str]:
    """Each image's output name, with its source."""
    document = json.loads(path.read_bytes(), object_hook=lambda o: None if "bbox" in o else o)
    return dict(map(_name_and_source, document["images"]))


def merge(old: Path, new: Path, target: Path, names: Collection[str]) -> None:
    """Write the named images of `old`, and then all of `new`. Classes are matched by name."""
    earlier, latest = (json.loads(path.read_bytes()) for path in (old, new))
    earlier["images"] = [one for one in earlier["images"] if _name_and_source(one)[0] in names]
    colors: dict[str, Color] = {}
    for category in latest["categories"] + earlier["categories"]:
        colors.setdefault(category["name"], category["color"])
    numbers = {name: number for number, name in enumerate(colors, 1)}
    with _document(target, colors) as add:
        for document in (earlier, latest):
            renumbered = {one["id"]: numbers[one["name"]] for one in document["categories"]}
            by_image: dict[int, list[_Json]] = {}
            for annotation in document["annotations"]:
                annotation.update(category_id=renumbered[annotation["category_id"]], iscrowd=0)
                by_image.setdefault(annotation["image_id"], []).append(annotation)
            for image in document["images"]:
                add(image, by_image.get(image["id"], []))


def _name_and_source(image: _Json) -> tuple[str, str]:
    name, source = image.get("pyscene", (image["file_name"].rpartition(".")[0], ""))
    return name, source


@contextmanager
def _document(
    path: Path, colors: dict[str, Color]
) -> Iterator[Callable[[_Json, Iterable[_Json]], None]]:
    """Yield a function that adds an image. Its annotations go straight to the file."""
    images: list[_Json] = []
    numbers = itertools.count(1)

    def add(image: _Json, annotations: Iterable[_Json]) -> None:
        images.append(image | {"id": len(images) + 1})
        for annotation in annotations:
            ids = {"id": next(numbers), "image_id": len(images)}
            stream.write(", " * (ids["id"] > 1) + json.dumps(annotation | ids))

    categories = [
        {"id": number, "name": name, "supercategory": "", "color": list(map(int, color))}
        for number, (name, color) in enumerate(colors.items(), 1)
    ]
    header = {"info": {"description": "Labelled by a pyscene model"}, "licenses": []}
    with path.open("w", encoding="ascii") as stream:
        stream.write(json.dumps({**header, "categories": categories, "annotations": []})[:-2])
        yield add
        stream.write(f'], "images": {json.dumps(images)}, "pyscene": ""}}')
    append_checksum(path, _ENDING)


def _annotations(labels: np.ndarray) -> Iterator[_Json]:
    """One pass finds the runs of all regions. Encoding each alone would cost regions × pixels."""
    from pycocotools import mask as rle

    regions, size = find_regions(labels, MAX_SHAPES), list(labels.shape)
    starts, lengths, ids = find_runs(regions.ids.T.reshape(1, -1))
    order = np.argsort(ids, kind="stable")
    runs = np.column_stack([starts, starts + lengths])[order]
    groups = np.split(runs, np.searchsorted(ids[order], range(1, len(regions.boxes) + 1)))
    for label, box, own in zip(regions.labels, regions.boxes.tolist(), groups[1:], strict=True):
        counts = np.trim_zeros(np.diff(np.r_[0, own.ravel(), labels.size]), "b")
        code = rle.frPyObjects({"size": size, "counts": counts}, *size)
        yield {
            "category_id": int(label) + 1,  # tools take 0 to mean none
            "segmentation": {"size": size, "counts": code["counts"].decode()},
            "area": int(counts[1::2].sum()),
            "bbox": [*box[:2], box[2] - box[0], box[3] - box[1]],
            "iscrowd": 0,
        }
