"""Draw an image beside maps of its classes."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from pyscene.visualization.contact_sheet import arrange, tile_size

SHORT_SIDE, MAX_ASPECT = 160, 32
COLUMNS, MAX_MAPS = 5, 9


def draw_maps(picture: np.ndarray, maps: np.ndarray, classes: Sequence[str]) -> Image.Image:
    """H×W×3 bytes, then the strongest of classes×h×w maps, from black at 0 to white at 1."""
    strongest = np.argsort(-maps.mean(axis=(1, 2)))[:MAX_MAPS]
    panels = [
        ("", picture),
        *((classes[i], np.rint(maps[i] * 255).astype("u1")) for i in strongest),
    ]
    aspect = max(picture.shape[:2]) / min(picture.shape[:2])
    size = tile_size(picture, SHORT_SIDE * min(aspect, MAX_ASPECT))
    return arrange([(name, Image.fromarray(p).resize(size)) for name, p in panels], COLUMNS)
