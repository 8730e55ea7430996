"""An image's beliefs on its grid of cells, and their decoding a strip of rows at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from pyscene.inference.inputs import FeatureMaps
from pyscene.inference.tiling import TileGrid, padded
from pyscene.model import Segmenter
from pyscene.model.resize import resize_image
from pyscene.model.segmenter import float32_inference
from pyscene.ops.upsampling import upsample, upsample_argmax

HALO, DECODER_HALO = 2, 5
"""Cells beyond a piece that bear on its pixels."""
DECODER_COLUMNS = 128
"""The most that are decoded at once, so that a wide strip's activations stay small."""


class Strip(NamedTuple):
    """Whole rows of cells: the first fields of ``Beliefs``, and the guide's pixels under them."""

    local: Tensor
    global_: Tensor
    fused: Tensor
    context: Tensor
    guide: Tensor

    def cut(self, start: int, stop: int, axis: int = 1) -> "Strip":
        """Some of its rows of cells, or with ``axis=2`` of its columns."""
        cells = self.fused.shape[axis]
        start, stop = max(start, 0), min(stop, cells)
        sides = (part.shape[axis] // cells for part in self)
        return Strip._make(
            p.narrow(axis, start * s, (stop - start) * s) for p, s in zip(self, sides, strict=True)
        )

    @staticmethod
    def stack(strips: list["Strip"]) -> "Strip":
        return Strip._make(concatenated(parts, 1) for parts in zip(*strips, strict=True))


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


class TileSummary(NamedTuple):
    exemplars: Tensor
    descriptor: Tensor
    embeddings: Tensor
    """Of a few cells."""


@dataclass
class ProbabilityMap:
    segmenter: Segmenter
    read: Callable[[int, int], Tensor]
    """Gives the image's rows from the first argument to before the second, as planes of bytes."""
    down: TileGrid
    across: TileGrid
    maps: FeatureMaps | None = None
    strips: Iterable[Strip] = ()
    tiles: list[TileSummary] = field(default_factory=list)

    def is_familiar(self) -> bool | None:
        if not (novelty := self.segmenter.novelty):
            return None
        descriptors = torch.stack([tile.descriptor for tile in self.tiles])
        cells = torch.cat([tile.embeddings for tile in self.tiles[:: -(-len(self.tiles) // 16)]])
        return novelty.is_familiar(self.segmenter.bank, descriptors, cells)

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

    def windows(self, belief: str) -> Iterator[Window]:
        """One field of ``Strip``, from top to bottom. Rows wait until those below have come."""
        down, across, held, start, done = self.down, self.across, list[Strip](), 0, 0
        halo = DECODER_HALO if self.segmenter.decoder else HALO
        first, last = across.span(0, across.cells)
        width, columns = last - first, slice(across.before, across.before + across.pixels)
        for strip in self.strips:
            whole = Strip.stack([*held, strip])
            stop = start + whole.fused.shape[1]
            if (ready := stop if stop == down.cells else stop - halo) > done:
                (origin, end), rows = down.span(start, stop), down.inside(done, ready - done)[0]
                if rows.start < rows.stop:
                    crop = slice(rows.start - origin, rows.stop - origin), columns
                    yield Window(self._upsampled(whole, belief), (end - origin, width), crop)
                done = ready
            held, start = [whole.cut(done - halo - start, stop)], max(done - halo, start)

    def _upsampled(self, strip: Strip, belief: str) -> Tensor:
        segmenter, parts = self.segmenter, []
        with float32_inference(segmenter.device):
            if belief != "fused" or not segmenter.decoder:
                return segmenter.upsample(getattr(strip, belief)[None], strip.guide[None])[0]
            for left in range(0, self.across.cells, DECODER_COLUMNS):
                piece = strip.cut(
                    left - DECODER_HALO, left + DECODER_COLUMNS + DECODER_HALO, axis=2
                )
                fine = segmenter.decode(*(part[None] for part in piece[2:]))[0]
                side = segmenter.decoder.points
                parts.append(
                    fine[..., min(left, DECODER_HALO) * side :][..., : DECODER_COLUMNS * side]
                )
        return concatenated(parts, 2)


def concatenated(parts: Sequence[Tensor], axis: int) -> Tensor:
    """As ``torch.cat``, but one part is not copied."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), axis)
