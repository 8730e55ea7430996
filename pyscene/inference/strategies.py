"""The two ways in which a model covers an image: as a whole scene, or by a sliding window."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.backbones import Backbone
from pyscene.inference.inputs import Photo, extract
from pyscene.inference.probability_map import ProbabilityMap, Strip, TileSummary
from pyscene.inference.tiling import TileGrid, padded
from pyscene.model import Beliefs, Segmenter, Settings
from pyscene.model.novelty import spread_evenly
from pyscene.model.resize import cell_step, resize_image, resize_labels, working_size
from pyscene.model.segmenter import float32_inference

BATCH_PIXELS = {"cpu": 2 * 256**2, "cuda": 128 * 256**2}
STRIP_VALUES = 1 << 24
"""Classes×points in a decoded strip, which bounds its memory."""


class View(NamedTuple):
    """A piece of a labelled image that a model learns from: the whole scene, or a tile."""

    image: Tensor
    """Planes×H×W bytes at the working scale."""
    mask: Tensor
    """H×W int16."""
    places: Tensor
    """Cells×2: where each cell lies, down and across the whole image, from 0 to 1."""
    weight: float = 1.0
    """How many tiles this one stands for."""


class Strategy(ABC):
    tiled: bool

    def __init__(self, settings: Settings, backbone: Backbone) -> None:
        self.settings, self.cell, self.multiple = settings, backbone.cell, backbone.multiple

    @staticmethod
    def of(settings: Settings, backbone: Backbone) -> "Strategy":
        return (SlidingWindow if settings.scale else WholeScene)(settings, backbone)

    @abstractmethod
    def grids(
        self, shape: Sequence[int], overlap: float = 0, shift: Sequence[int] = (0, 0)
    ) -> list[TileGrid]:
        """The tiles down and across an image of this height and width."""

    @abstractmethod
    def predict(self, maps: list[ProbabilityMap]) -> None:
        """Fill in the strips."""

    def probability_maps(self, segmenter: Segmenter, photos: list[Photo]) -> list[ProbabilityMap]:
        maps = []
        for photo in photos:
            down, across = self.grids(photo.pixels.shape[1:], self.settings.overlap)
            maps.append(ProbabilityMap(segmenter, photo.rows, down, across, photo.maps))
        self.predict(maps)
        return maps

    def views(self, pixels: Tensor, labels: np.ndarray, limit: int, cell: int = 0) -> list[View]:
        """At most ``limit`` views with a labelled pixel. Those with rare classes come first.

        They have ``cell`` pixels to a cell's side; by default the backbone's.
        """
        cell = cell or self.cell
        down, across = self.grids(labels.shape)
        corners = [(top, left) for top in down.starts for left in across.starts]
        masks = [labels[down.inside(top)[0], across.inside(left)[0]] for top, left in corners]
        views, size = [], (down.length * cell, across.length * cell)
        for index, weight in _priority_sample(masks, limit):
            top, left = corners[index]
            (rows, above), (columns, beside) = down.inside(top), across.inside(left)
            image = padded(pixels[:, rows, columns], above, beside)
            mask = F.pad(torch.tensor(masks[index], dtype=torch.int16), [*beside, *above], value=-1)
            places = torch.cartesian_prod(down.places(top), across.places(left))
            image = resize_image(image, size, self.settings.resampling)
            views.append(View(image, resize_labels(mask, size), places, weight))
        return views

    def _batches(
        self, tiles: list[tuple[ProbabilityMap, Tensor]]
    ) -> Iterator[tuple[Tensor, Beliefs]]:
        """Tiles of one size, each with its image's map, to each one's image and beliefs."""
        segmenter = tiles[0][0].segmenter
        step = max(BATCH_PIXELS[segmenter.device.type] // tiles[0][1][0].numel(), 1)
        for start in range(0, len(tiles), step):
            owners, parts = zip(*tiles[start : start + step], strict=True)
            with float32_inference(segmenter.device):
                images = torch.stack(parts)
                features = extract(segmenter.backbone, images, [owner.maps for owner in owners])
                beliefs = segmenter.believe(encoding := segmenter.encode(images, features))
            cells = spread_evenly(encoding.embeddings.flatten(2).mT)
            for owner, *summary in zip(
                owners, beliefs.exemplars, encoding.descriptors, cells, strict=True
            ):
                owner.tiles.append(TileSummary(*summary))
            yield from zip(parts, map(Beliefs._make, zip(*beliefs, strict=True)), strict=True)


class WholeScene(Strategy):
    """Resize each image to one short side. Images that then have the same size are batched."""

    tiled = False

    def __str__(self) -> str:
        return f"whole scenes, with a short side of {self.settings.short_side} pixels"

    def grids(
        self, shape: Sequence[int], overlap: float = 0, shift: Sequence[int] = (0, 0)
    ) -> list[TileGrid]:
        cells = [side // self.cell for side in working_size(shape, self.settings, self.multiple)]
        return [TileGrid(side, side / n, n, n) for side, n in zip(shape, cells, strict=True)]

    def predict(self, maps: list[ProbabilityMap]) -> None:
        groups = defaultdict(list)
        for one in maps:
            groups[one.down.cells, one.across.cells].append(
                (one, one.tile(one.rows_of_tiles(0), 0))
            )
        for tiles in groups.values():
            for (one, _), (image, beliefs) in zip(tiles, self._batches(tiles), strict=True):
                pixels = one.rows_of_tiles(0) if one.segmenter.decoder else image
                guide = one.segmenter.guide(pixels, (one.down.cells, one.across.cells))
                one.strips = [Strip._make([*beliefs[:4], guide])]


class SlidingWindow(Strategy):
    """Enlarge every image by one factor, and blend the beliefs of overlapping tiles."""

    tiled = True

    def __str__(self) -> str:
        return f"fixed at {self.settings.scale:.3g}, in tiles of {self.settings.short_side} pixels"

    def grids(
        self, shape: Sequence[int], overlap: float = 0, shift: Sequence[int] = (0, 0)
    ) -> list[TileGrid]:
        step, unit = cell_step(self.settings.scale, self.cell), self.multiple // self.cell
        grids = []
        for pixels, offset in zip(shape, shift, strict=True):
            moved, before = divmod(offset, step)
            cells = -(-(before + pixels) // (step * unit)) * unit
            length = min(max(self.settings.short_side // self.multiple, 1) * unit, cells)
            stride, last = length - round(overlap * length), cells - length
            starts = tuple(sorted({0, *range(-moved % stride, last, stride), last}))
            grids.append(TileGrid(pixels, step, cells, length, starts, before, overlap))
        return grids

    def predict(self, maps: list[ProbabilityMap]) -> None:
        for one in maps:
            one.strips = list(self.strips(one))

    def strips(self, image: ProbabilityMap) -> Iterator[Strip]:
        """Each strip as soon as the last row of tiles over it is done."""
        down, across, segmenter = image.down, image.across, image.segmenter
        classes, level = len(segmenter.state.classes), across.blend_weights()[:, None]
        points = segmenter.decoder.points if segmenter.decoder else 4
        height = max(STRIP_VALUES // (classes * across.cells * points**2), 2)
        nexts, total = [*down.starts[1:], down.cells], None
        for top, next_top, vertical in zip(down.starts, nexts, down.blend_weights(), strict=True):
            pixels, done = image.rows_of_tiles(top), next_top - top
            tiles = self._batches([(image, image.tile(pixels, left)) for left in across.starts])
            weights = (vertical[:, None] * level).to(segmenter.device)
            for left, weight, (_, beliefs) in zip(across.starts, weights, tiles, strict=True):
                planes = torch.cat(beliefs[:4])
                if total is None:
                    total = planes.new_zeros(len(planes), down.length, across.cells)
                total[..., left : left + across.length] += planes * weight
            assert total is not None
            blended = total[: 3 * classes, :done].clamp(0, 1)
            context = total[3 * classes :, :done].clone()
            guide = segmenter.guide(pixels[:, : round(done * down.step)], (done, across.cells))
            strip = Strip._make([*blended.chunk(3), context, guide])
            yield from (strip.cut(row, row + height) for row in range(0, done, height))
            total = total.roll(-done, dims=1)
            total[:, -done:] = 0


def _priority_sample(masks: list[np.ndarray], limit: int) -> list[tuple[int, float]]:
    """At most ``limit`` tiles, each with the inverse of its chance.

    Each class has the same total chance, spread over the tiles as its pixels are.
    """
    size = max(int(mask.max()) for mask in masks) + 2
    if len(masks) == 1:
        return [(0, 1.0)] * (size > 1)
    counts = np.array([np.bincount(mask.ravel() + 1, minlength=size)[1:] for mask in masks])
    worth = (counts / counts.sum(axis=0).clip(1)).sum(axis=1)
    priority = worth / np.random.default_rng(0).uniform(1e-9, 1, len(masks))
    order = np.argsort(-priority, kind="stable")
    bar = priority[order[limit]] if limit < len(masks) else 0
    return [(i, max(bar / worth[i], 1.0)) for i in sorted(order[:limit].tolist()) if worth[i]]
