"""Draw an image beside maps of its classes."""

from collections.abc import Sequence

from PIL import Image, ImageDraw
from torch import Tensor

from pyscene.data.names import printable
from pyscene.model.resize import working_size

SHORT_SIDE, MAX_ASPECT = 160, 32
COLUMNS = 5
MAX_MAPS = 2 * COLUMNS - 1
CAPTION, GAP = 22, 6


def draw_maps(pixels: Tensor, maps: Tensor, classes: Sequence[str]) -> Image.Image:
    """3×H×W bytes, then the strongest of classes×h×w maps, from black at 0 to white at 1."""
    strongest = maps.mean(dim=(1, 2)).argsort(descending=True)[:MAX_MAPS].tolist()
    panels = [("", pixels.permute(1, 2, 0))]
    panels += [(classes[index], (maps[index] * 255).round().byte()) for index in strongest]

    height, width = working_size(pixels.shape[1:], SHORT_SIDE, 1, MAX_ASPECT)
    across, down = width + GAP, height + CAPTION
    size = min(len(panels), COLUMNS) * across - GAP, -(-len(panels) // COLUMNS) * down
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    for place, (name, panel) in enumerate(panels):
        left, top = place % COLUMNS * across, place // COLUMNS * down
        sheet.paste(Image.fromarray(panel.numpy()).resize((width, height)), (left, top))
        draw.text((left, top + height + 2), printable(name), "black", font_size=14)
    return sheet
