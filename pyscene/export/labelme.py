"""A labelme file for each image, with a mask shape for each connected region."""

import base64
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pyscene.export import checked_json
from pyscene.export.overwrite import Record
from pyscene.export.regions import find_regions

VERSION = "5.4.0"  # the first with mask shapes


def save(
    path: Path, image: str | np.ndarray, labels: np.ndarray, classes: Sequence[str], record: Record
) -> None:
    """`image` is its path from the annotation, or the RGB bytes of a page that has no file."""
    document = {
        "version": VERSION,
        "flags": {},
        "shapes": list(_shapes(labels, classes)),
        "imagePath": image if isinstance(image, str) else f"{path.stem}.png",
        "imageData": None if isinstance(image, str) else _encode(image),
        "imageHeight": labels.shape[0],
        "imageWidth": labels.shape[1],
    }
    checked_json.save(path, document, record)


def path_to(image: Path, annotation: Path) -> str:
    """How an annotation file points to its image."""
    start = annotation.parent.resolve()
    return Path(os.path.relpath(image.parent.resolve() / image.name, start)).as_posix()


def _shapes(labels: np.ndarray, classes: Sequence[str]) -> Iterator[dict[str, Any]]:
    regions = find_regions(labels)
    for index, (rows, columns) in enumerate(regions.boxes):
        yield {
            "label": classes[regions.labels[index]],
            "points": [[columns.start, rows.start], [columns.stop - 1, rows.stop - 1]],
            "group_id": None,
            "description": "",
            "shape_type": "mask",
            "flags": {},
            "mask": _encode((regions.ids[rows, columns] == index + 1).view(np.uint8)),
        }


def _encode(pixels: np.ndarray) -> str:
    Image.fromarray(pixels).save(png := io.BytesIO(), "PNG", compress_level=3)
    return base64.b64encode(png.getvalue()).decode()
