"""Contact sheets: many small captioned pictures on one page."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from pyscene.data.counting import count_labels
from pyscene.data.dataset import Dataset
from pyscene.data.rgb import to_rgb
from pyscene.data.validation import ValidationReport
from pyscene.visualization.overlay import INK, PAPER, font, shorten, tint, with_legend

TILE, GAP, CAPTION = 320, 10, 26
MAX_IMAGES, COLUMNS = 20, 4


def draw_dataset(data: Dataset, found: ValidationReport) -> Image.Image:
    """Overlays of a dataset: first to show its rare classes, then evenly spread."""
    rare_first = sorted(found.examples, key=lambda label: found.images[label])
    chosen = list(dict.fromkeys(found.examples[label] for label in rare_first))[: MAX_IMAGES // 2]
    rest = [index for index in found.readable if index not in chosen]
    count = min(len(rest), MAX_IMAGES - len(chosen))
    chosen += [rest[step * len(rest) // count] for step in range(count)]
    tiles, shown = [], np.zeros(len(data.classes), bool)
    for index in sorted(chosen):
        name, image, labels = data[index]
        photo = Image.fromarray(to_rgb(image, data.entries[index].band_names))
        tiles.append((name, tint(photo, labels, data.colors, tile_size(labels))))
        shown |= count_labels(labels, len(shown)) > 0
    return with_legend(arrange(tiles, COLUMNS), found.shares * shown, data.classes, data.colors)


def tile_size(pixels: np.ndarray, side: float = TILE) -> tuple[int, int]:
    """The width and height at which an image's longer side is `side`."""
    height, width = (max(1, round(n * side / max(pixels.shape[:2]))) for n in pixels.shape[:2])
    return width, height


def arrange(tiles: Sequence[tuple[str, Image.Image]], columns: int) -> Image.Image:
    """Pictures in a grid, each above its caption."""
    rows = [tiles[start : start + columns] for start in range(0, len(tiles), columns)]
    heights = [max(picture.height for _, picture in row) for row in rows]
    width = max(TILE // 2, *(picture.width for _, picture in tiles))
    size = len(rows[0]) * (width + GAP) + GAP, sum(heights) + len(rows) * (CAPTION + GAP) + GAP
    page, face, top = Image.new("RGB", size, PAPER), font(13), GAP
    for row, height in zip(rows, heights, strict=True):
        for column, (caption, picture) in enumerate(row):
            middle = GAP + column * (width + GAP) + width // 2
            page.paste(picture, (middle - picture.width // 2, top + height - picture.height))
            place = middle, top + height + CAPTION // 2
            ImageDraw.Draw(page).text(place, shorten(caption, face, width), INK, face, anchor="mm")
        top += height + CAPTION + GAP
    return page
