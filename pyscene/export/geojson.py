"""A GeoJSON file for each image, with a feature for each connected region."""

from pathlib import Path
from typing import Any

import numpy as np

from pyscene.export import checked_json
from pyscene.export.coordinates import Coordinates
from pyscene.export.outlines import border_pixels
from pyscene.export.overwrite import Record
from pyscene.export.regions import Regions, find_regions

_LONGEST_SIDE = 64  # pixels; a straight side on a map is a curve in longitude and latitude


def save(
    path: Path,
    labels: np.ndarray,
    regions: Regions,
    objects: list[dict[str, Any]],
    coordinates: Coordinates,
    record: Record,
) -> None:
    """`objects` are the regions' measurements. Parts that meet at a corner form a MultiPolygon."""
    polygons: list[list[list[np.ndarray]]] = [[] for _ in objects]
    parts = find_regions(labels, corners=False)
    owners = np.zeros(len(parts.labels) + 1, int)
    owners[parts.owners] = regions.owners
    for owner, borders in zip(owners[1:], border_pixels(parts), strict=True):
        polygons[owner - 1].append([_along_edges(*border) for border in borders])
    rings = [ring for region in polygons for polygon in region for ring in polygon]
    if coordinates.georeference and rings:
        rings = [_subdivided(ring) for ring in rings]
        points = coordinates.to_lon_lat(np.concatenate(rings)).round(10)
        rings = np.split(points, np.cumsum([len(ring) for ring in rings[:-1]], dtype=int))
    placed, features = iter(rings), []
    for region, figures in zip(polygons, objects, strict=True):
        shape = [[_wound(next(placed), ring is part[0]) for ring in part] for part in region]
        geometry: dict[str, Any] = {"type": "MultiPolygon", "coordinates": shape}
        if len(shape) == 1:
            geometry = {"type": "Polygon", "coordinates": shape[0]}
        properties = {name: figures[name] for name in ("class", "area")}
        properties["confidence"] = round(figures["confidence"], 4)
        features.append({"type": "Feature", "properties": properties, "geometry": geometry})
    checked_json.save(path, {"type": "FeatureCollection", "features": features}, record)


def _along_edges(pixels: np.ndarray, outward: np.ndarray) -> np.ndarray:
    """A closed ring through the corners at which a border turns."""
    turns = np.flatnonzero((outward != outward[np.arange(-1, len(outward) - 1)]).any(1))
    turns = np.append(turns, turns[0])
    return pixels[turns] + (outward[turns] @ [[1, -1], [1, 1]] > 0)


def _subdivided(ring: np.ndarray) -> np.ndarray:
    sides = np.diff(ring, axis=0)
    pieces = -(-np.abs(sides).sum(1) // _LONGEST_SIDE)
    steps = np.arange(pieces.sum()) - np.repeat(pieces.cumsum() - pieces, pieces)
    starts, directions = (np.repeat(part, pieces, 0) for part in (ring[:-1], np.sign(sides)))
    return np.concatenate([starts + directions * (_LONGEST_SIDE * steps[:, None]), ring[:1]])


def _wound(ring: np.ndarray, is_outer: bool) -> list[list[float]]:
    """RFC 7946 has outer rings run anticlockwise, and holes clockwise."""
    x, y = (ring - ring[0]).T
    return ring[:: 1 if (x[:-1] @ y[1:] > x[1:] @ y[:-1]) == is_outer else -1].tolist()
