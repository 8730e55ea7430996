"""Where the tiles lie along one side of an image. A whole scene is a single tile."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class TileGrid:
    """All but ``pixels``, ``step`` and ``before`` count cells."""

    pixels: int
    step: float
    """The image's pixels in a cell."""
    cells: int
    length: int
    """Of a tile."""
    starts: tuple[int, ...] = (0,)
    before: int = 0
    """How many pixels before the image the first cell starts."""
    overlap: float = 0

    def span(self, start: int, stop: int) -> tuple[int, int]:
        """The pixels of these cells, some of which may lie outside the image."""
        return round(start * self.step) - self.before, round(stop * self.step) - self.before

    def inside(self, start: int, length: int = 0) -> tuple[slice, tuple[int, int]]:
        """A tile's pixels in the image, and how many more it has before and after those."""
        first, last = self.span(start, start + (length or self.length))
        padding = max(-first, 0), max(last - self.pixels, 0)
        return slice(first + padding[0], last - padding[1]), padding

    def places(self, start: int) -> Tensor:
        """The centres of a tile's cells, from 0 to 1 along the image."""
        centres = (torch.arange(start, start + self.length) + 0.5) * self.step - self.before
        return (centres / self.pixels).clamp_(0, 1)

    def blend_weights(self) -> Tensor:
        """Tiles×length: each tile's weight in its cells. It fades at the rim, so no seam shows."""
        rising = torch.arange(self.length) + 0.5
        ramp = rising.minimum(rising.flip(0)).clamp_max(max(self.overlap * self.length, 1))
        cells = torch.tensor(self.starts)[:, None] + torch.arange(self.length)
        total = torch.zeros(self.cells).index_add_(0, cells.flatten(), ramp.repeat(len(cells)))
        return ramp / total[cells]


def padded(planes: Tensor, down: tuple[int, int], across: tuple[int, int]) -> Tensor:
    """C×H×W with its border repeated."""
    return F.pad(planes[None], [*across, *down], "replicate")[0] if any(down + across) else planes
