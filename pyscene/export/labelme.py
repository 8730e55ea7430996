"""A labelme file for each image, with a mask shape for each connected region."""

import base64
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pyscene.data.limits import MAX_SHAPES
from pyscene.export import checked_json
from pyscene.export.overwrite import Record
from pyscene.files import atomic_write

VERSION = "5.4.0"  # the first with mask shapes


def save(
    path: Path, image_path: str, labels: np.ndarray, classes: Sequence[str], record: Record
) -> None:
    document = {
        "version": VERSION,
        "flags": {},
        "shapes": list(_shapes(labels, classes)),
        "imagePath": image_path,
        "imageData": None,
        "imageHeight": labels.shape[0],
        "imageWidth": labels.shape[1],
    }
    checked_json.save(path, document, record)


def path_to(image: Path, annotation: Path) -> str:
    """How an annotation file points to its image."""
    start = annotation.parent.resolve()
    return Path(os.path.relpath(image.parent.resolve() / image.name, start)).as_posix()


def list_classes(folder: Path, classes: Sequence[str], owner: str) -> None:
    """Write the list for labelme's --labels, which also gives the classes' order."""
    if not (folder / "labels.txt").exists():
        with atomic_write(folder / "labels.txt", owner) as temporary:
            temporary.write_text("".join(f"{name}\n" for name in classes), "utf-8")


def _shapes(labels: np.ndarray, classes: Sequence[str]) -> Iterator[dict[str, Any]]:
    from scipy.ndimage import find_objects
    from skimage.measure import label

    regions, count = label(labels, background=-1, return_num=True)
    if count > MAX_SHAPES:
        regions = labels.astype(np.int32) + 1  # a shape for each class
    for number, box in enumerate(find_objects(regions), 1):
        if box is None:
            continue
        (rows, columns), inside, png = box, regions[box] == number, io.BytesIO()
        Image.fromarray(inside.astype(np.uint8)).save(png, "PNG")
        yield {
            "label": classes[labels[box].flat[inside.argmax()]],
            "points": [[columns.start, rows.start], [columns.stop - 1, rows.stop - 1]],
            "group_id": None,
            "description": "",
            "shape_type": "mask",
            "flags": {},
            "mask": base64.b64encode(png.getvalue()).decode(),
        }
