"""The contextually constrained network of Kekeç et al., and the plain ConvNet it is built on.

Both follow Farabet et al.: three stages of 7×7 filters on a 46×46 patch. With a context learner,
one map for each class takes the place of a free map in the second stage, so the network grows
by the learner's first stage alone.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene.backbones.convnet import CELL, ConvNet, Layer
from pyscene.errors import InputError

FILTER = 7
CONTEXT_STRIDE = 4
"""Pixels between two points of a context map, after the two poolings."""
LEARNER_FIELD = 22
"""Pixels that one such point sees."""
HALO = 21
"""Pixels that the three stages use up on each side."""


class Stages(nn.Module):
    """The three stages, with the same weights on each level of a Laplacian pyramid."""

    def __init__(self, classes: int, widths: Sequence[int], scales: int, planes: int) -> None:
        """``classes`` is the number of context maps, and 0 for the plain ConvNet."""
        super().__init__()
        first, second, third = widths
        dependent = max(second - classes, second // 4)
        self.scales = scales
        layer = functools.partial(Layer, size=FILTER, levels=scales)
        self.dependent = nn.Sequential(
            layer(planes, first, pool=True), layer(first, dependent, pool=True)
        )
        self.learner = None
        if classes:
            self.learner = nn.Sequential(
                layer(planes, first, pool=True), nn.Conv2d(first, classes, FILTER), nn.MaxPool2d(2)
            )
        self.third = layer(dependent + classes, third)

    def pyramid(self, inputs: Tensor) -> list[Tensor]:
        """The levels, finest first, each cut to the same cells and its own ``HALO``."""
        levels = []
        for level in range(self.scales):
            image = inputs
            if level < self.scales - 1:
                inputs = F.avg_pool2d(inputs, 2)
                image = image - F.interpolate(inputs, scale_factor=2, mode="bilinear")
            levels.append(self._cut(image, level))
        return levels

    def true_contexts(self, labels: Tensor) -> list[Tensor]:
        """For each level, the labels at the centres of the learner's points."""
        contexts = []
        for level in range(self.scales):
            step = 2**level
            plane = self._cut(labels[..., step // 2 :: step, step // 2 :: step], level)
            centres = slice(LEARNER_FIELD // 2, 1 - LEARNER_FIELD // 2, CONTEXT_STRIDE)
            contexts.append(plane[..., centres, centres])
        return contexts

    def _cut(self, plane: Tensor, level: int) -> Tensor:
        spare = HALO * (2 ** (self.scales - 1 - level) - 1)
        # The finest level has four outputs to a cell. We compute one, moved to the cell's centre.
        return F.pad(plane, [-spare - (0 if level else CONTEXT_STRIDE // 2)] * 4)

    def contexts(self, images: Sequence[Tensor]) -> list[Tensor]:
        """For each level, the learner's class probabilities, ``CONTEXT_STRIDE`` pixels apart."""
        if self.learner is None:
            return []
        first, second, pool = self.learner
        return [
            pool(second(first(image, level))).softmax(dim=1) for level, image in enumerate(images)
        ]

    def features(self, images: Sequence[Tensor], contexts: Sequence[Tensor]) -> Tensor:
        first, second = self.dependent
        grids = []
        for level, image in enumerate(images):
            maps = second(first(image, level), level)
            if contexts:
                maps = torch.cat([maps, contexts[level].to(maps.dtype)], dim=1)
            if level == 0:
                grids.append(self.third(maps, stride=CELL // CONTEXT_STRIDE))
            else:
                grid = self.third(maps, level)
                grids.append(F.interpolate(grid, grids[0].shape[-2:], mode="bilinear"))
        return torch.cat(grids, dim=1)

    def forward(self, inputs: Tensor) -> Tensor:
        images = self.pyramid(inputs)
        return self.features(images, self.contexts(images))


class ContextNetwork(ConvNet):
    """``Stages`` and a predictor with one hidden layer, whose units are the features."""

    def __init__(
        self,
        num_classes: int,
        context: bool = True,
        scales: int = 1,
        widths: Sequence[int] = (16, 64, 256),
        features: int = 64,
        planes: int = 3,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if scales not in (1, 2, 3):
            raise InputError(f"The pyramid has 1, 2 or 3 scales, not {scales}.")
        stages = Stages(num_classes if context else 0, widths, scales, planes)
        self.layers = nn.Sequential(stages, Layer(scales * widths[-1], features, 1))
        self.classifier = nn.Conv2d(features, num_classes, 1)
        self.margin = 2 * HALO * 2 ** (scales - 1)
        self.multiple = max(CELL, CONTEXT_STRIDE * 2 ** (scales - 1))
        self.tunable = 1

    def context_maps(self, images: Tensor) -> Tensor:
        """The learner's probabilities for each 4×4 square of the images."""
        (points,) = self.stages.contexts(self.stages.pyramid(self.inputs(images))[:1])
        # Two points on each side lie in the margin, and the rest on the corners of the squares.
        return F.avg_pool2d(points[..., 2:-2, 2:-2], 2, stride=1)

    @property
    def stages(self) -> Stages:
        stages = self.layers[0]
        assert isinstance(stages, Stages)
        return stages
