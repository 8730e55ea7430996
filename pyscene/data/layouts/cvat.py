"""CVAT's own XML format, "CVAT for images 1.1", drawn as CVAT draws it for a mask export."""

import math
from collections import Counter
from functools import partial
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from pyscene.data import runs, shapes
from pyscene.data.colors import Color
from pyscene.data.dataset import Dataset, Entry
from pyscene.data.names import tidy
from pyscene.data.pairing import Finder, name_within
from pyscene.data.source import Source
from pyscene.data.splits import IMAGE_FOLDERS, split_of
from pyscene.data.tables import parse_value
from pyscene.data.tree import File
from pyscene.errors import InputError

_AREAS = ("polygon", "mask", "box", "ellipse")


def read(source: Source) -> Dataset | None:
    files = [f for f in source.ending_in(".xml") if b"<annotations>" in f.read_bytes()[:1000]]
    roots = {file: _parse(file) for file in files}
    if not any(root.find(f"*/{kind}") is not None for root in roots.values() for kind in _AREAS):
        return None
    source.refuse_options("CVAT")
    photos = source.photos
    finder, classes, used = Finder(photos), dict[str, Color | None](), set[str]()
    frames: dict[File, tuple[File, Element, frozenset[str]]] = {}
    seen: set[File | None] = set()
    for file, root in roots.items():
        if root.find("track") is not None:
            raise InputError(f'{file}: is "CVAT for video"; export the task as "CVAT for images"')
        for label in root.iterfind("meta//labels/label"):
            color = parse_value(label.findtext("color", ""))
            if label.findtext("type", "any") in ("any", "rectangle", *_AREAS):
                name = tidy(label.findtext("name", ""))
                classes.setdefault(name, color if isinstance(color, tuple) else None)
        subset = root.findtext("meta/*/subset", "")
        for frame in root.iterfind("image"):
            with file.expecting("CVAT XML"):
                name = frame.attrib["name"]
                splits = split_of([frame.get("subset", subset), file.path.stem])
                labels = [tidy(shape.attrib["label"]) for shape in frame if shape.tag in _AREAS]
            shapes.check_count(len(labels), file)
            seen.add(image := finder.find(name, file, splits))
            if not image:
                source.notes.append(f"{file}: {name} has no image")
            elif not labels:
                source.skip_empty(image)
            elif image in frames:
                source.problems.append(
                    f"{image}: is labelled twice, in {frames[image][0]} and {file}; "
                    "export one task at a time, and give them to `fit` one after the other"
                )
            else:
                frames[image] = file, frame, splits or split_of(image.folders)
                classes |= {label: None for label in labels if label not in classes}
                used.update(labels)
        skipped = Counter(shape.tag for shape in root.iterfind("image/*"))
        for kind in sorted(skipped.keys() - {*_AREAS, "tag"}):
            source.notes.append(f"{file}: {skipped[kind]:,} of type {kind} have no area to label")
    if "" in classes:
        raise InputError(f"{files[0]}: has a label without a name")
    source.leave_out([photo for photo in photos if photo not in seen], "annotation")

    draw = partial(_labels, {name: number for number, name in enumerate(classes)})
    entries = [
        Entry(name_within(image, IMAGE_FOLDERS), image, partial(draw, file, frame), file, splits)
        for image, (file, frame, splits) in frames.items()
    ]
    return shapes.shape_dataset(source, "CVAT XML", [*classes], used, entries, [*classes.values()])


def _parse(file: File) -> Element:
    content = file.read_bytes()
    if b"<!ENTITY" in content:
        raise InputError(f"{file}: declares entities, which CVAT never does")
    try:
        return ElementTree.fromstring(content)
    except ElementTree.ParseError as error:
        raise InputError(f"{file}: is not valid XML ({error})") from error


def _labels(
    numbers: dict[str, int], file: File, frame: Element, size: tuple[int, int]
) -> np.ndarray:
    with file.expecting(f"CVAT XML for {frame.get('name')}"):
        stated = frame.get("height"), frame.get("width")
        labels = np.asfortranarray(shapes.canvas(stated, size, file))
        drawn = [shape for shape in frame if shape.tag in _AREAS]
        for shape in sorted(drawn, key=lambda shape: int(shape.get("z_order", 0))):
            number = numbers[tidy(shape.attrib["label"])]
            if shape.tag == "mask":
                _paste(labels, shape, number)
            elif len(points := _outline(shape, file)) > 2:
                runs.paint(labels, runs.of_polygons([points], labels.shape), number)
    return np.ascontiguousarray(labels)


def _outline(shape: Element, file: File) -> np.ndarray:
    given = shape.attrib
    if shape.tag == "polygon":
        return shapes.as_points([point.split(",") for point in given["points"].split(";")], file)
    if shape.tag == "box":
        low, high = (np.array([given["x" + end], given["y" + end]], float) for end in ("tl", "br"))
        centre, radii = (low + high) / 2, (high - low) / 2
        unit = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    else:
        centre, radii = (np.array([given[key + "x"], given[key + "y"]], float) for key in "cr")
        angles = np.linspace(0, math.tau, 256, endpoint=False)
        unit = np.column_stack([np.cos(angles), np.sin(angles)])
    turn = math.radians(float(given.get("rotation", 0)))  # clockwise, about the centre
    rotation = [(math.cos(turn), math.sin(turn)), (-math.sin(turn), math.cos(turn))]
    return shapes.as_points(unit * radii @ rotation + centre, file)


def _paste(labels: np.ndarray, shape: Element, number: int) -> None:
    """A brush mask: the lengths of the runs outside and inside, row by row within its box."""
    left, top, width, height = (int(shape.attrib[k]) for k in ("left", "top", "width", "height"))
    lengths = np.array(shape.attrib["rle"].split(","), np.int64)
    if not lengths.max() <= lengths.sum() == width * height <= 4 * labels.size:
        raise ValueError("a mask's run-length code does not add up to its box")
    inside = (np.arange(len(lengths)) % 2 == 1).repeat(lengths).reshape(height, width)
    window = labels[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    window[inside[max(-top, 0) :, max(-left, 0) :][: len(window), : window.shape[1]]] = number
