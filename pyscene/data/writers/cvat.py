"""`cvat.zip`, to upload to a CVAT task as "Segmentation mask 1.1"."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from pyscene.data.colors import BLACK, Color, class_colors, voc_color
from pyscene.data.names import BACKGROUND
from pyscene.data.writers.jobs import Job, Write, keep_corrections
from pyscene.errors import InputError
from pyscene.files import atomic_write

MAX_CLASSES = 254  # CVAT reads ids as bytes, where 0 is the background and 255 is void
_SIGNATURE = b"Written by pyscene"  # archivers and CVAT do not carry a zip's comment over


@contextmanager
def writer(folder: Path, classes: Sequence[str], colors: Sequence[Color]) -> Iterator[Write]:
    if len(classes) > MAX_CLASSES:
        raise InputError(f"CVAT's masks hold {MAX_CLASSES} classes at most; use --format coco")
    for name in classes:
        if ":" in name or name.startswith("#") or not name.isprintable():
            raise InputError(f"CVAT's label map cannot hold the class {name!r}; use --format coco")
    # CVAT wants a black background first, and knows every other class by a colour of its own.
    given = {BACKGROUND: BLACK} | dict(zip(classes, colors, strict=True)) | {BACKGROUND: BLACK}
    table = dict(zip(given, class_colors(list(given), list(given.values())), strict=True))
    rgb = np.array([table[name] for name in classes], np.uint8)
    names: list[str] = []

    def write(job: Job, labels: np.ndarray) -> None:
        if job.name.startswith("#") or job.name != job.name.strip() or not job.name.isprintable():
            raise InputError(f"{job.image}: CVAT's image list cannot hold this name; rename it")
        objects = [i for i in np.unique(labels) if classes[i] != BACKGROUND]
        object_rgb = np.zeros_like(rgb)
        for number, label in enumerate(objects, 1):
            object_rgb[label] = voc_color(number)
        for kind, paint in (("Class", rgb), ("Object", object_rgb)):
            with archive.open(f"Segmentation{kind}/{job.name}.png", "w") as member:
                Image.fromarray(paint[labels]).save(member, "PNG")
        names.append(job.name)

    keep_corrections(folder / "cvat.zip", _is_ours)
    with atomic_write(folder / "cvat.zip") as path, zipfile.ZipFile(path, "w") as archive:
        yield write
        lines = [f"{name}:{r},{g},{b}::\n" for name, (r, g, b) in table.items()]
        archive.writestr("labelmap.txt", "".join(["# label:color_rgb:parts:actions\n", *lines]))
        archive.writestr("ImageSets/Segmentation/default.txt", "".join(f"{n}\n" for n in names))
        archive.comment = _SIGNATURE


def _is_ours(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return archive.comment == _SIGNATURE
