"""One image's beliefs for each cell, and the way from them to its pixels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pyscene.model.bilateral import refine
from pyscene.model.segmenter import Segmenter
from pyscene.model.strips import Pick, Strip, Window, windows
from pyscene.model.tiled import TiledImage


class Tile(NamedTuple):
    """Something that the network saw at once."""

    image: Tensor
    top: int
    left: int
    """Of its first cell, in the whole grid."""
    say: Tensor
    """Its share in the belief of each of its cells."""


class ProbabilityMap(ABC):
    segmenter: Segmenter
    bands: list[Strip]

    @abstractmethod
    def exemplars(self) -> list[int]:
        """The images that were consulted, nearest first."""

    @abstractmethod
    def windows(self, pick: Pick) -> Iterator[Window]:
        """From the top of the image to its foot."""

    @abstractmethod
    def locate(self, row: int, column: int) -> tuple[float, float]:
        """The centre of a pixel, in cells from the grid's corner."""

    @abstractmethod
    def pieces(self, rows: range, columns: range) -> Iterator[Tile]:
        """Those that hold any of these cells."""


class SceneMap(ProbabilityMap):
    def __init__(
        self, segmenter: Segmenter, shape: tuple[int, int], image: Tensor, *beliefs: Tensor
    ) -> None:
        """``image`` is at the working scale, and ``beliefs`` are its part of a batch's."""
        self.segmenter, self.shape, self.image = segmenter, shape, image
        local, global_, joined, self._exemplars = beliefs
        self.grid = joined.shape[1], joined.shape[2]
        self.bands = [Strip(local, global_, joined, segmenter.guide(image, self.grid))]

    def exemplars(self) -> list[int]:
        return self._exemplars.tolist()

    def windows(self, pick: Pick) -> Iterator[Window]:
        (band,) = self.bands
        yield Window(refine(pick(band), band.guide), self.shape)

    def locate(self, row: int, column: int) -> tuple[float, float]:
        (height, width), (rows, columns) = self.shape, self.grid
        return (row + 0.5) / height * rows, (column + 0.5) / width * columns

    def pieces(self, rows: range, columns: range) -> Iterator[Tile]:
        yield Tile(self.image, 0, 0, torch.ones(self.grid))


class TiledMap(ProbabilityMap):
    def __init__(self, segmenter: Segmenter, pixels: Tensor) -> None:
        array = pixels.permute(1, 2, 0).cpu().numpy()
        self.segmenter = segmenter
        self.tiled = TiledImage(segmenter, lambda top, foot: array[top:foot], array.shape[:2])
        self.bands = list(self.tiled.bands())

    def exemplars(self) -> list[int]:
        return sorted(self.tiled.exemplars, key=self.tiled.exemplars.__getitem__)

    def windows(self, pick: Pick) -> Iterator[Window]:
        return windows(self.bands, pick, self.tiled.down, self.tiled.across)

    def locate(self, row: int, column: int) -> tuple[float, float]:
        return (row + 0.5) / self.tiled.down.step, (column + 0.5) / self.tiled.across.step

    def pieces(self, rows: range, columns: range) -> Iterator[Tile]:
        down, across = self.tiled.down, self.tiled.across
        for top, vertical in zip(down.starts, down.blend_weights(), strict=True):
            if rows.start - down.length < top < rows.stop:
                strip = self.tiled.strip(top)
                for left, level in zip(across.starts, across.blend_weights(), strict=True):
                    if columns.start - across.length < left < columns.stop:
                        yield Tile(self.tiled.tile(strip, left), top, left, vertical.outer(level))
