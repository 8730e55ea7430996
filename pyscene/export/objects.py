"""`objects.csv`, with a row for each connected region."""

from typing import Any

import numpy as np

from pyscene.export.coordinates import Coordinates

NAME = "objects.csv"
FIGURES = [
    *("class", "area", "centre_x", "centre_y", "left", "top", "right", "bottom", "confidence"),
    *("physical_area", "unit", "map_x", "map_y"),
]


def rows(objects: list[dict[str, Any]], coordinates: Coordinates) -> list[list[Any]]:
    """The `FIGURES` of each of `measure_objects`' records."""
    if not objects:
        return []
    centres = np.array([one["centre"] for one in objects])
    sizes = places = [[None, None]] * len(objects)
    if found := coordinates.pixel_areas(centres):
        areas = found[0] * [one["area"] for one in objects]
        sizes = [[float(f"{area:.7g}"), found[1]] for area in areas.tolist()]  # type: ignore[list-item]
    if coordinates.georeference:
        places = coordinates.to_map(centres).round(8).tolist()
    points = centres.round(2).tolist()
    return [
        [one["class"], one["area"], *point, *one["box"], round(one["confidence"], 4), *size, *place]
        for one, point, size, place in zip(objects, points, sizes, places, strict=True)
    ]
