"""labelme: a JSON file an image, whose shapes are drawn in order as labelme itself draws them."""

import base64
import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from pyscene.data import shapes
from pyscene.data.dataset import Dataset, Entry
from pyscene.data.images import decode_picture, read_bands
from pyscene.data.limits import MAX_TABLE_BYTES, check_class_count
from pyscene.data.names import BACKGROUND, match_classes, means_unlabelled, tidy
from pyscene.data.pairing import Finder, name_within
from pyscene.data.source import Source
from pyscene.data.splits import split_of
from pyscene.data.tree import PICTURE_SUFFIXES, File, safe_path
from pyscene.errors import InputError

LINE_WIDTH, POINT_RADIUS = 10, 5
# The fewest and the most points of each type of shape.
POINTS = {
    "polygon": (1, math.inf),
    "oriented_rectangle": (4, 4),
    "rectangle": (2, 4),
    "circle": (2, 2),
    "line": (2, 2),
    "linestrip": (1, math.inf),
    "point": (1, 1),
    "points": (1, math.inf),
    "mask": (2, 2),
}


class Shape(NamedTuple):
    label: str
    kind: str
    points: np.ndarray
    mask: str | None


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and not document.keys().isdisjoint({"shapes", "imagepath"})


def read(source: Source) -> Dataset | None:
    photos = source.photos
    finder, uses, problems = Finder(photos), Counter[str](), []
    frames: dict[File, File | Callable[[], np.ndarray]] = {}  # each annotation's image
    seen: set[File | None] = set()
    for file in source.ending_in(".json"):
        try:
            if not is_labelme(document := file.read_json()):
                continue
            with file.expecting("labelme"):
                seen.add(image := _find_image(document, file, finder))
                drawn = _shapes(document, file)
        except InputError as error:
            problems.append(str(error))
            continue
        if not drawn:
            source.skip_empty(file)
        elif not image and not document.get("imagedata"):
            source.notes.append(f"{file}: has no image ({document.get('imagepath')})")
        else:
            embedded = partial(_embedded_image, file, image)
            frames[file] = image if image and not document.get("imagedata") else embedded
            uses.update(shape.label for shape in drawn)
    if not seen:
        return None
    source.refuse_values("labelme")
    owners: dict[File, File] = {}
    source.problems += problems + [
        f"{image}: has two annotations, {owners[image]} and {file}"
        for file, image in frames.items()
        if isinstance(image, File) and owners.setdefault(image, file) != file
    ]
    source.leave_out([photo for photo in photos if photo not in seen], "annotation")

    names, numbers = _classes(source, uses)
    entries = []
    for file, picture in frames.items():
        name, draw = name_within(file, ["annotations", "ann"]), partial(_labels, file, numbers)
        entries.append(Entry(name, picture, draw, file, split_of(file.folders)))
    colors = [row.color for row in source.classes.rows] if source.classes else []
    return shapes.shape_dataset(source, "labelme", names, uses, entries, colors)


def _classes(source: Source, uses: Counter[str]) -> tuple[list[str], dict[str, int]]:
    """The class names, listed ones first, and the number of each label."""
    check_class_count(len(uses), "the labelme files")
    listings = source.find("labels.txt")[:1]
    lines = [tidy(line) for file in listings for line in file.read_lines(MAX_TABLE_BYTES) if line]
    names = source.classes.names if source.classes else list(dict.fromkeys(lines))
    spellings: dict[str, str] = {}  # the commonest for each label that is not listed
    labels = sorted(uses, key=lambda label: (-uses[label], label.swapcase()))
    for label in labels:
        if match_classes([label], names) == [-1]:
            if source.classes and not means_unlabelled(label):
                source.problems.append(f"{source.classes.origin} lacks the label {label!r}")
            spellings.setdefault(label.casefold(), label)
    names += sorted(spellings.values(), key=lambda name: (name != BACKGROUND, name.casefold()))
    numbers = {label: match_classes([label], names)[0] for label in labels}
    source.notes += [
        f"the label {label!r} is read as {names[number]!r}"
        for label, number in numbers.items()
        if label != names[number]
    ]
    return names, numbers


def _find_image(document: dict[str, Any], file: File, finder: Finder) -> File | None:
    """The stated image, unless the pair was renamed and a picture has the annotation's name."""
    stated = document.get("imagepath") or ""
    if safe_path(stated).stem.lower() != file.path.stem.lower():
        for suffix in sorted(PICTURE_SUFFIXES):
            if image := finder.find(str(file.path.with_suffix(suffix)), file):
                return image
    beside = file.location.parent / PureWindowsPath(stated.strip()).as_posix()
    found = finder.find(str(file.path.parent / safe_path(stated)), file) if stated else None
    if not file.member and beside.suffix.lower() in PICTURE_SUFFIXES and beside.is_file():
        return found if found and found.location.samefile(beside) else File.at(beside)
    return found


def _shapes(document: dict[str, Any], file: File) -> list[Shape]:
    shapes.check_count(len(document["shapes"]), file)
    found = []
    for shape in document["shapes"]:
        label, kind = tidy(shape["label"] or ""), (shape.get("shape_type") or "polygon")
        kind, points = kind.strip().lower(), shapes.as_points(shape["points"], file)
        if kind not in POINTS:
            raise InputError(f"{file}: the shape type {kind!r} is none of {', '.join(POINTS)}")
        if not label:
            raise InputError(f"{file}: a {kind} has no label")
        if not POINTS[kind][0] <= len(points) <= POINTS[kind][1]:
            raise InputError(f"{file}: a {kind} of {label!r} cannot have {len(points)} points")
        if kind != "polygon" or len(points) >= 3:  # fewer enclose nothing
            found.append(Shape(label, kind, points, shape["mask"] if kind == "mask" else None))
    return found


def _labels(file: File, numbers: dict[str, int], size: tuple[int, int]) -> np.ndarray:
    document = file.read_json()
    with file.expecting("labelme"):
        stated = document.get("imageheight"), document.get("imagewidth")
        labels = Image.fromarray(shapes.canvas(stated, size, file).astype(np.int32))
        draw = ImageDraw.Draw(labels)
        for shape in _shapes(document, file):
            _draw(draw, shape, numbers[shape.label], file)
    return np.asarray(labels)


def _draw(draw: ImageDraw.ImageDraw, shape: Shape, number: int, file: File) -> None:
    points = shape.points
    match shape.kind:
        case "polygon" | "oriented_rectangle":
            draw.polygon(points.ravel().tolist(), fill=number)
        case "rectangle":
            draw.rectangle([*points.min(0), *points.max(0)], fill=number)
        case "line" | "linestrip":
            draw.line(list(map(tuple, points)), fill=number, width=LINE_WIDTH, joint="curve")
        case "circle":
            radius = math.dist(*points)
            draw.ellipse([*(points[0] - radius), *(points[0] + radius)], fill=number)
        case "point" | "points":
            for point in points:
                draw.ellipse([*(point - POINT_RADIUS), *(point + POINT_RADIUS)], fill=number)
        case "mask":
            patch = _decode(shape.mask, f"{file}, a mask of {shape.label!r}").convert("L")
            origin = points.min(0).round().astype(int).tolist()
            draw.bitmap(origin, Image.fromarray(np.asarray(patch) > 0), fill=number)


def _embedded_image(file: File, image: File | None) -> np.ndarray:
    """labelme may embed a recompressed or 8-bit copy, so a file of the same picture goes first."""
    with file.expecting("labelme"):
        copy = read_bands(_decode(file.read_json()["imagedata"], f"{file}, its embedded image"))
    with suppress(InputError), np.errstate(invalid="ignore"):
        if image and (pixels := read_bands(image)).shape[:2] == copy.shape[:2]:
            greys = (Image.fromarray(p[..., :3].mean(2, dtype="f4")) for p in (pixels, copy))
            if np.corrcoef([np.array(g.resize((64, 64))).ravel() for g in greys])[0, 1] > 0.99:
                return pixels
    return copy


def _decode(text: Any, name: str) -> Image.Image:
    return decode_picture(base64.b64decode(text), name)
