"""What the live predictor knows of an image: the backbone's tokens, and filters of its pixels."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene import ops
from pyscene.annotate.picture import Picture, nearest
from pyscene.backbones import Backbone
from pyscene.model.filters import SIGMAS, blur, filter_bank, standardised

CELLS, MAX_SIDE, TOKEN_SIZE = 1400, 24, 384
"""An image's cells, the most pixels along one, and the length that tokens are projected to."""
POINTS = 4
"""Along each side of a cell, for work that needs only a sample of the pixels."""
LAYER_GAINS = (0.3, 0.5, 1, 0.7)
CENTRING, NEIGHBOURS = 0.6, 24
"""Tokens lose this much of their image's mean, so that a class looks more alike between images."""
COLOR_GAIN, CONTRAST_GAIN, BAND_GAIN = 0.05, 0.1, 1.1
FILTER_GAINS = (0.18, 0.18, 0.11, 0.2, 0.13, 0.11, 0.14, 0.08, *[0.17] * 4, *[0.1] * 4)
COLORS, FILTERS = slice(1, 4), slice(7, 7 + len(FILTER_GAINS))
"""Where these lie among a pixel's features, of which the first is 1."""
EXTRA_BANDS = 7
"""Channels for the spectrum of an image with more than three bands."""


class ImageFeatures(NamedTuple):
    shape: tuple[int, int]
    """The image's own height and width."""
    tokens: Tensor
    """Rows×columns×T, at unit length."""
    blocks: Tensor
    """(Rows+1)×(columns+1)×P×side²: the pixels' features, cut at the centres of the cells.

    So each block lies between four tokens.
    """
    points: Tensor
    """P×h×w: those features at each cell's `POINTS`."""

    @property
    def side(self) -> int:
        return math.isqrt(self.blocks.shape[3])

    @property
    def size(self) -> tuple[int, int]:
        """The height and width at which the prediction is made."""
        return len(self.tokens) * self.side, self.tokens.shape[1] * self.side

    def locate(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """From N×2 rows and columns of the image to those of the prediction."""
        zoom = torch.tensor(self.size) / torch.tensor(self.shape)
        rows, columns = ((places + 0.5) * zoom).long().T
        return rows, columns

    def interpolate(self, grid: Tensor, places: Tensor) -> Tensor:
        """Rows×columns×D values, at N×2 rows and columns of the image."""
        xy = ((places + 0.5) / torch.tensor(self.shape) * 2 - 1).flip(1)[None, None]
        planes = grid.permute(2, 0, 1)[None]
        return F.grid_sample(planes, xy, padding_mode="border", align_corners=False)[0, :, 0].T

    def at(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """The N×T tokens and the N×P pixel features at N×2 rows and columns of the image."""
        side = self.side
        y, x = (axis + side // 2 for axis in self.locate(places))
        pixels = self.blocks[y // side, x // side, :, y % side * side + x % side]
        return F.normalize(self.interpolate(self.tokens, places).contiguous()), pixels


class Extractor:
    """`spectral` says whether the folder's images have more than three bands."""

    def __init__(self, backbone: Backbone, device: torch.device, spectral: bool) -> None:
        self.backbone, self.device, self.spectral = backbone.on(device), device, spectral
        self.channels = list(backbone.channels)
        count = sum(self.channels)
        noise = torch.randn(
            count, min(count, TOKEN_SIZE), generator=torch.Generator().manual_seed(0)
        )
        self.projection = torch.linalg.qr(noise)[0]

    @torch.no_grad()
    def tokens(self, picture: Picture) -> Tensor:
        (height, width), multiple = picture.shape, self.backbone.multiple
        unit = multiple // self.backbone.cell
        zoom = math.sqrt(CELLS / (height * width)) / unit
        rows, columns = (min(max(round(s * zoom), 1), CELLS // unit) for s in picture.shape)
        image = picture.resized((rows * multiple, columns * multiple), "bicubic")
        maps = self.backbone(image[None].to(self.device))[0].permute(1, 2, 0).float().cpu()
        layers = zip(maps.split(self.channels, dim=2), LAYER_GAINS, strict=False)
        joined = torch.cat([F.normalize(layer, dim=2) * gain for layer, gain in layers], dim=2)
        tokens = F.normalize(joined.flatten(0, 1) @ self.projection)
        tokens = _denoised(F.normalize(tokens - CENTRING * tokens.mean(0)))
        return tokens.unflatten(0, maps.shape[:2]).half()

    def features(self, picture: Picture, tokens: Tensor) -> ImageFeatures:
        rows, columns = tokens.shape[:2]
        side = min(2 * math.ceil(max(np.divide(picture.shape, (rows, columns))) / 2), MAX_SIDE)
        size = rows * side, columns * side
        planes = pixel_features(picture.resized(size, "bicubic")) + self._spectrum(picture, size)
        # NumPy asks for huge pages, which are several times quicker to fill.
        blocks = torch.from_numpy(
            np.ones((rows + 1, columns + 1, 1 + len(planes), side, side), "f4")
        )
        for index, plane in enumerate(planes, 1):
            padded = F.pad(plane[None], [side // 2] * 4, "replicate")
            blocks[:, :, index] = padded.view(rows + 1, side, columns + 1, side).transpose(1, 2)
        sampled = [nearest(plane.numpy(), (rows * POINTS, columns * POINTS)) for plane in planes]
        points = np.dstack([np.ones_like(sampled[0]), *sampled]).transpose(2, 0, 1)
        return ImageFeatures(picture.shape, tokens.float(), blocks.flatten(3), torch.tensor(points))

    def _spectrum(self, picture: Picture, size: tuple[int, int]) -> list[Tensor]:
        """Log ratios of groups of neighbouring bands to the mean of all, and that mean.

        Like the indices of remote sensing, ratios tell dark surfaces apart.
        """
        if not self.spectral:
            return []
        planes, (shown, low, gain) = torch.zeros(EXTRA_BANDS + 1, *size), picture.stretch
        if len(shown) != picture.bands.shape[2]:  # the picture is of the visible bands alone
            shown, low, gain = picture.stretch_of(range(picture.bands.shape[2]))
        values = nearest(picture.bands, list(map(min, size, picture.shape))).astype(np.float32)
        scaled = ((np.ma.filled(values, 0) - low) * gain).clip(0, 500).astype(np.float32)
        logs = torch.from_numpy(scaled).add_(8).log_().sub_(4)
        mean, groups = logs.mean(2), logs.tensor_split(min(EXTRA_BANDS, logs.shape[2]), dim=2)
        found = torch.stack([mean, *(group.mean(2) - mean for group in groups)])
        planes[: len(found)] = F.interpolate(found[None], size, mode="bilinear")[0]
        return [blur(plane, 1).mul_(BAND_GAIN) for plane in planes]


def pixel_features(picture: Tensor) -> list[Tensor]:
    """From 3×H×W bytes: colour on one scale for all images, colour within this one, and filters."""
    red, green, blue = picture.float()
    grey, chroma = 0.3 * red + 0.59 * green + 0.11 * blue, [red - blue, green - (red + blue) / 2]
    colors = [blur(plane, SIGMAS[0]) for plane in ((grey - 128) / 2, *chroma)]
    contrasts = [2 * colors[0], *(plane - blur(plane, SIGMAS[-1]) for plane in colors[1:])]
    return [
        *(plane.mul_(COLOR_GAIN / 25) for plane in colors),
        *(standardised(plane).mul_(CONTRAST_GAIN) for plane in contrasts),
        *map(Tensor.mul_, filter_bank(grey), FILTER_GAINS),
    ]


def _denoised(tokens: Tensor) -> Tensor:
    """Mix N×T tokens with the mean of their like, by two steps of diffusion on their kNN graph."""
    distances, cells = ops.knn(tokens, tokens, NEIGHBOURS)
    weights, mean = (-2.5 * distances.square()).softmax(1), tokens
    for _ in range(2):
        mean = F.embedding_bag(cells, mean, per_sample_weights=weights, mode="sum")
    return F.normalize(tokens + F.normalize(mean))
