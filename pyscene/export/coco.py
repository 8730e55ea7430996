"""`coco.json`: COCO instances, with a run-length mask for each class of each image."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from pyscene.checksums import append_checksum, file_has_checksum
from pyscene.data.colors import Color
from pyscene.export import checked_json
from pyscene.export.overwrite import Record

NAME = "coco.json"
_ENDING = b'"}'


@contextmanager
def writer(
    path: Path, classes: Sequence[str], colors: Sequence[Color]
) -> Iterator[Callable[[Path, str, np.ndarray], None]]:
    """Yield a function of an image, its name and its labels. Masks go straight to the file."""
    from pycocotools import mask as rle

    images: list[dict[str, Any]] = []
    numbers = itertools.count(1)

    def write(image: Path, name: str, labels: np.ndarray) -> None:
        height, width = labels.shape
        file_name = str(PurePosixPath(name).with_name(image.name))
        images.append(
            {"id": len(images) + 1, "file_name": file_name, "height": height, "width": width}
        )
        columns = np.asfortranarray(labels)
        for label in np.unique(labels).tolist():
            code = rle.encode((columns == label).view(np.uint8))
            annotation = {
                "id": (number := next(numbers)),
                "image_id": len(images),
                "category_id": label + 1,  # tools take 0 to mean none
                "segmentation": {"size": [height, width], "counts": code["counts"].decode()},
                "area": int(rle.area(code)),
                "bbox": rle.toBbox(code).tolist(),
                "iscrowd": 1,  # how COCO marks a run-length mask
            }
            stream.write(", " * (number > 1) + json.dumps(annotation))

    categories = [
        {"id": number, "name": name, "supercategory": "", "color": list(map(int, color))}
        for number, (name, color) in enumerate(zip(classes, colors, strict=True), 1)
    ]
    header = {"info": {"description": "Labelled by a pyscene model"}, "licenses": []}
    with path.open("w", encoding="ascii") as stream:
        stream.write(json.dumps({**header, "categories": categories, "annotations": []})[:-2])
        yield write
        stream.write(f'], "images": {json.dumps(images)}, "pyscene": ""}}')
    append_checksum(path, _ENDING)


def inspect(path: Path) -> Record | None:
    return {} if file_has_checksum(path, _ENDING) else checked_json.inspect(path)
