"""A labelme file for each image, with a polygon or a mask shape for each connected region."""

import base64
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from pyscene.data.limits import MAX_SHAPES
from pyscene.export import checked_json
from pyscene.export.mask import encode_png
from pyscene.export.outlines import border_pixels, corners_of, simplified
from pyscene.export.overwrite import Record
from pyscene.export.regions import find_regions

VERSION = "5.4.0"  # the first with mask shapes
EXACT_VERTICES = 100
"""An outline of more vertices is simplified."""
MAX_VERTICES = 1000
"""An outline that needs more is no longer editable, and becomes a mask shape."""
MAX_ERROR = 0.01
"""The share of a region's area by which its polygon may differ."""
_OVERLAP, _TOLERANCES = 2, (1.5, 1.0)  # pixels


def save(
    path: Path, image: str | np.ndarray, labels: np.ndarray, classes: Sequence[str], record: Record
) -> None:
    """`image` is its path from the annotation, or the RGB bytes of a page that has no file."""
    document = {
        "version": VERSION,
        "flags": {},
        "shapes": list(_shapes(labels, classes)),
        "imagePath": image if isinstance(image, str) else "page.png",
        "imageData": None if isinstance(image, str) else _encode(image),
        "imageHeight": labels.shape[0],
        "imageWidth": labels.shape[1],
    }
    checked_json.save(path, document, record)


def path_to(image: Path, annotation: Path) -> str:
    """How an annotation file points to its image."""
    start = annotation.parent.resolve()
    return Path(os.path.relpath(image.parent.resolve() / image.name, start)).as_posix()


def _shapes(labels: np.ndarray, classes: Sequence[str]) -> Iterator[dict[str, Any]]:
    """labelme draws shapes in order and has no holes, so a region follows the one around it."""
    regions, outlines = find_regions(labels), []
    if len(regions.labels) > MAX_SHAPES:
        regions = find_regions(labels, 0)  # a mask for each class
    else:
        outlines = [rings[0] for rings in border_pixels(regions)]
    order = regions.outermost_first()
    depths = regions.paint(np.argsort(order) + 1)
    exact = [corners_of(pixels) for pixels, _ in outlines]
    whole = np.subtract(labels.shape[::-1], 1) * [(0, 0), (1, 0), (1, 1), (0, 1)]
    # Simplified neighbours leave seams, which would read as background with nothing under them.
    simplifies = labels.min() >= 0 and any(len(ring) > EXACT_VERTICES for ring in exact)
    error = MAX_ERROR * simplifies
    for depth, index in enumerate(order.tolist(), 1):
        left, top, right, bottom = box = regions.boxes[index].tolist()
        candidates: Iterable[np.ndarray] = [exact[index]] if outlines else []
        if simplifies and len(exact[index]) > EXACT_VERTICES:
            candidates = chain(_coarser(outlines[index], depths, depth), candidates)
        shape = {"label": classes[regions.labels[index]], "group_id": None, "description": ""}
        faithful = (one for one in candidates if _is_faithful(one, box, depths, depth, error))
        polygon = whole if simplifies and depth == 1 else next(faithful, None)
        if polygon is not None:
            yield shape | {"points": polygon.tolist(), "shape_type": "polygon", "flags": {}}
        else:
            yield shape | {
                "points": [[left, top], [right - 1, bottom - 1]],
                "shape_type": "mask",
                "flags": {},
                "mask": _encode((depths[top:bottom, left:right] == depth).view(np.uint8)),
            }


def _coarser(
    border: tuple[np.ndarray, np.ndarray], depths: np.ndarray, depth: int
) -> Iterator[np.ndarray]:
    """Ever finer outlines. They reach a little under the regions that are drawn later."""
    (pixels, outward), last = border, np.array(depths.shape[::-1]) - 1
    pushed, is_free = pixels.copy(), np.ones(len(pixels), bool)
    for _ in range(_OVERLAP):
        ahead = pushed + outward
        x, y = (within := ahead.clip(0, last)).T
        is_free &= (depths[y, x] > depth) | (within != ahead).any(1)
        pushed[is_free] = ahead[is_free]
    area = (pixels[:, 0] + 0.5 + outward[:, 0] / 2) @ outward[:, 0]
    if np.count_nonzero(~is_free) > 8 * MAX_ERROR * area or len(pixels) > 100 * MAX_VERTICES:
        return  # too thin or too long to succeed
    ring = corners_of(pushed)
    for tolerance in _TOLERANCES:
        yield simplified(ring, tolerance).clip(0, last)


def _is_faithful(
    polygon: np.ndarray, box: list[int], depths: np.ndarray, depth: int, error: float
) -> bool:
    """Whether labelme draws it as its region, but for this share of the area."""
    if not 3 <= len(polygon) <= MAX_VERTICES:
        return False
    left, top = max(box[0] - _OVERLAP, 0), max(box[1] - _OVERLAP, 0)
    near = depths[top : box[3] + _OVERLAP, left : box[2] + _OVERLAP]
    canvas = Image.new("L", near.shape[::-1])
    ImageDraw.Draw(canvas).polygon((polygon - (left, top)).ravel().tolist(), fill=1)
    own = near == depth
    wrong = (np.asarray(canvas).view(bool) != own) & (near <= depth)
    return bool(np.count_nonzero(wrong) <= error * np.count_nonzero(own))


def _encode(pixels: np.ndarray) -> str:
    return base64.b64encode(encode_png(Image.fromarray(pixels))).decode()
