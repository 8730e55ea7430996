"""`coco.json`: COCO instances, with a run-length mask for each class of each image."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle

from pyscene.data.colors import Color
from pyscene.data.writers.jobs import Job, Write, keep_corrections
from pyscene.data.writers.signed import is_untouched, write_signed


@contextmanager
def writer(folder: Path, classes: Sequence[str], colors: Sequence[Color]) -> Iterator[Write]:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []

    def write(job: Job, labels: np.ndarray) -> None:
        height, width = labels.shape
        image = {
            "id": len(images) + 1,
            "file_name": job.file_name,
            "height": height,
            "width": width,
        }
        images.append(image)
        columns = np.asfortranarray(labels)
        for label in np.unique(labels).tolist():
            code = rle.encode((columns == label).view(np.uint8))
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image["id"],
                    "category_id": label + 1,  # tools take 0 to mean none
                    "segmentation": {"size": [height, width], "counts": code["counts"].decode()},
                    "area": int(rle.area(code)),
                    "bbox": rle.toBbox(code).tolist(),
                    "iscrowd": 1,  # how COCO marks a run-length mask
                }
            )

    keep_corrections(folder / "coco.json", is_untouched)
    yield write
    categories = [
        {"id": number, "name": name, "supercategory": "", "color": list(map(int, color))}
        for number, (name, color) in enumerate(zip(classes, colors, strict=True), 1)
    ]
    header = {"info": {"description": "Labelled by a pyscene model"}, "licenses": []}
    content = {"categories": categories, "images": images, "annotations": annotations}
    write_signed(folder / "coco.json", {**header, **content})
