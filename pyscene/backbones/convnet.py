"""The networks that are trained from scratch: patch classifiers, run as convolutions."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene.backbones.base import Backbone, fingerprint_weights
from pyscene.devices import move
from pyscene.ops.convolution import can_convolve, convolve, winograd_filters

M = TypeVar("M", bound=nn.Module)

CELL = 8
"""Their stride: the side, in pixels, of the square that one feature describes."""


class ConvNet(nn.Module):
    """``layers`` pad nothing, so a cell's feature is exactly what its patch would get alone.

    Attributes:
        margin: How many pixels a patch is wider than its cell.
        tunable: How many of the last layers can run on one cell's patch, and so join the metric.
        multiple: The sides of an image or a crop are multiples of this.
        tiled: Whether it sees tiles, so that nothing may depend on the frame around a patch.
        contrast: A tile's mean and deviation, then the least deviation of a whole image.
    """

    layers: nn.Sequential
    classifier: nn.Conv2d
    margin: int
    tunable: int
    multiple: int = CELL

    def __init__(self, tiled: bool = False, contrast: Sequence[float] = (128, 64, 1)) -> None:
        super().__init__()
        self.tiled, self.contrast = tiled, contrast

    def prepare(self, images: Tensor) -> Tensor:
        """B×C×H×W bytes to input planes, each image with mean 0 and deviation 1."""
        mean, deviation, least = self.contrast
        planes = images.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        if self.tiled:
            return planes.sub_(mean).div_(deviation)
        planes -= _mean(planes)
        return planes.div_(_mean(planes.square()).sqrt().clamp_min(least))

    def inputs(self, images: Tensor) -> Tensor:
        """The input for every cell of B×3×H×W images, with zeros in the margin."""
        planes = F.pad(self.prepare(images), self._sides * 2)
        return planes.contiguous(memory_format=torch.channels_last)

    def without_margin(self, planes: Tensor) -> Tensor:
        return F.pad(planes, [-side for side in self._sides] * 2)

    @property
    def _sides(self) -> list[int]:
        return [self.margin // 2, self.margin - self.margin // 2]

    def forward(self, inputs: Tensor) -> Tensor:
        """Logits, B×classes×rows×columns."""
        return self.classifier(self.layers(inputs))


class Trunk(Backbone):
    """The first ``depth`` layers of a trained ConvNet, which its classifier and metric share."""

    def __init__(self, network: ConvNet, depth: int) -> None:
        super().__init__()
        self.network, self.depth, self.cell, self.strides = network, depth, CELL, [network.multiple]
        self.mean, self.std = ([value / 255] * 3 for value in network.contrast[:2])
        later = nn.Sequential(*list(network.layers)[depth:], network.classifier).modules()
        self.channels = [next(m.in_channels for m in later if isinstance(m, nn.Conv2d))]

    @cached_property
    def identity(self) -> str:
        return f"{fingerprint_weights(self.network)} {self.depth}"

    def on(self, device: torch.device) -> Backbone:
        return Trunk(folded(self.network, device), self.depth)

    def forward(self, images: Tensor) -> Tensor:
        return self.network.layers[: self.depth](self.network.inputs(images))


def folded(module: M, device: torch.device) -> M:
    """A float32 copy for inference, with batch normalisations folded into their convolutions."""
    module = copy.deepcopy(module).float().eval().requires_grad_(False)
    for layer in list(module.modules()):
        if isinstance(layer, Layer):
            layer.fold()
    move(module, device)
    return module


def _mean(planes: Tensor) -> Tensor:
    """Of each image. Rows come first, or threads would share one sum and change its bits."""
    return planes.mean(dim=3, keepdim=True).mean(dim=(1, 2), keepdim=True)


class Layer(nn.Module):
    """Convolution, batch normalisation and ReLU, with 2×2 max pooling if asked.

    The levels of a pyramid share the filters. Their statistics differ widely, so each has a
    normalisation of its own.
    """

    filters: Tensor | None = None
    """For our CPU kernel, once it is folded. It is no buffer, so ``Module.to`` leaves it alone."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        *,
        stride: int = 1,
        pool: bool = False,
        levels: int = 1,
        padding: int = 0,
        batch_norm: bool = True,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, padding, bias=not batch_norm)
        self.norm: nn.Module = nn.BatchNorm2d(outputs) if batch_norm else nn.Identity()
        coarser = [nn.BatchNorm2d(outputs) for _ in range(1, levels) if batch_norm]
        self.coarser_norms = nn.ModuleList(coarser) if coarser else None
        self.pool = pool

    def forward(self, maps: Tensor, level: int = 0, stride: int | None = None) -> Tensor:
        if self.filters is not None and not stride and can_convolve(maps):
            return convolve(maps, self.filters, self.conv)
        maps = F.conv2d(
            maps, self.conv.weight, self.conv.bias, stride or self.conv.stride, self.conv.padding
        )
        norm = self.coarser_norms[level - 1] if level and self.coarser_norms else self.norm
        # Pooling first leaves the normalisation and the ReLU a quarter of the values.
        return norm(F.max_pool2d(maps, 2) if self.pool else maps).relu_()

    def fold(self) -> None:
        """Move a trained normalisation into the convolution, where that changes nothing."""
        if self.coarser_norms or not isinstance(self.norm, nn.BatchNorm2d):
            return
        if self.pool and (self.norm.weight < 0).any():  # it would turn the maximum into a minimum
            return
        self.conv, self.norm = nn.utils.fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()
        self.filters = None if self.pool else winograd_filters(self.conv)
