"""One edit of a mask, and the pixels that it sets."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from pyscene.annotate.storage import UNLABELLED, read_ids
from pyscene.errors import InputError

MAX_POINTS, MAX_RADIUS = 20_000, 2_000
Box = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class Step:
    kind: str
    """"brush" or "polygon", which have points, or "fill", "accept" or "import", with a file."""
    label: int = UNLABELLED
    points: tuple[tuple[float, float], ...] = ()
    """(x, y) in pixels. The centre of the top left pixel is (0.5, 0.5)."""
    radius: float = 0
    file: str = ""
    """A mask of the image's size that is laid over the earlier steps."""

    @classmethod
    def drawn(cls, kind: str, label: int, points: Any, radius: Any, shape: Any) -> "Step":
        """A checked brush stroke or polygon, which may reach some way outside the image."""
        try:
            xy, radius = np.array(points, float).round(2), float(radius)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError("Points are pairs of numbers, and a radius is a number.") from error
        least = 3 if kind == "polygon" else 1
        if xy.ndim != 2 or xy.shape[1] != 2 or not least <= len(xy) <= MAX_POINTS:
            raise InputError(f"A {kind} has {least} to {MAX_POINTS:,} points (x, y).")
        if not (np.abs(xy) <= 50 * max(shape)).all():
            raise InputError("A point lies far outside the image.")
        if kind == "brush" and not 0.5 <= radius <= MAX_RADIUS:
            raise InputError(f"A brush's radius is from 0.5 to {MAX_RADIUS:,} pixels.")
        return cls(kind, label, tuple(map(tuple, xy.tolist())), radius)

    def pixels(self, shape: tuple[int, int], folder: Path) -> tuple[Box, np.ndarray, np.ndarray]:
        """A box of the image, which of its pixels the step sets, and the labels that they get."""
        if self.file:
            labels = read_ids(folder / self.file)
            return np.s_[0:, 0:], labels != UNLABELLED, labels
        xy, radius = np.array(self.points), self.radius
        left, top = np.floor(xy.min(0) - radius - 1).clip(0, shape[::-1]).astype(int).tolist()
        right, bottom = np.ceil(xy.max(0) + radius + 1).clip(0, shape[::-1]).astype(int).tolist()
        canvas = Image.new("L", (right - left, bottom - top))
        draw, points = ImageDraw.Draw(canvas), np.floor(xy - (left, top)).tolist()
        if self.kind == "polygon":
            draw.polygon(points, 1)
        else:
            reach = math.ceil(radius - 1)  # an odd width, so that the line is centred on a pixel
            draw.line([points[0], *points], 1, 2 * reach + 1)
            for x, y in points if reach else ():
                draw.ellipse((x - reach, y - reach, x + reach, y + reach), 1)
        where = np.asarray(canvas).view(bool)
        labels = np.broadcast_to(np.uint8(self.label), where.shape)
        return np.s_[top:bottom, left:right], where, labels

    def draw(self, mask: np.ndarray, folder: Path) -> None:
        box, where, labels = self.pixels(mask.shape, folder)
        np.copyto(mask[box], labels, where=where)
