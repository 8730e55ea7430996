"""How a fixed-scale model cuts an image into tiles."""

import numpy as np
import torch
from torch import Tensor

from pyscene.backbones import Encoder
from pyscene.model.settings import Settings

OVERLAP = 0.2
"""The share of a tile's side that it has in common with the next, when labelling."""


def cell_step(scale: float, cell: int) -> int:
    """How many of the image's pixels a cell spans: a whole number, so tiles share one grid."""
    return max(round(cell / scale), 1)


class TileGrid:
    """Tiles along one side of an image, in cells. The image's border is repeated to fill them."""

    def __init__(
        self, pixels: int, settings: Settings, encoder: Encoder, overlap: float = 0, shift: int = 0
    ) -> None:
        self.pixels, self.step = pixels, cell_step(settings.scale, encoder.cell)
        moved, self.before = divmod(shift, self.step)
        unit = encoder.multiple // encoder.cell
        self.cells = -(-(self.before + pixels) // (self.step * unit)) * unit
        self.length = min(max(settings.short_side // encoder.multiple, 1) * unit, self.cells)
        stride, last = self.length - round(overlap * self.length), self.cells - self.length
        self.starts = sorted({0, *range(-moved % stride, last, stride), last})

    def span(self, start: int, stop: int) -> tuple[int, int]:
        """The pixels of these cells, some of which may lie outside the image."""
        return start * self.step - self.before, stop * self.step - self.before

    def inside(self, start: int) -> tuple[slice, tuple[int, int]]:
        """A tile's pixels in the image, and how many more it has before and after those."""
        first, last = self.span(start, start + self.length)
        padding = max(-first, 0), max(last - self.pixels, 0)
        return slice(first + padding[0], last - padding[1]), padding

    def places(self, start: int) -> Tensor:
        """The centres of a tile's cells, from 0 to 1 along the image."""
        centres = (torch.arange(start, start + self.length) + 0.5) * self.step - self.before
        return (centres / self.pixels).clamp_(0, 1)

    def blend_weights(self) -> Tensor:
        """Tiles×length: each tile's say on its cells. It fades at the rim, so no seam shows."""
        rising = torch.arange(self.length) + 0.5
        ramp = rising.minimum(rising.flip(0)).clamp_max(max(OVERLAP * self.length, 1))
        cells = torch.tensor(self.starts)[:, None] + torch.arange(self.length)
        total = torch.zeros(self.cells).index_add_(0, cells.flatten(), ramp.repeat(len(cells)))
        return ramp / total[cells]


def padded(
    array: np.ndarray, down: tuple[int, int], across: tuple[int, int], fill: int | None = None
) -> np.ndarray:
    """An H×W(×C) array with more rows and columns: its own border, or ``fill``."""
    widths = [down, across, (0, 0)][: array.ndim]
    if fill is None:
        return np.pad(array, widths, "edge")
    return np.pad(array, widths, constant_values=fill)
