"""What the live predictor knows of an image: the backbone's tokens, and filters of its pixels."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.annotate.picture import Picture, nearest
from pyscene.backbones import Backbone
from pyscene.model.resize import resize_image

CELLS, MAX_SIDE, TOKEN_SIZE = 1400, 24, 768
"""An image's cells, the most pixels along one, and the length that tokens are projected to."""
POINTS = 4
"""Along each side of a cell, for work that needs only a sample of the pixels."""
EARLY_LAYER_GAIN = 0.7
COLOR_GAIN, RIDGE_GAIN, ENERGY_GAIN = 0.1, 0.2, 0.1
SIGMAS = (0.7, 1.4, 2.8, 5.6, 11.2)
EXTRA_BANDS = 7
"""Channels for the spectrum of an image with more than three bands."""


class ImageFeatures(NamedTuple):
    shape: tuple[int, int]
    """The image's own height and width."""
    tokens: Tensor
    """Rows×columns×T, at unit length."""
    blocks: Tensor
    """(Rows+1)×(columns+1)×P×side²: the pixels' features, cut at the centres of the cells.

    So each block lies between four tokens. The first feature is 1, and the next three the colour.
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
        *early, last = (F.normalize(layer, dim=2) for layer in maps.split(self.channels, dim=2))
        joined = torch.cat([*(layer * EARLY_LAYER_GAIN for layer in early), last], dim=2)
        return F.normalize(joined @ self.projection, dim=2).half()

    def features(self, picture: Picture, tokens: Tensor) -> ImageFeatures:
        rows, columns = tokens.shape[:2]
        side = min(2 * math.ceil(max(np.divide(picture.shape, (rows, columns))) / 2), MAX_SIDE)
        size = rows * side, columns * side
        planes = filter_bank(picture.resized(size, "bicubic"), self._spectrum(picture, size))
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
        """How groups of neighbouring bands differ from the mean of all."""
        if not self.spectral:
            return []
        planes, (shown, low, gain) = torch.zeros(EXTRA_BANDS, *size), picture.stretch
        if len(shown) != picture.bands.shape[2]:  # the picture is of the visible bands alone
            shown, low, gain = picture.stretch_of(range(picture.bands.shape[2]))
        values = nearest(picture.bands, list(map(min, size, picture.shape))).astype(np.float32)
        scaled = (np.ma.filled(values, 0) - low) * gain
        bands = torch.from_numpy(scaled.clip(0, 255).astype(np.uint8)).permute(2, 0, 1)
        bands = resize_image(bands, size).float()
        groups = bands.sub(bands.mean(0)).tensor_split(min(EXTRA_BANDS, len(bands)))
        planes[: len(groups)] = torch.stack([group.mean(0) for group in groups])
        return list(planes)


def filter_bank(picture: Tensor, spectrum: list[Tensor]) -> list[Tensor]:
    """Colour, differences of Gaussians, Hessian eigenvalues and texture energy, each H×W.

    Colours are on one scale for all images. The others are standardised in each.
    """
    red, green, blue = picture.float()
    greys = [_blur((red + green + blue) / 3, SIGMAS[0])]
    for finer, sigma in pairwise(SIGMAS):
        greys.append(_blur(greys[-1], math.sqrt(sigma**2 - finer**2)))
    chroma = [red - blue, green - (red + blue) / 2]
    colors = [(greys[0] - 128) / 2, *(_blur(plane, SIGMAS[0]) for plane in chroma + spectrum)]
    colors += [(greys[2] - 128) / 2, *(_blur(plane, SIGMAS[2]) for plane in chroma)]

    details = [finer - coarser for finer, coarser in pairwise(greys)]
    ridges = details + [value for grey in greys[:-1] for value in _hessian_eigenvalues(grey)]
    energies = [_blur(details[i].abs(), sigma).add_(0.3).log_() for i, sigma in enumerate((2.5, 4))]
    return [
        *(plane.mul_(COLOR_GAIN / 25) for plane in colors),
        *(_compressed(plane).mul_(RIDGE_GAIN) for plane in ridges),
        *(plane.sub_(plane.mean()).mul_(ENERGY_GAIN / 0.6) for plane in energies),
    ]


def _blur(plane: Tensor, sigma: float) -> Tensor:
    reach = math.ceil(2.5 * sigma)
    taps = (-(torch.arange(-reach, reach + 1) ** 2) / (2 * sigma**2)).softmax(0).tolist()
    for axis, padding in enumerate([(0, 0, reach, reach), (reach, reach, 0, 0)]):
        padded, plane = F.pad(plane[None], padding, "replicate")[0], torch.zeros_like(plane)
        for offset, tap in enumerate(taps):  # faster than a convolution of one channel
            plane.add_(padded.narrow(axis, offset, plane.shape[axis]), alpha=tap)
    return plane


def _hessian_eigenvalues(grey: Tensor) -> tuple[Tensor, Tensor]:
    padded = F.pad(grey[None], [1] * 4, "replicate")[0]
    across, down = padded[1:-1, 2:] + padded[1:-1, :-2], padded[2:, 1:-1] + padded[:-2, 1:-1]
    mixed = (padded[2:, 2:] + padded[:-2, :-2]).sub_(padded[2:, :-2]).sub_(padded[:-2, 2:])
    gap = torch.hypot(across - down, mixed.div_(2))
    trace = across.add_(down).sub_(grey, alpha=4)
    return trace + gap, trace.sub_(gap)


def _compressed(plane: Tensor) -> Tensor:
    """Standardise in place, with a soft limit so that strong edges do not outweigh faint lines."""
    sample = plane[::5, ::5].contiguous()
    middle = sample.median()
    spread = 1.25 * (sample - middle).abs().mean() + 0.01
    return plane.sub_(middle).div_(2 * spread).tanh_().mul_(2)
