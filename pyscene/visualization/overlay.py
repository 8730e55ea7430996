"""Pictures of labels: an image tinted by class, with a legend below."""

from collections.abc import Sequence
from functools import lru_cache
from importlib.metadata import distribution

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pyscene.data.colors import Color
from pyscene.data.counting import count_labels
from pyscene.data.images import ImageLike, band_names, read_bands
from pyscene.data.names import printable
from pyscene.data.rgb import to_rgb

PAPER, INK, FAINT_INK = (24, 26, 32), (240, 242, 246), (150, 156, 170)
TINT, OUTLINE = 0.55, 0.9  # the opacity of a class's colour, and of the line between classes
MIN_SIDE = 512  # smaller images are enlarged, so that the legend stays readable
MAX_SIDE = 60_000  # longer ones are reduced, so that a JPEG can hold them and their legend
MAX_LEGEND = 40  # classes
_STRIP_PIXELS = 1 << 17  # tinted at once, so that they stay in the cache


def draw_overlay(
    image: ImageLike,
    labels: np.ndarray,
    classes: Sequence[str],
    colors: Sequence[Color],
    bands: Sequence[str] = (),
) -> Image.Image:
    """The image tinted by its H×W labels, above a legend of the classes present, largest first.

    `bands` are the names of an array's bands.
    """
    photo = to_rgb(read_bands(image), bands or band_names(image))
    shares = count_labels(labels, len(classes)) / labels.size
    zoom = min(-(-MIN_SIDE // max(labels.shape)), MAX_SIDE / max(labels.shape))
    height, width = (max(1, round(side * zoom)) for side in labels.shape)
    if zoom != 1:
        size = width, height
        photo, labels = np.asarray(Image.fromarray(photo).resize(size)), resize_labels(labels, size)
    # The short side caps the type, or a long strip's legend would dwarf it.
    em = max(14, round(min(max(width, 0.75 * height) / 48, min(width, height) / 12)))
    page = _page_above(draw_legend(width, shares, classes, colors, em), height)
    paste_tinted(page, photo, labels, colors)
    return page


def tint(
    photo: Image.Image, labels: np.ndarray, colors: Sequence[Color], size: tuple[int, int]
) -> Image.Image:
    """A copy of the photo at this (width, height), drawn as by `paste_tinted`."""
    page = photo.resize(size)
    paste_tinted(page, np.asarray(page), resize_labels(labels, size), colors)
    return page


def paste_tinted(
    page: Image.Image, photo: np.ndarray, labels: np.ndarray, colors: Sequence[Color]
) -> None:
    """Draw H×W×3 bytes at the top of a page, with each labelled region coloured and outlined."""
    line = max(1, round(min(max(labels.shape), 4 * min(labels.shape)) / 700))
    rgba = [(*color, 255 * TINT) for color in colors] + [(255, 255, 255, 255 * OUTLINE), (0,) * 4]
    words = np.array(rgba).round().astype(np.uint8).view(np.uint32)[:, 0]
    left, rows = (page.width - labels.shape[1]) // 2, max(_STRIP_PIXELS // labels.shape[1], line)
    for top in range(0, len(labels), rows):
        above = min(top, line)
        near, own = labels[top - above : top + rows + line], slice(above, above + rows)
        colored = words.take(near[own], mode="wrap")
        colored[_edges(near, line)[own]] = words[-2]
        layer = Image.frombuffer("RGBA", colored.shape[::-1], colored, "raw", "RGBA", 0, 1)
        page.paste(Image.fromarray(photo[top : top + rows]), (left, top))
        page.paste(layer, (left, top), layer)


def resize_labels(labels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Nearest-neighbour resampling to (width, height)."""
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for new, old in zip(size[::-1], labels.shape, strict=True)
    )
    return labels.take(rows, 0).take(columns, 1)


def with_legend(
    picture: Image.Image, shares: np.ndarray, classes: Sequence[str], colors: Sequence[Color]
) -> Image.Image:
    page = _page_above(draw_legend(picture.width, shares, classes, colors), picture.height)
    page.paste(picture, ((page.width - picture.width) // 2, 0))
    return page


def draw_legend(
    width: int, shares: np.ndarray, classes: Sequence[str], colors: Sequence[Color], em: int = 15
) -> Image.Image:
    """Rows of colour swatches, names and shares, in type of `em` pixels."""
    width, face = max(width, 19 * em), font(em)
    present = [index for index in np.argsort(-shares, kind="stable") if shares[index] > 0]
    items: list[tuple[Color | None, str, str]] = [
        (colors[i], shorten(classes[i], face, width - 7 * em), _percent(shares[i]))
        for i in present[:MAX_LEGEND]
    ]
    if len(present) > MAX_LEGEND:
        items.append((None, "", f"and {len(present) - MAX_LEGEND} more"))

    margin, line = 0.9 * em, 1.7 * em
    x, y, places = margin, 1.35 * em, []
    for _, name, share in items:
        length = 1.75 * em + face.getlength(name + share)
        if x + length > width - margin and x > margin:
            x, y = margin, y + line
        places.append((x, y))
        x += length + 1.2 * em

    page = Image.new("RGB", (width, round(y + 1.35 * em)), PAPER)
    draw = ImageDraw.Draw(page)
    for (color, name, share), (x, y) in zip(items, places, strict=True):
        if color is not None:
            box = (round(x), round(y - em / 2), round(x) + em, round(y - em / 2) + em)
            outline = FAINT_INK if max(color) < 70 else None  # a dark swatch would vanish
            draw.rounded_rectangle(box, em // 4, tuple(color), outline, max(1, em // 14))
        draw.text((x + 1.4 * em, y), name, INK, face, anchor="lm")
        draw.text((x + 1.75 * em + face.getlength(name), y), share, FAINT_INK, face, anchor="lm")
    return page


@lru_cache(maxsize=8)
def font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font has no accents. Matplotlib ships one that has, and need not be imported.
    path = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(path), size)


def shorten(text: str, face: ImageFont.FreeTypeFont, width: float) -> str:
    """One line of at most `width` pixels, cut in the middle if need be."""
    text = shown = printable(text).replace("\n", " ")
    keep = min(len(text), 200) // 2
    while keep > 1 and (len(shown) > 200 or face.getlength(shown) > width):
        keep -= 1
        shown = f"{text[:keep]}…{text[-keep:]}"
    return shown


def _page_above(legend: Image.Image, height: int) -> Image.Image:
    page = Image.new("RGB", (legend.width, height + legend.height), PAPER)
    page.paste(legend, (0, height))
    return page


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "<1%"


def _edges(labels: np.ndarray, width: int) -> np.ndarray:
    """A line `width` pixels wide along the borders between regions."""
    line = np.zeros(labels.shape, bool)
    for ids, marks in ((labels, line), (labels.T, line.T)):
        differs = ids[width:] != ids[:-width]
        marks[width // 2 : width // 2 + len(differs)] |= differs
    return line
