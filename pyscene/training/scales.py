"""The scale that the sizes of the annotated objects call for, and the settings for tiles."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np

from pyscene.data import Dataset
from pyscene.model.config import ALL_EXEMPLARS, Settings
from pyscene.model.resize import cell_step

MAX_IMAGES, MAX_PIXELS = 64, 150_000_000  # that are measured
MIN_OBJECTS = 3
"""Fewer say too little about a class."""
SPECK, CLICK = 4, 12
"""In pixels: a smaller object is a slip of the brush, and a shorter stroke a mere pointer."""
CELLS_ACROSS = 2
"""What a fixed scale gives the small objects."""
THIN = 9
"""A decoder finds a line as easily as an object that is this many times as wide."""
WORTH_TILES = 1.5
"""How many times finer a fixed scale must be, since tiles cost time and context."""
MAX_SCALE = 4
TILED_MEMORY, MIN_CELLS, MAX_CELLS = 32_000, 16, 2048
"""The cells that a fixed-scale model remembers: in all, and of one image."""


def scale_for_objects(data: Dataset, short_side: int, cell: int) -> float:
    """0 if whole scenes show the objects. Else the fixed scale that does.

    The smallest class decides, but one in ten may be lost: a dataset with many always has a tiny
    one. Images are enlarged only if a third of the classes need it.
    """
    found, zooms, pixels = defaultdict(list), [], 0
    for index in np.random.default_rng(0).permutation(len(data))[:MAX_IMAGES]:
        labels = data[index].labels
        zooms.append(short_side / min(labels.shape))
        for label, size in object_sizes(labels):
            found[label].append((size, size * zooms[-1]))
        if (pixels := pixels + labels.size) > MAX_PIXELS:
            break

    # For each class, the size of a typical pixel's object: in a whole scene, then in its image.
    typical = sorted(
        [_typical(sizes) for sizes in np.array(objects).T[::-1]]
        for objects in found.values()
        if len(objects) >= MIN_OBJECTS
    )
    if not typical:
        return 0.0
    in_scene, size = typical[(len(found) - 1) // 10 % len(typical)]
    most = MAX_SCALE if sum(seen < cell for seen, _ in typical) * 3 >= len(found) else 1
    scale = min(CELLS_ACROSS * cell / size, most)
    return scale if in_scene < cell and scale >= WORTH_TILES * np.median(zooms) else 0.0


def for_tiles(settings: Settings, cell: int, images: int, given: Collection[str]) -> Settings:
    """A fixed-scale model's settings, at the nearest scale at which a cell spans whole pixels.

    A label should not depend on where the tiles fall. So position counts for nothing, and the
    memory is small enough for all of it to vote. Label propagation would blur small objects.
    """
    if not settings.scale:
        return settings
    cells = min(max(TILED_MEMORY // images, MIN_CELLS), MAX_CELLS)
    usual: dict[str, Any] = {
        "cells": cells,
        "added_cells": MAX_CELLS,
        "exemplars": ALL_EXEMPLARS,
        "levels": 1,
    }
    usual |= {"spread": 0, "smoothing": 0.25} if settings.spread else {}
    changes = {name: value for name, value in usual.items() if name not in given}
    return dataclasses.replace(
        settings, scale=cell / cell_step(settings.scale, cell), gamma=0, **changes
    )


def object_sizes(labels: np.ndarray) -> list[tuple[int, float]]:
    """The class of each connected region, and its size: the root of its area, if it is not thin.

    A region with nothing labelled around it may be a stroke on something larger. Its length is
    then all that we know of that thing.
    """
    from scipy.ndimage import find_objects
    from skimage.measure import label

    regions, sizes = label(labels, background=-1), []
    for number, box in enumerate(find_objects(regions), 1):
        length = max(side.stop - side.start for side in box)
        if length < SPECK:
            continue
        around = tuple(
            slice(max(side.start - length // 2, 0), side.stop + length // 2) for side in box
        )
        own, near = regions[around] == number, labels[around]
        area = np.count_nonzero(own)
        outlined = 2 * np.count_nonzero(near < 0) <= near.size - area
        if outlined or length >= CLICK:
            perimeter = sum(np.count_nonzero(np.diff(own, axis=axis)) for axis in (0, 1))
            size = min(area**0.5, THIN * 2 * area / max(perimeter, 1)) if outlined else length
            sizes.append((int(near.flat[own.argmax()]), size))
    return sizes


def _typical(sizes: np.ndarray) -> float:
    """The median, weighted by area."""
    ordered = np.sort(sizes)
    areas = np.cumsum(ordered**2)
    return float(ordered[np.searchsorted(areas, areas[-1] / 2)])
