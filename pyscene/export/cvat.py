"""`cvat.zip`, to upload to a CVAT task as "Segmentation mask 1.1"."""

import io
import os
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pyscene.checksums import CHECKSUM_LENGTH, append_checksum, file_has_checksum
from pyscene.data.colors import BLACK, Color, class_colors, pack, voc_color
from pyscene.data.names import BACKGROUND
from pyscene.errors import InputError
from pyscene.export.mask import encode_png, with_palette
from pyscene.export.overwrite import Record
from pyscene.export.regions import Regions, find_regions

NAME = "cvat.zip"
LATEST = "cvat-latest.zip"
"""The latest run's images alone, since CVAT refuses a file with images that the task lacks."""
MAX_IDS = 254  # CVAT reads class and object ids as bytes, where 0 is none and 255 is void
_SIGNATURE = b"Written by pyscene"  # archivers and CVAT do not carry a zip's comment over
_OBJECT_COLORS = [voc_color(number) for number in range(256)]
_KINDS = ("SegmentationClass", "SegmentationObject")


@contextmanager
def writer(
    path: Path, classes: Sequence[str], colors: Sequence[Color]
) -> Iterator[Callable[[str, str, str, np.ndarray], None]]:
    """Yield a function of an image's file name, its output name, its source and its labels."""
    table = _label_map(dict(zip(classes, colors, strict=True)))
    places = np.array([*map([*table].index, classes), 0], np.uint8)
    background = classes.index(BACKGROUND) if BACKGROUND in classes else None

    def write(file_name: str, name: str, source: str, labels: np.ndarray) -> None:
        if name.startswith("#") or name != name.strip() or not name.isprintable():
            raise InputError(f"{file_name}: CVAT's image list cannot hold this name; rename it")
        regions = find_regions(labels)
        by_class = _encode(regions.paint(places[regions.labels]), table.values())
        by_object = _encode(regions.paint(_object_ids(regions, background)), _OBJECT_COLORS)
        add(name, source, by_class, by_object)

    with _archive(path, table) as add:
        yield write


def inspect(path: Path) -> Record | None:
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        return {} if archive.comment == _SIGNATURE or file_has_checksum(path) else None


def sources(path: Path) -> dict[str, str]:
    """Each image's output name, with its source."""
    with zipfile.ZipFile(path) as archive:
        return {
            member.filename.partition("/")[2].removesuffix(".png"): member.comment.decode()
            for member in archive.infolist()
            if member.filename.startswith(_KINDS[0])
        }


def merge(old: Path, new: Path, target: Path, names: Collection[str]) -> None:
    """Write the named images of `old`, and then all of `new`. Classes are matched by name."""
    with zipfile.ZipFile(old) as earlier, zipfile.ZipFile(new) as latest:
        former, current = _read_label_map(earlier), _read_label_map(latest)
        table = _label_map(current | former | current)
        is_same = [*former.items()] == [*table.items()][: len(former)]
        with _archive(target, table) as add:
            for name, source in sources(old).items():
                if name in names:
                    classes, objects = (earlier.read(f"{kind}/{name}.png") for kind in _KINDS)
                    add(
                        name,
                        source,
                        classes if is_same else _repaint(classes, former, table),
                        objects,
                    )
            for name, source in sources(new).items():
                add(name, source, *(latest.read(f"{kind}/{name}.png") for kind in _KINDS))


def _object_ids(regions: Regions, background: int | None) -> np.ndarray:
    """An id for each connected region, since CVAT exports all shapes of one id with one label.

    Its polygons have no holes, and it draws higher ids on top. So a region comes after the one
    around it, and enclosed background is an object too. Past the limit, the smallest regions share
    an id for each class.
    """
    order = regions.outermost_first()
    is_enclosed = (regions.boxes != (0, 0, *regions.shape[::-1])).all(1)
    order = order[((regions.labels != background) | is_enclosed)[order]]
    numbers = np.zeros(len(regions.boxes), np.uint8)
    if (single := len(order)) > MAX_IDS:
        present = np.unique(regions.labels[order])
        single = max(MAX_IDS - len(present), 0)
        rest = order[single:]
        numbers[rest] = single + 1 + np.unique(regions.labels[rest], return_inverse=True)[1]
    numbers[order[:single]] = np.arange(1, single + 1)
    return numbers


def _label_map(colors: dict[str, Color]) -> dict[str, Color]:
    """CVAT wants a black background first, and knows every other class by a colour of its own."""
    if len(colors.keys() - {BACKGROUND}) > MAX_IDS:
        raise InputError(f"CVAT's masks hold {MAX_IDS} classes at most; use --format coco")
    for name in colors:
        if ":" in name or name.startswith("#") or not name.isprintable():
            raise InputError(f"CVAT's label map cannot hold the class {name!r}; use --format coco")
    given = {BACKGROUND: BLACK} | colors | {BACKGROUND: BLACK}
    return dict(zip(given, class_colors(list(given), list(given.values())), strict=True))


def _read_label_map(archive: zipfile.ZipFile) -> dict[str, Any]:
    rows = [line.split(":") for line in archive.read("labelmap.txt").decode().splitlines()[1:]]
    return {name: tuple(map(int, color.split(","))) for name, color, *_ in rows}


@contextmanager
def _archive(path: Path, table: dict[str, Color]) -> Iterator[Callable[..., None]]:
    """Yield a function of an image's name, its source and its two PNG files."""
    names: list[str] = []

    def add(name: str, source: str, *masks: bytes) -> None:
        for kind, mask in zip(_KINDS, masks, strict=True):
            member = zipfile.ZipInfo(f"{kind}/{name}.png")  # undated, so that runs give one file
            member.comment = source.encode()
            archive.writestr(member, mask)
        names.append(name)

    with zipfile.ZipFile(path, "w") as archive:
        yield add
        lines = [f"{name}:{r},{g},{b}::" for name, (r, g, b) in table.items()]
        lists = {
            "labelmap.txt": ["# label:color_rgb:parts:actions", *lines],
            "ImageSets/Segmentation/default.txt": names,
        }
        for member, rows in lists.items():
            archive.writestr(zipfile.ZipInfo(member), "".join(f"{row}\n" for row in rows))
        archive.comment = _SIGNATURE + b" " * (1 + CHECKSUM_LENGTH)  # a zip ends in its comment
    os.truncate(path, path.stat().st_size - CHECKSUM_LENGTH)
    append_checksum(path)


def _encode(ids: np.ndarray, colors: Iterable[Color]) -> bytes:
    """A palette PNG as in PASCAL VOC. Readers go by its colours or by its ids, so both count."""
    return encode_png(with_palette(ids, [*colors]))


def _repaint(mask: bytes, former: dict[str, Color], table: dict[str, Color]) -> bytes:
    pixels = np.asarray(Image.open(io.BytesIO(mask)).convert("RGB"))
    packed = pixels @ np.array([1 << 16, 1 << 8, 1], np.int32)
    ids = np.zeros(pixels.shape[:2], "u1")
    for name, color in former.items():
        ids[packed == pack(color)] = [*table].index(name)
    return _encode(ids, table.values())
