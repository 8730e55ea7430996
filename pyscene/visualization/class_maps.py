"""Draw an image beside maps of its classes."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from pyscene.data.names import printable

SHORT_SIDE, MAX_ASPECT = 160, 32
COLUMNS = 5
MAX_MAPS = 2 * COLUMNS - 1
CAPTION, GAP = 22, 6


def draw_maps(picture: np.ndarray, maps: np.ndarray, classes: Sequence[str]) -> Image.Image:
    """H×W×3 bytes, then the strongest of classes×h×w maps, from black at 0 to white at 1."""
    strongest = np.argsort(-maps.mean(axis=(1, 2)))[:MAX_MAPS]
    panels = [
        ("", picture),
        *((classes[i], np.rint(maps[i] * 255).astype("u1")) for i in strongest),
    ]
    zoom = SHORT_SIDE / max(min(picture.shape[:2]), max(picture.shape[:2]) / MAX_ASPECT)
    height, width = (max(round(side * zoom), 1) for side in picture.shape[:2])
    across, down = width + GAP, height + CAPTION
    size = min(len(panels), COLUMNS) * across - GAP, -(-len(panels) // COLUMNS) * down
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    for place, (name, panel) in enumerate(panels):
        left, top = place % COLUMNS * across, place // COLUMNS * down
        sheet.paste(Image.fromarray(panel).resize((width, height)), (left, top))
        draw.text((left, top + height + 2), printable(name), "black", font_size=14)
    return sheet
