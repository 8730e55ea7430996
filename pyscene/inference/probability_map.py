"""An image's beliefs on its grid of cells, and their upsampling a strip of rows at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from pyscene.inference.inputs import FeatureMaps
from pyscene.inference.tiling import TileGrid, padded
from pyscene.model import Segmenter
from pyscene.model.bilateral import bilateral_upsample
from pyscene.model.resize import resize_image
from pyscene.ops.upsampling import upsample, upsample_argmax

HALO = 2
"""Rows of cells beyond a strip that bear on its pixels."""


class Strip(NamedTuple):
    """Whole rows of cells. Beliefs are classes×rows×columns."""

    local: Tensor
    global_: Tensor
    fused: Tensor
    guide: Tensor | None
    """The image's pixels under them, at the size to which the beliefs are upsampled."""

    @property
    def rows(self) -> int:
        return self.fused.shape[1]

    def cut(self, start: int, stop: int) -> "Strip":
        def rows(part: Tensor) -> Tensor:
            side = part.shape[1] // self.rows
            return part[:, max(start, 0) * side : stop * side]

        return Strip._make(None if part is None else rows(part) for part in self)

    @staticmethod
    def stack(strips: list["Strip"]) -> "Strip":
        if len(strips) == 1:
            return strips[0]
        parts = zip(*strips, strict=True)
        return Strip._make(None if part[0] is None else torch.cat(part, dim=1) for part in parts)


class Window(NamedTuple):
    """A belief whose bilinear enlargement to ``size`` holds whole rows of the image in ``crop``."""

    belief: Tensor
    size: tuple[int, int]
    crop: tuple[slice, slice]

    def probabilities(self) -> Tensor:
        return upsample(self.belief, *self.size)[(..., *self.crop)].contiguous()

    def decide(self) -> tuple[Tensor, Tensor]:
        """The likeliest class of each pixel, and its probability."""
        labels, confidence = upsample_argmax(self.belief, *self.size)
        return labels[self.crop].contiguous(), confidence[self.crop].contiguous()


@dataclass
class ProbabilityMap:
    segmenter: Segmenter
    read: Callable[[int, int], Tensor]
    """Gives the image's rows from the first argument to before the second, as planes of bytes."""
    down: TileGrid
    across: TileGrid
    maps: FeatureMaps | None = None
    strips: Iterable[Strip] = ()
    exemplars: list[Tensor] = field(default_factory=list)
    """For each batch of tiles, the remembered images that voted on each."""

    def rows_of_tiles(self, top: int) -> Tensor:
        """The pixels under the tiles that start at this cell."""
        rows, padding = self.down.inside(top)
        beside = self.across.inside(0, self.across.cells)[1]
        return padded(self.read(rows.start, rows.stop), padding, beside)

    def tile(self, pixels: Tensor, left: int) -> Tensor:
        """One tile of ``rows_of_tiles``, at the working scale."""
        segmenter, across = self.segmenter, self.across
        first, last = (side + across.before for side in across.span(left, left + across.length))
        size = self.down.length * segmenter.backbone.cell, across.length * segmenter.backbone.cell
        tile = resize_image(pixels[..., first:last], size, segmenter.settings.resampling)
        return tile.to(segmenter.device)

    def guide(self, pixels: Tensor, rows: int) -> Tensor | None:
        """The guide of a strip with so many rows of cells."""
        if not (side := self.segmenter.settings.edges):
            return None
        size = rows * side, self.across.cells * side
        return resize_image(pixels, size).to(self.segmenter.device)

    def windows(self, belief: str) -> Iterator[Window]:
        """One field of ``Strip`` from top to bottom. Only three strips are held at a time."""
        down, across = self.down, self.across
        above: Strip | None = None
        strip, top = above, 0
        first, last = across.span(0, across.cells)
        width, columns = last - first, slice(across.before, across.before + across.pixels)
        for below in chain(self.strips, [None]):
            if strip is not None:
                before = [above.cut(above.rows - HALO, above.rows)] if above else []
                whole = Strip.stack([*before, strip, *([below.cut(0, HALO)] if below else [])])
                start = top - sum(part.rows for part in before)
                origin, end = down.span(start, start + whole.rows)
                rows = down.inside(top, strip.rows)[0]
                if rows.start < rows.stop:
                    fine = bilateral_upsample(
                        getattr(whole, belief), whole.guide, self.segmenter.settings
                    )
                    crop = slice(rows.start - origin, rows.stop - origin), columns
                    yield Window(fine, (end - origin, width), crop)
                top += strip.rows
            above, strip = strip, below
