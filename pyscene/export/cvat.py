"""`cvat.zip`, to upload to a CVAT task as "Segmentation mask 1.1"."""

import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from pyscene.checksums import CHECKSUM_LENGTH, append_checksum, file_has_checksum
from pyscene.data.colors import BLACK, Color, class_colors, voc_color
from pyscene.data.names import BACKGROUND
from pyscene.errors import InputError
from pyscene.export.overwrite import Record

NAME = "cvat.zip"
MAX_CLASSES = 254  # CVAT reads ids as bytes, where 0 is the background and 255 is void
_SIGNATURE = b"Written by pyscene"  # archivers and CVAT do not carry a zip's comment over


@contextmanager
def writer(
    path: Path, classes: Sequence[str], colors: Sequence[Color]
) -> Iterator[Callable[[Path, str, np.ndarray], None]]:
    """Yield a function of an image, its name and its labels."""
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

    def write(image: Path, name: str, labels: np.ndarray) -> None:
        if name.startswith("#") or name != name.strip() or not name.isprintable():
            raise InputError(f"{image}: CVAT's image list cannot hold this name; rename it")
        objects = [i for i in np.unique(labels) if classes[i] != BACKGROUND]
        object_rgb = np.zeros_like(rgb)
        for number, label in enumerate(objects, 1):
            object_rgb[label] = voc_color(number)
        for kind, paint in (("Class", rgb), ("Object", object_rgb)):
            with archive.open(f"Segmentation{kind}/{name}.png", "w") as member:
                Image.fromarray(paint[labels]).save(member, "PNG")
        names.append(name)

    with zipfile.ZipFile(path, "w") as archive:
        yield write
        lines = [f"{name}:{r},{g},{b}::" for name, (r, g, b) in table.items()]
        lists = {
            "labelmap.txt": ["# label:color_rgb:parts:actions", *lines],
            "ImageSets/Segmentation/default.txt": names,
        }
        for member, rows in lists.items():  # without a date, so that every run gives one file
            archive.writestr(zipfile.ZipInfo(member), "".join(f"{row}\n" for row in rows))
        archive.comment = _SIGNATURE + b" " * (1 + CHECKSUM_LENGTH)  # a zip ends in its comment
    os.truncate(path, path.stat().st_size - CHECKSUM_LENGTH)
    append_checksum(path)


def inspect(path: Path) -> Record | None:
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        return {} if archive.comment == _SIGNATURE or file_has_checksum(path) else None
