"""Polygons and their attributes, from a shapefile, a GeoPackage or a GeoJSON file.

GDAL picks a driver by a file's content, and some drivers follow links. So it sees only copies
that begin as their formats do, and GeoJSON, whose CRS may be a link, is parsed here.
"""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pyscene.data.tree import File
from pyscene.errors import InputError

SUFFIXES = (".shp", ".gpkg", ".geojson")
_SIGNATURES = {".shp": b"\0\0\x27\x0a", ".gpkg": b"SQLite format 3\0"}
_COMPANIONS = (".shx", ".dbf", ".prj", ".cpg", ".gpkg-wal")


@dataclass
class Layer:
    file: File
    name: str
    crs: str | None  # None if the file states none
    fields: dict[str, list[Any]]  # each attribute's value for each feature, or None
    polygons: list[tuple[int, list[np.ndarray]]]  # a feature's index; N×2 rings, the outer first
    skipped: int  # features without an area


def read_layers(file: File, files: list[File]) -> list[Layer]:
    """The layers of a file that hold polygons. A shapefile's other parts are among `files`."""
    is_json = file.name.endswith(".geojson")
    layers = []
    with file.expecting("GeoJSON" if is_json else "vector data"):
        for name, crs, fields, shapes in _geojson(file) if is_json else _with_gdal(file, files):
            polygons = [(i, rings) for i, shape in enumerate(shapes) for rings in _polygons(shape)]
            skipped = len(shapes) - len({index for index, _ in polygons})
            layers += [Layer(file, name, crs, fields, polygons, skipped)] if polygons else []
    return layers


def _geojson(file: File) -> Iterator[tuple[str, str | None, dict[str, list[Any]], list[Any]]]:
    document = file.read_json(key=str)
    features = document if isinstance(document, list) else document.get("features", [document])
    crs = None
    if isinstance(document, dict) and document.get("crs"):
        name = str(document["crs"]["properties"].get("name"))
        if not (code := re.search(r"(EPSG|ESRI)\W.*?(\d+)$|CRS84$", name, re.I)):
            raise InputError(f"{file}: its CRS has no EPSG code; save it as a GeoPackage")
        crs = f"{code[1]}:{code[2]}" if code[1] else "EPSG:4326"
    records = [feature.get("properties") or {} for feature in features]
    titles = dict.fromkeys(title for record in records for title in record)
    fields = {title: [_plain(record.get(title)) for record in records] for title in titles}
    yield file.path.stem, crs, fields, [feature.get("geometry", feature) for feature in features]


def _plain(value: Any) -> Any:
    """QuPath gives a class as a record of its name, or its several names, and its colour."""
    if not isinstance(value, dict):
        return value
    return value.get("name") or ": ".join(value.get("names", ())) or None


def _with_gdal(
    file: File, files: list[File]
) -> Iterator[tuple[str, str | None, dict[str, list[Any]], list[Any]]]:
    try:
        import pyogrio
        import shapely
    except ImportError as error:
        raise InputError(
            f"{file}: reading it needs `pip install 'pyscene-labeling[geo]'`"
        ) from error

    suffix, stem = file.path.suffix.lower(), file.path.with_suffix("")
    parts = {f.path.suffix.lower(): f for f in files if f.path.with_suffix("") == stem}
    if not (content := file.read_bytes()).startswith(_SIGNATURES[suffix]):
        raise InputError(f"{file}: is not the {suffix} file that its name says")
    if suffix == ".shp" and (missing := sorted({".shx", ".dbf"} - parts.keys())):
        raise InputError(f"{file}: needs its {' and '.join(missing)} file beside it")
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, f"layer{suffix}")).write_bytes(content)
        for ending in parts.keys() & _COMPANIONS:
            Path(folder, f"layer{ending}").write_bytes(parts[ending].read_bytes())
        try:
            for name, kind in pyogrio.list_layers(copy):
                if kind:  # a table without geometry, such as QGIS's styles, has none
                    about, _, shapes, columns = pyogrio.raw.read(copy, layer=name, force_2d=True)
                    values = ([None if v != v else v for v in c.tolist()] for c in columns)  # NaN
                    yield (
                        stem.name if suffix == ".shp" else name,
                        about["crs"],
                        dict(zip(about["fields"], values, strict=True)),
                        [getattr(s, "__geo_interface__", None) for s in shapely.from_wkb(shapes)],
                    )
        except (RuntimeError, shapely.errors.ShapelyError) as error:
            raise InputError(f"{file}: cannot be read ({error})") from error


def _polygons(shape: dict[str, Any] | None) -> Iterator[list[np.ndarray]]:
    kind = shape and shape["type"]
    if shape and kind == "GeometryCollection":
        for part in shape["geometries"]:
            yield from _polygons(part)
    elif shape and kind in ("Polygon", "MultiPolygon"):
        for polygon in [shape["coordinates"]] if kind == "Polygon" else shape["coordinates"]:
            if rings := [np.array(ring, float)[:, :2] for ring in polygon if len(ring) > 2]:
                if not all(np.isfinite(ring).all() and ring.shape[1] == 2 for ring in rings):
                    raise ValueError("a point is not a pair of finite numbers")
                yield rings
