"""An image's beliefs in bands of whole rows of cells, so that a huge one is never held at once."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from pyscene.model.bilateral import refine
from pyscene.model.tiles import TileGrid
from pyscene.ops.upsampling import upsample, upsample_argmax

HALO = 2
"""Rows of cells beyond a band that bear on its pixels."""


class Strip(NamedTuple):
    local: Tensor
    """Classes×rows×columns, as are the next two."""
    global_: Tensor
    joined: Tensor
    guide: Tensor | None
    """The same cells of the image, for ``edges.refine``."""


class Window(NamedTuple):
    """A belief whose bilinear enlargement to ``size`` holds some whole rows of the image."""

    belief: Tensor
    size: tuple[int, int]
    crop: tuple[slice, slice] | None = None
    """Those rows, and the image's columns, if there are others."""

    def enlarge(self) -> Tensor:
        return self._cropped(upsample(self.belief, *self.size))

    def decide(self) -> tuple[Tensor, Tensor]:
        """The likeliest class of each pixel of ``enlarge``, and its probability."""
        labels, confidence = upsample_argmax(self.belief, *self.size)
        return self._cropped(labels), self._cropped(confidence)

    def _cropped(self, planes: Tensor) -> Tensor:
        return planes if self.crop is None else planes[(..., *self.crop)].contiguous()


Pick = Callable[[Strip], Tensor]


def windows(
    bands: Iterable[Strip], pick: Pick, down: TileGrid, across: TileGrid
) -> Iterator[Window]:
    """Windows that cover a tiled image from top to bottom. Only three bands are held at a time."""
    above, band, top = None, None, 0
    columns = slice(across.before, across.before + across.pixels)
    for below in chain(bands, [None]):
        if band is not None:
            parts = [band]
            if above is not None:
                parts.insert(0, cut(above, slice(-HALO, None)))
            if below is not None:
                parts.append(cut(below, slice(HALO)))
            whole = stack(parts)
            origin = down.span(top - (_rows(parts[0]) if above else 0), 0)[0]
            first, last = down.span(top, top := top + _rows(band))
            first, last = max(first, 0), min(last, down.pixels)
            if first < last:
                yield Window(
                    refine(pick(whole), whole.guide),
                    (_rows(whole) * down.step, across.cells * across.step),
                    (slice(first - origin, last - origin), columns),
                )
        above, band = band, below


def cut(band: Strip, rows: slice) -> Strip:
    start, stop, _ = rows.indices(_rows(band))
    guide = band.guide
    if guide is not None:
        side = guide.shape[1] // _rows(band)
        guide = guide[:, start * side : stop * side]
    return Strip(band.local[:, rows], band.global_[:, rows], band.joined[:, rows], guide)


def stack(bands: list[Strip]) -> Strip:
    parts = zip(*bands, strict=True)
    return Strip._make(None if part[0] is None else torch.cat(part, dim=1) for part in parts)


def _rows(band: Strip) -> int:
    return band.joined.shape[1]
