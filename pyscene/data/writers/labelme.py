"""A labelme file for each image, with a mask shape for each connected region."""

import base64
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pyscene.data.colors import Color
from pyscene.data.limits import MAX_SHAPES
from pyscene.data.writers.jobs import Job, Write, keep_corrections
from pyscene.data.writers.signed import is_untouched, write_signed
from pyscene.files import atomic_write

VERSION = "5.4.0"  # the first with mask shapes


@contextmanager
def writer(folder: Path, classes: Sequence[str], _colors: Sequence[Color]) -> Iterator[Write]:
    def write(job: Job, labels: np.ndarray) -> None:
        path = folder / f"{job.name}.json"
        keep_corrections(path, is_untouched)
        image_path = os.path.relpath(
            job.image.parent.resolve() / job.image.name, path.resolve().parent
        )
        document = {
            "version": VERSION,
            "flags": {},
            "shapes": list(_shapes(labels, classes)),
            "imagePath": Path(image_path).as_posix(),
            "imageData": None,
            "imageHeight": labels.shape[0],
            "imageWidth": labels.shape[1],
        }
        write_signed(path, document)

    if not (folder / "labels.txt").exists():  # for labelme's --labels, and the classes' order
        with atomic_write(folder / "labels.txt") as temporary:
            temporary.write_text("".join(f"{name}\n" for name in classes), "utf-8")
    yield write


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
