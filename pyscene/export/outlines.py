"""The outlines of regions, along the edges of their pixels."""

import numpy as np

from pyscene.export.regions import Regions

_STEPS = np.array([(0, -1), (1, 0), (0, 1), (-1, 0)])  # up, right, down and left, as (x, y)


def border_pixels(regions: Regions) -> list[list[tuple[np.ndarray, np.ndarray]]]:
    """Each region's rings, the outer one first, by border following.

    A ring is the pixel inside each of its edges and the step out across it, both as N×2 (x, y).
    """
    padded = np.pad(regions.ids, 1)
    ids, width = padded.ravel(), padded.shape[1]
    offsets = _STEPS @ (1, width)
    keys = []  # an edge is its pixel and its side
    for side, offset in ((2, width), (1, 1)):
        first = np.flatnonzero(ids[:-offset] != ids[offset:])
        keys += [4 * first + side, 4 * (first + offset) + (side + 2) % 4]
    edges = np.concatenate(keys)
    edges = np.sort(edges[ids[edges // 4] > 0])
    pixels, sides = np.divmod(edges, 4)
    ahead = pixels + offsets[(sides + 1) % 4]
    across, owners = ahead + offsets[sides], ids[pixels]
    following = np.select(
        [ids[across] == owners, ids[ahead] == owners],
        [4 * across + (sides - 1) % 4, 4 * ahead + sides],
        4 * pixels + (sides + 1) % 4,
    )
    after = np.searchsorted(edges, following).tolist()
    points = np.column_stack([pixels % width, pixels // width]) - 1
    rings: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in regions.labels]
    for start in np.flatnonzero(sides == 0).tolist():  # every ring has an upper edge
        ring, edge = [], start
        while (step := after[edge]) >= 0:
            ring.append(edge)
            after[edge], edge = -1, step
        if ring:
            rings[int(owners[start]) - 1].append((points[ring], _STEPS[sides[ring]]))
    return rings


def simplified(ring: np.ndarray, tolerance: float) -> np.ndarray:
    """By Douglas and Peucker. scikit-image's takes longer than labelling a large photo."""
    points = np.append(ring, ring[:1], 0) @ [1, 1j]
    kept, ends = [0], [len(ring)]
    while ends:
        offsets = points[kept[-1] : ends[-1] + 1] - points[kept[-1]]
        chord = offsets[-1]
        distances = abs(offsets - chord * (offsets / (chord or 1)).real.clip(0, 1))
        if distances[farthest := int(distances.argmax())] > tolerance:
            ends.append(kept[-1] + farthest)
        else:
            kept.append(ends.pop())
    return ring[kept[:-1]]


def corners_of(points: np.ndarray) -> np.ndarray:
    """An open ring of whole numbers, without the points that repeat or lie on a straight side."""
    steps = points - np.concatenate([points[-1:], points[:-1]])
    points, steps = points[moves := steps.any(1)], steps[moves]
    steps //= np.gcd(*steps.T)[:, None]
    return points[(steps != np.concatenate([steps[1:], steps[:1]])).any(1)]
