"""What the layouts with drawn shapes share: the background, and limits on a shape."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyscene.data.colors import Color
from pyscene.data.dataset import Dataset, Entry, renumbered
from pyscene.data.limits import MAX_OUTLINE, MAX_PIXELS, MAX_SHAPES
from pyscene.data.names import BACKGROUND, FOREGROUND, is_placeholder, means_unlabelled
from pyscene.data.source import Source
from pyscene.data.tiffs import without_map_warnings
from pyscene.data.tree import File
from pyscene.errors import InputError

UNDRAWN = -2  # in a frame's labels, until the dataset knows whether it has a background


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MixedBackground(Dataset):
    """A dataset whose background is partly shapes of that name, and partly undrawn."""

    drawn_only: Dataset


def without_undrawn(data: Dataset) -> Dataset:
    """The dataset with its undrawn pixels unlabelled, unless the user said what they are."""
    if not isinstance(data, MixedBackground):
        return data.without([BACKGROUND]) if data.undrawn_background else data
    drawn = data.drawn_only.without([c for c in data.drawn_only.classes if c not in data.classes])
    entries = {entry.name: entry for entry in drawn.entries}
    return replace(drawn, entries=[entries[name] for name in data.names])


def shape_dataset(
    source: Source,
    layout: str,
    names: Sequence[str],
    used: Collection[str],
    entries: list[Entry],
    colors: Sequence[Color | None] = (),
    *,
    numbered: bool = False,
) -> Dataset:
    """The entries' labels are indices into `names`, or UNDRAWN outside every shape.

    `used` are the names that some shape has. If `numbered`, they may be bare ids.
    """
    drawn = [name for name in dict.fromkeys(names) if not means_unlabelled(name)]
    ignored = [f"shapes named {name}" for name in names if means_unlabelled(name)]
    given = dict(zip(names, colors, strict=False))
    unnamed = numbered and all(name == FOREGROUND or is_placeholder(name) for name in drawn)

    def dataset(classes: list[str], undrawn: str) -> Dataset:
        index = {name: label for label, name in enumerate(classes)}
        renumber = np.array([*(index.get(name, -1) for name in (*names, undrawn)), -1], np.int16)
        data = source.dataset(
            layout,
            classes,
            renumbered(entries, renumber),
            ", ".join(ignored + ["pixels outside every shape"] * (not undrawn)) or "nothing",
            [given.get(name) for name in classes],
        )
        return replace(data, unnamed=frozenset(classes if unnamed else ()))

    if not source.background:
        return dataset(drawn, "")
    adds = BACKGROUND not in drawn and any(map(_has_undrawn, entries))
    data = dataset([BACKGROUND, *drawn] if adds else drawn, BACKGROUND)
    if source.undrawn or BACKGROUND not in data.classes:
        return data
    if BACKGROUND in used:
        return MixedBackground(**vars(data), drawn_only=dataset(drawn, ""))
    return replace(data, undrawn_background=True)


def unlabel_boxes(labels: np.ndarray, boxes: Sequence[np.ndarray]) -> np.ndarray:
    """A bare box holds an object of unknown outline, so its undrawn pixels are no background.

    Each box is its centre and its size, as 2×2 pixels with x first.
    """
    for centre, size in boxes:
        corners = np.round([centre - size / 2, centre + size / 2]).clip(0, labels.shape[::-1])
        (left, top), (right, bottom) = corners.astype(int)
        window = labels[top:bottom, left:right]
        window[window == UNDRAWN] = -1
    return labels


def fill_polygons(
    polygons: list[tuple[int, list[np.ndarray]]], size: tuple[int, int]
) -> np.ndarray:
    """Label the pixels whose centres lie inside. The smaller polygon goes on top.

    Each polygon is its class and its N×2 rings in pixels: the outline, and then any holes.
    """
    from rasterio.features import rasterize

    def area(rings: list[np.ndarray]) -> float:
        x, y = rings[0].T
        return abs(x[:-1] @ y[1:] - y[:-1] @ x[1:] + x[-1] * y[0] - y[-1] * x[0])

    labels = np.full(size, UNDRAWN, np.int16)
    outlines = [
        ({"type": "Polygon", "coordinates": [[*r.tolist(), r[0].tolist()] for r in rings]}, number)
        for number, rings in sorted(polygons, key=lambda polygon: -area(polygon[1]))
    ]
    with without_map_warnings():
        return rasterize(outlines, out=labels) if outlines else labels


def canvas(stated: tuple[Any, Any], size: tuple[int, int], file: File) -> np.ndarray:
    """Empty labels of the size that the annotation states, or else of the image's."""
    height, width = (int(given or actual) for given, actual in zip(stated, size, strict=True))
    if not (height > 0 and width > 0 and height * width <= MAX_PIXELS):
        raise InputError(f"{file}: an image of {width}×{height} is outside the limits")
    return np.full((height, width), UNDRAWN, np.int16)


def check_count(count: int, file: File) -> None:
    if count > MAX_SHAPES:
        raise InputError(
            f"{file}: {count:,} shapes in one image is over the limit of {MAX_SHAPES:,}"
        )


def as_points(coordinates: Any, file: File) -> np.ndarray:
    """N×2 coordinates. Drawing takes time and memory by the outline's length, so that is capped."""
    points = np.array(coordinates, float).reshape(-1, 2)
    if not np.abs(np.diff(points, axis=0, prepend=0, append=0)).sum() <= MAX_OUTLINE:
        raise InputError(
            f"{file}: a shape's points are not finite, or its outline is over the limit of "
            f"{MAX_OUTLINE:,} pixels"
        )
    return points


def _has_undrawn(entry: Entry) -> bool:
    """Nearly always true of the first frame; false only if all is covered, as in our own output."""
    try:
        return bool(entry.read().labels.min() == UNDRAWN)
    except InputError:
        return True  # the fault is reported when the entry is read for use
