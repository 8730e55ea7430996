"""Label an image tile by tile, and blend the tiles' beliefs where they overlap."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from pyscene.model.resize import resize_image
from pyscene.model.segmenter import Segmenter
from pyscene.model.strips import Strip, cut
from pyscene.model.tiles import OVERLAP, TileGrid, padded

Read = Callable[[int, int], np.ndarray]
"""Gives the image's rows from the first argument to before the second, as rows×W×3 bytes."""

BAND_VALUES = 1 << 20
"""Classes×cells in a band, which bounds what refining its edges takes."""


class TiledImage:
    def __init__(
        self,
        segmenter: Segmenter,
        read: Read,
        shape: tuple[int, int],
        shift: tuple[int, int] = (0, 0),
    ) -> None:
        self.segmenter, self.read = segmenter, read
        self.down, self.across = (
            TileGrid(pixels, segmenter.settings, segmenter.encoder, OVERLAP, moved)
            for pixels, moved in zip(shape, shift, strict=True)
        )
        self.exemplars: dict[int, int] = {}
        """The images that have been consulted, each with its best rank for any tile."""

    def bands(self) -> Iterator[Strip]:
        down, across, device = self.down, self.across, self.segmenter.device
        shape = 3, self.segmenter.num_classes, down.length, across.cells
        beliefs = torch.zeros(shape, device=device)
        height = max(BAND_VALUES // (shape[1] * across.cells), 2)
        nexts = [*down.starts[1:], down.cells]
        for top, next_top, feather in zip(down.starts, nexts, down.blend_weights(), strict=True):
            strip = self.strip(top)
            self._add(beliefs, strip, feather)
            done = next_top - top
            guide = self.segmenter.guide(strip[:, : done * down.step], (done, across.cells))
            band = Strip._make([*beliefs[:, :, :done].clamp(0, 1), guide])
            yield from (cut(band, slice(row, row + height)) for row in range(0, done, height))
            beliefs = beliefs.roll(-done, dims=2)
            beliefs[:, :, -done:] = 0

    def strip(self, top: int) -> Tensor:
        """The pixels under one row of tiles, 3×rows×columns."""
        rows, padding = self.down.inside(top)
        after = self.across.span(0, self.across.cells)[1] - self.across.pixels
        pixels = padded(self.read(rows.start, rows.stop), padding, (self.across.before, after))
        return torch.from_numpy(pixels).permute(2, 0, 1)

    def tile(self, strip: Tensor, left: int) -> Tensor:
        """One tile of a strip, at the working scale."""
        encoder, step = self.segmenter.encoder, self.across.step
        pixels = strip[:, :, left * step : (left + self.across.length) * step]
        size = self.down.length * encoder.cell, self.across.length * encoder.cell
        return resize_image(pixels, size, encoder.resampling).to(self.segmenter.device)

    def _add(self, beliefs: Tensor, strip: Tensor, feather: Tensor) -> None:
        across, cell = self.across, self.segmenter.encoder.cell
        says = (feather[:, None] * across.blend_weights()[:, None]).to(beliefs.device)
        step = self.segmenter.batch_size(self.down.length * cell, across.length * cell)
        for start in range(0, len(across.starts), step):
            lefts = across.starts[start : start + step]
            *parts, exemplars = self.segmenter(torch.stack([self.tile(strip, x) for x in lefts]))
            for left, tile, say in zip(lefts, torch.stack(parts, 1), says[start:], strict=False):
                beliefs[..., left : left + across.length] += tile * say
            for nearest in exemplars.tolist():
                for rank, image in enumerate(nearest):
                    self.exemplars[image] = min(rank, self.exemplars.get(image, rank))
