"""Polygons from a GIS beside the rasters that they lie on, in any coordinate reference system."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from pyscene.data import shapes, vectors
from pyscene.data.dataset import Dataset, Entry
from pyscene.data.images import is_tiff_file
from pyscene.data.limits import check_class_count
from pyscene.data.names import FOREGROUND, IGNORE, means_unlabelled, tidy
from pyscene.data.pairing import match, name_within
from pyscene.data.rasters import open_raster
from pyscene.data.sorting import looks_like_a_mask
from pyscene.data.source import Source
from pyscene.data.splits import IMAGE_FOLDERS, MASK_FOLDERS, split_of
from pyscene.data.tables import parse_value
from pyscene.data.tree import File, pictures
from pyscene.data.vectors import Layer
from pyscene.errors import InputError

LAYOUT = "GIS polygons"
_CLASS_TITLE = re.compile(r"(class(ification)?|label|category)_?(name|id|code|value)?s?", re.I)
_OWN_TITLE = re.compile(
    r"(object|f|g|ogc_f)?id|objecttype|area|confidence", re.I
)  # never a class unasked


def read(source: Source) -> Dataset | None:
    files = source.ending_in(*vectors.SUFFIXES)
    layers = [layer for file in files for layer in vectors.read_layers(file, source.files)]
    if not layers:
        return None
    source.refuse_values("polygons")
    labels = [_feature_names(source, layer, len(layers) > 1) for layer in layers]
    names = sorted({name for found in labels for name in found}, key=_natural)
    check_class_count(len(names), "the polygons")
    if source.classes:
        source.check_title(source.classes, names)
    # Polygons of several classes are samples. Those of one class, such as roofs, need the rest.
    classes = [name for name in names if not means_unlabelled(name)]
    if len(classes) > 1 and not source.undrawn:
        source.undrawn = "unlabelled"
    numbers = {name: number for number, name in enumerate(names)}
    drawn = [
        _Polygons(layer, [numbers[name] for name in found])
        for layer, found in zip(layers, labels, strict=True)
    ]

    photos = source.images or [f for f in pictures(source.files) if not looks_like_a_mask(f)]
    photo_names = [(name_within(photo, IMAGE_FOLDERS), photo) for photo in photos]
    layer_names = [(name_within(layer.file, MASK_FOLDERS), layer.file) for layer in layers]
    # A file that is named after an image belongs to it alone, though tiles and dates overlap.
    owners = [{photo for _, photo in fits} for fits in match(photo_names, layer_names)]
    entries, placed, bare = [], set[File](), []
    for name, photo in photo_names:
        pairs = zip(drawn, owners, strict=True)
        candidates = [(group, bool(own)) for group, own in pairs if photo in own or not own]
        try:
            parts = _place(photo, candidates)
        except InputError as error:
            source.problems.append(str(error))
            continue
        if not parts:
            bare.append(photo)
            continue
        own = [
            split_of(photo.folders) or split_of(p[0].layer.file.folders, p[0].layer.name)
            for p in parts
        ]
        # Samples for training and for validation often lie on one scene.
        groups = [frozenset[str]().union(*own)] if source.background else list(dict.fromkeys(own))
        for splits in groups:
            chosen = [
                p for p, its in zip(parts, own, strict=True) if its == splits or not groups[1:]
            ]
            label = "/".join([*splits, name]) if groups[1:] else name
            file = chosen[0][0].layer.file
            entries.append(Entry(label, photo, partial(_labels, chosen), file, splits))
        placed.update(group.layer.file for group, *_ in parts)
    source.leave_out(bare, "polygon on it")
    for layer in layers:
        if layer.file not in placed:
            source.notes.append(f"{layer.file}: lies on no image; is its CRS, {layer.crs}, right?")
        if layer.skipped:
            source.notes.append(f"{layer.file}: {layer.skipped:,} points or lines are skipped")

    return shapes.shape_dataset(source, LAYOUT, names, names, entries, numbered=not source.classes)


def is_area_of_interest(file: File, files: list[File]) -> bool:
    """A single polygon beside masks is the outline of the survey, and no second set of labels."""
    layers = vectors.read_layers(file, files) if file.name.endswith(vectors.SUFFIXES) else []
    return sum(len(layer.polygons) for layer in layers) == 1


def _natural(name: str) -> tuple[int, str]:
    return int(name) if name.isdecimal() else -1, name


def _feature_names(source: Source, layer: Layer, is_one_of_several: bool) -> list[str]:
    """The class of each of a layer's polygons."""
    fields = {t: v for t, v in layer.fields.items() if any(x not in (None, "") for x in v)}
    title = source.attribute and next(
        (title for title in fields if title.lower() == source.attribute.lower()), None
    )
    if source.instances or (source.attribute == "layer" and not title):
        return [FOREGROUND if source.instances else tidy(layer.name)] * len(layer.polygons)
    if not source.attribute:
        title = _class_attribute(fields)
        if {t.lower() for t in fields} <= {
            "fid",
            "objectid",
            "objecttype",
        } and not is_one_of_several:
            return [FOREGROUND] * len(layer.polygons)
    if not title:
        raise InputError(
            f"{layer.file}: which attribute holds the class? It has {', '.join(fields) or 'none'}. "
            "Name it with --attribute, pass `--attribute layer` if each file or layer is a class, "
            "or --instances if all polygons are of one"
        )
    rows = source.classes.by_id if source.classes else {}

    def name(value: Any) -> str:
        if value is None or not tidy(value):
            return IGNORE
        if not isinstance(number := parse_value(value), int):
            return tidy(value)
        if source.classes and number not in rows:
            raise InputError(f"{layer.file}: has class {number}, which --classes does not name")
        return rows[number].name if rows else str(number)

    names = [name(value) for value in fields[title]]
    return [names[index] for index, _ in layer.polygons]


def _class_attribute(fields: dict[str, list[Any]]) -> str | None:
    """The only attribute that can be the class: by its title, or else as the only text."""
    texts = [t for t, values in fields.items() if any(isinstance(v, str) for v in values)]
    texts = [title for title in texts if not _OWN_TITLE.fullmatch(title)]
    titled = [title for title in fields if _CLASS_TITLE.fullmatch(title)]
    found = [title for title in titled if title in texts] or titled or texts
    if len(found) != 1:
        return None
    values = list(map(str, fields[found[0]]))
    names_each = len(set(values)) == len(values) > 10  # such as parcels, or addresses
    has_rival = any(  # codes that tell apart what the text, which may be a date, does not
        all(isinstance(code, int | None) for code in codes)
        and len(set(zip(values, codes, strict=True))) > len(set(values))
        and (len(set(codes)) < len(codes) or len(set(values)) == 1 and not _OWN_TITLE.fullmatch(t))
        for t, codes in fields.items()
    )
    return found[0] if titled or not (names_each or has_rival) else None


class _Polygons:
    """A layer's polygons with their classes and boxes, so that a tile transforms only its own."""

    def __init__(self, layer: Layer, numbers: list[int]) -> None:
        self.layer, self.numbers = layer, numbers
        self.boxes = np.array([[*r[0].min(0), *r[0].max(0)] for _, r in layer.polygons])
        is_degrees = (np.abs(self.boxes) <= (180, 90, 180, 90)).all()
        is_standard = layer.file.name.endswith(".geojson") and is_degrees
        self.crs = layer.crs or ("EPSG:4326" if is_standard else None)  # else the raster's

    def within(self, left: float, bottom: float, right: float, top: float) -> np.ndarray:
        west, south, east, north = self.boxes.T
        across = (east > left) & (west < right) if left < right else (east > left) | (west < right)
        return np.flatnonzero(across & (north > bottom) & (south < top))


Part = tuple[_Polygons, np.ndarray, dict[str, Any]]  # the polygons' indices, and a georeference


def _place(photo: File, candidates: list[tuple[_Polygons, bool]]) -> list[Part]:
    """The polygons that reach an image. Only its own file can give them in pixels."""
    from rasterio.warp import transform_bounds

    place: dict[str, Any] = {}
    if is_tiff_file(photo):
        with open_raster(photo, str(photo), 0) as raster:
            place, (height, width) = raster.georeference, raster.shape
    if not place:
        own = [group for group, is_own in candidates if is_own]
        if stated := next((group.layer for group in own if group.layer.crs), None):
            raise InputError(f"{photo}: is no GeoTIFF, so {stated.file} cannot be placed on it")
        return [(group, np.arange(len(group.boxes)), {}) for group in own]
    if "transform" not in place:
        raise InputError(f"{photo}: is placed only by control points; warp it, as with gdalwarp")
    corners = np.array([place["transform"] * (x, y) for x in (0, width) for y in (0, height)])
    parts = []
    bounds: dict[Any, Any] = {None: (*corners.min(0), *corners.max(0))}  # by CRS
    for group, _ in candidates:
        crs = place.get("crs") and group.crs
        if crs not in bounds:
            with _transforming(group.layer.file):
                bounds[crs] = transform_bounds(place["crs"], crs, *bounds[None])
        if (indices := group.within(*bounds[crs])).size:
            parts.append((group, indices, place))
    return parts


def _labels(parts: list[Part], size: tuple[int, int]) -> np.ndarray:
    from rasterio.warp import transform

    polygons = []
    for group, indices, place in parts:
        shapes.check_count(len(indices), group.layer.file)
        chosen = [group.layer.polygons[index][1] for index in indices]
        rings = [ring for polygon in chosen for ring in polygon]
        x, y = np.concatenate(rings).T
        if place.get("crs") and group.crs:
            with _transforming(group.layer.file):
                x, y = np.array(transform(group.crs, place["crs"], x, y))
        points = np.column_stack(~place["transform"] * (x, y) if place else (x, y))
        moved = iter(np.split(points, np.cumsum([len(ring) for ring in rings])))
        polygons += [
            (group.numbers[index], [next(moved) for _ in polygon])
            for index, polygon in zip(indices, chosen, strict=True)
        ]
    return shapes.fill_polygons(polygons, size)


@contextmanager
def _transforming(file: File) -> Iterator[None]:
    from rasterio import Env

    try:
        with Env():  # which keeps PROJ's messages off the terminal
            yield
    except Exception as error:  # rasterio's errors from GDAL have no public base
        raise InputError(f"{file}: cannot be moved to its image's CRS ({error})") from error
