"""The patch CNN of Shuai et al., section 4.1."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pyscene.backbones.convnet import CELL, ConvNet, Layer
from pyscene.errors import InputError

SUBSAMPLINGS = {"none": 1, "stride": 2, "pool": 2}


class PatchNetwork(ConvNet):
    """A stack of layers on the image's ``planes`` and the distance from the image's centre.

    Each of ``layers`` is (filter size, maps, subsampling); three of them must subsample.
    """

    def __init__(
        self,
        num_classes: int,
        layers: Sequence[tuple[int, int, str]],
        planes: int = 3,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if math.prod(SUBSAMPLINGS.get(how, 0) for *_, how in layers) != CELL:
            raise InputError(
                'Exactly three layers must subsample, by "stride" or "pool"; the others say "none".'
            )
        self.layers = nn.Sequential()
        maps, patch, step = planes + 1, 1, 1
        for size, width, how in layers:
            stride = 2 if how == "stride" else 1
            self.layers.append(Layer(maps, width, size, stride=stride, pool=how == "pool"))
            patch += (size - 1 + (how == "pool")) * step
            maps, step = width, step * SUBSAMPLINGS[how]
        self.classifier = nn.Conv2d(maps, num_classes, 1)
        self.margin = patch - CELL
        self.tunable = len(layers)

    def prepare(self, images: Tensor) -> Tensor:
        batch, _, height, width = images.shape
        reach = 0 if self.tiled else 1
        rows = torch.linspace(-reach, reach, height, device=images.device)
        columns = torch.linspace(-reach, reach, width, device=images.device)
        location = (rows.square()[:, None] + columns.square()).sqrt_()
        return torch.cat([super().prepare(images), location.expand(batch, 1, -1, -1)], dim=1)
