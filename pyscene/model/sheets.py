"""One image's beliefs for each cell, and the way from them to its pixels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pyscene.model.bands import Band, Pick, Window, windows
from pyscene.model.edges import refine
from pyscene.model.labeller import Labeller
from pyscene.model.tiled import TiledImage


class Piece(NamedTuple):
    """Something that the network saw at once."""

    image: Tensor
    top: int
    left: int
    """Of its first cell, in the whole grid."""
    say: Tensor
    """Its share in the belief of each of its cells."""


class Sheet(ABC):
    labeller: Labeller
    bands: list[Band]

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
    def pieces(self, rows: range, columns: range) -> Iterator[Piece]:
        """Those that hold any of these cells."""


class WholeSheet(Sheet):
    def __init__(
        self, labeller: Labeller, shape: tuple[int, int], image: Tensor, *beliefs: Tensor
    ) -> None:
        """``image`` is at the working scale, and ``beliefs`` are its part of a batch's."""
        self.labeller, self.shape, self.image = labeller, shape, image
        local, global_, joined, self._exemplars = beliefs
        self.grid = joined.shape[1], joined.shape[2]
        self.bands = [Band(local, global_, joined, labeller.guide(image, self.grid))]

    def exemplars(self) -> list[int]:
        return self._exemplars.tolist()

    def windows(self, pick: Pick) -> Iterator[Window]:
        (band,) = self.bands
        yield Window(refine(pick(band), band.guide), self.shape)

    def locate(self, row: int, column: int) -> tuple[float, float]:
        (height, width), (rows, columns) = self.shape, self.grid
        return (row + 0.5) / height * rows, (column + 0.5) / width * columns

    def pieces(self, rows: range, columns: range) -> Iterator[Piece]:
        yield Piece(self.image, 0, 0, torch.ones(self.grid))


class TiledSheet(Sheet):
    def __init__(self, labeller: Labeller, pixels: Tensor) -> None:
        array = pixels.permute(1, 2, 0).cpu().numpy()
        self.labeller = labeller
        self.tiled = TiledImage(labeller, lambda top, foot: array[top:foot], array.shape[:2])
        self.bands = list(self.tiled.bands())

    def exemplars(self) -> list[int]:
        return sorted(self.tiled.exemplars, key=self.tiled.exemplars.__getitem__)

    def windows(self, pick: Pick) -> Iterator[Window]:
        return windows(self.bands, pick, self.tiled.down, self.tiled.across)

    def locate(self, row: int, column: int) -> tuple[float, float]:
        return (row + 0.5) / self.tiled.down.step, (column + 0.5) / self.tiled.across.step

    def pieces(self, rows: range, columns: range) -> Iterator[Piece]:
        down, across = self.tiled.down, self.tiled.across
        for top, vertical in zip(down.starts, down.feathers(), strict=True):
            if rows.start - down.length < top < rows.stop:
                strip = self.tiled.strip(top)
                for left, level in zip(across.starts, across.feathers(), strict=True):
                    if columns.start - across.length < left < columns.stop:
                        yield Piece(self.tiled.tile(strip, left), top, left, vertical.outer(level))
