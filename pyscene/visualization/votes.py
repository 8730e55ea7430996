"""Draw an explanation: the pixel, and the remembered images that voted on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from pyscene.data import Color
from pyscene.visualization.contact_sheet import arrange, tile_size
from pyscene.visualization.overlay import PAPER, with_legend

SIDE, COLUMNS, MAX_IMAGES = 220, 4, 7
MARK = 13
"""The radius of the heaviest vote's mark."""


def draw_votes(
    photo: np.ndarray,
    pixel: tuple[int, int],
    label: str,
    votes: Sequence[Any],
    voters: Sequence[tuple[str, float, np.ndarray]],
    colors: dict[str, Color],
) -> Image.Image:
    """``voters`` has each image's name, its share of the vote and its picture."""
    heaviest = max((vote.weight for vote in votes), default=1)
    panels = [(label, _fitted(photo))]
    _mark(panels[0][1], np.add(pixel, 0.5) / photo.shape[:2], MARK / 2, colors[label])
    for name, share, picture in voters:
        panels.append((f"{share:.0%}  {name}", _fitted(picture)))
        for vote in (vote for vote in votes if vote.image == name):
            radius = max(MARK * (vote.weight / heaviest) ** 0.5, 2)
            _mark(panels[-1][1], vote.place, radius, colors[vote.label])
    shares = np.array([sum(v.weight for v in votes if v.label == name) for name in colors])
    return with_legend(arrange(panels, COLUMNS), shares, list(colors), list(colors.values()))


def draw_cells(places: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """A picture in which each point has the colour of the nearest of N×2 places, dimmed."""
    from scipy.spatial import KDTree

    nearest = KDTree(places).query(np.moveaxis(np.mgrid[:SIDE, :SIDE], 0, 2) / SIDE)[1]
    return ((colors[nearest] + PAPER) // 2).astype(np.uint8)


def _fitted(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels).resize(tile_size(pixels, SIDE))


def _mark(panel: Image.Image, place: Any, radius: float, color: Color) -> None:
    centre = place[1] * panel.width, place[0] * panel.height
    ImageDraw.Draw(panel).circle(centre, radius, tuple(color), "white", 1 + (radius > 4))
