"""The outlines of regions, along the edges of their pixels."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from pyscene.export.regions import Regions


def trace(regions: Regions, connectivity: Literal[4, 8]) -> list[list[list[np.ndarray]]]:
    """Each region's polygons. A polygon is its outer ring, then its holes, as closed N×2 (x, y).

    With a connectivity of 8 a region is one polygon, whose rings may touch themselves.
    """
    from rasterio.features import shapes

    polygons: list[list[list[np.ndarray]]] = [[] for _ in regions.labels]
    for shape, number in shapes(regions.ids, connectivity=connectivity):
        if number:
            rings = [np.array(ring).astype(int) for ring in shape["coordinates"]]
            polygons[int(number) - 1].append(rings)
    return polygons


def subdivide(ring: np.ndarray, length: int) -> np.ndarray:
    """The closed ring with more vertices, so that no side is longer than `length` pixels."""
    sides = np.diff(ring, axis=0)
    pieces = -(-np.abs(sides).sum(1) // length)
    steps = np.arange(pieces.sum()) - np.repeat(pieces.cumsum() - pieces, pieces)
    starts, directions = (np.repeat(part, pieces, 0) for part in (ring[:-1], np.sign(sides)))
    return np.concatenate([starts + directions * (length * steps[:, None]), ring[:1]])


def border_pixels(regions: Regions) -> Iterator[list[tuple[np.ndarray, np.ndarray]]]:
    """For each ring of each region: the pixel inside each edge and the step out, as N×2 (x, y)."""
    height, width = regions.ids.shape
    for number, (rings,) in enumerate(trace(regions, 8), 1):
        borders = []
        for corners in (subdivide(ring, 1) for ring in rings):
            outward = np.diff(corners, axis=0)[:, ::-1] * (1, -1)
            inside = (corners[:-1] + corners[1:] - outward) // 2
            x, y = inside.T
            is_own = (x >= 0) & (y >= 0) & (x < width) & (y < height)
            is_own &= regions.ids[y % height, x % width] == number
            inside[~is_own] += outward[~is_own]
            outward[~is_own] *= -1
            borders.append((inside, outward))
        yield borders


def corners_of(points: np.ndarray) -> np.ndarray:
    """An open ring of whole numbers, without the points that repeat or lie on a straight side."""
    points = points[(points != np.roll(points, 1, 0)).any(1)]
    steps = points - np.roll(points, 1, 0)
    steps //= np.gcd(*steps.T)[:, None]
    return points[(steps != np.roll(steps, -1, 0)).any(1)]
