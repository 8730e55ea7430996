"""The contextually constrained network of Kekeç et al., and the plain ConvNet it is built on.

Both follow Farabet et al.: three stages of 7×7 filters on a 46×46 patch. The context learner is a
classifier beside the second stage, and the third stage reads its class probabilities.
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

    def __init__(
        self,
        classes: int,
        widths: Sequence[int],
        scales: int,
        planes: int,
        shared: bool,
        batch_norm: bool,
    ) -> None:
        """``classes`` is the number of context maps, and 0 for the plain ConvNet."""
        super().__init__()
        first, second, third = widths
        stacked = 0 if shared else classes
        free = max(second - stacked, second // 4)
        self.scales, self.shared = scales, shared
        layer = functools.partial(Layer, size=FILTER, levels=scales, batch_norm=batch_norm)
        self.dependent = nn.Sequential(
            layer(planes, first, pool=True), layer(first, free, pool=True)
        )
        self.learner = self.projection = None
        if classes:
            own = nn.Identity() if shared else layer(planes, first, pool=True)
            self.learner = nn.Sequential(own, nn.Conv2d(first, classes, FILTER), nn.MaxPool2d(2))
        if classes and shared:
            self.projection = nn.Conv2d(classes, free, 1, bias=False)
            nn.init.zeros_(self.projection.weight)
        self.third = layer(free + stacked, third)

    def learner_layers(self) -> nn.ModuleList:
        """The context learner's first stage, its class filters and its pooling."""
        assert self.learner is not None
        own, *rest = self.learner
        return nn.ModuleList([self.dependent[0] if self.shared else own, *rest])

    def pyramid(self, inputs: Tensor) -> list[Tensor]:
        """The levels, finest first, each cut to the same cells and its own ``HALO``."""
        levels = []
        for level in range(self.scales - 1):
            image, inputs = self._cut(inputs, level), F.avg_pool2d(inputs, 2)
            # Most of a training crop is the coarser levels' margin, which is not worth upsampling.
            unused = self._spare(level) // 2 - 1
            blurred = F.interpolate(F.pad(inputs, [-unused] * 4), scale_factor=2, mode="bilinear")
            levels.append(image - F.pad(blurred, [2 * unused - self._spare(level)] * 4))
        return [*levels, self._cut(inputs, self.scales - 1)]

    def true_contexts(self, labels: Tensor) -> list[Tensor]:
        """For each level, the labels at the centres of the learner's points."""
        contexts = []
        for level in range(self.scales):
            step = 2**level
            plane = self._cut(labels[..., step // 2 :: step, step // 2 :: step], level)
            centres = slice(LEARNER_FIELD // 2, 1 - LEARNER_FIELD // 2, CONTEXT_STRIDE)
            contexts.append(plane[..., centres, centres])
        return contexts

    def _spare(self, level: int) -> int:
        """Pixels on each side of a level that only the coarser levels read."""
        # The finest level has four outputs to a cell. We compute one, moved to the cell's centre.
        return HALO * (2 ** (self.scales - 1 - level) - 1) + (0 if level else CONTEXT_STRIDE // 2)

    def _cut(self, plane: Tensor, level: int) -> Tensor:
        return F.pad(plane, [-self._spare(level)] * 4)

    def contexts(self, inputs: Tensor) -> list[Tensor]:
        """For each level, the learner's class probabilities, ``CONTEXT_STRIDE`` pixels apart."""
        return [self._context(image, level) for level, image in enumerate(self.pyramid(inputs))]

    def _context(self, image: Tensor, level: int, early: Tensor | None = None) -> Tensor:
        first, second, pool = self.learner_layers()
        if early is None or not self.shared:
            early = first(image, level)
        return pool(second(early)).softmax(dim=1)

    def features_and_contexts(
        self, inputs: Tensor, truths: Sequence[Tensor] = ()
    ) -> tuple[Tensor, list[Tensor]]:
        """``truths`` replace the learner's maps where they are one-hot, and are 0 elsewhere."""
        first, second = self.dependent
        grids, contexts = [], []
        for level, image in enumerate(self.pyramid(inputs)):
            early = first(image, level)
            maps = second(early, level)
            if self.learner is not None:
                contexts.append(context := self._context(image, level, early))
                if truths:
                    context = truths[level].where(truths[level].any(dim=1, keepdim=True), context)
                if self.projection is None:
                    maps = torch.cat([maps, context.to(maps.dtype)], dim=1)
                else:
                    maps = maps + self.projection(context)
            if level == 0:
                grids.append(self.third(maps, stride=CELL // CONTEXT_STRIDE))
            else:
                grid = self.third(maps, level)
                grids.append(F.interpolate(grid, grids[0].shape[-2:], mode="bilinear"))
        return torch.cat(grids, dim=1), contexts

    def forward(self, inputs: Tensor) -> Tensor:
        return self.features_and_contexts(inputs)[0]


class ContextNetwork(ConvNet):
    """``Stages`` and a predictor with one hidden layer, whose units are the features.

    With ``shared_stage`` the learner and the free maps have one first stage, and a projection of
    the context maps is added to the free ones. Without it the learner has a first stage of its
    own, and its maps replace as many free ones. A model file that does not say has the latter.
    """

    def __init__(
        self,
        num_classes: int,
        context: bool = True,
        scales: int = 1,
        widths: Sequence[int] = (16, 64, 256),
        features: int = 64,
        planes: int = 3,
        shared_stage: bool = False,
        batch_norm: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if scales not in (1, 2, 3):
            raise InputError(f"The pyramid has 1, 2 or 3 scales, not {scales}.")
        maps = num_classes if context else 0
        self.layers = nn.Sequential(
            Stages(maps, widths, scales, planes, shared_stage, batch_norm),
            Layer(scales * widths[-1], features, 1, batch_norm=batch_norm),
        )
        self.classifier = nn.Conv2d(features, num_classes, 1)
        self.margin = 2 * HALO * 2 ** (scales - 1)
        self.multiple = max(CELL, CONTEXT_STRIDE * 2 ** (scales - 1))
        self.tunable = 1

    def context_maps(self, images: Tensor) -> Tensor:
        """The learner's probabilities for each 4×4 square of the images, averaged over levels."""
        finest, *coarser = self.stages.contexts(self.inputs(images))
        # Two points on each side lie in the margin, and the rest on the corners of the squares.
        maps = F.avg_pool2d(finest[..., 2:-2, 2:-2], 2, stride=1)
        for points in coarser:  # three lie in the margin, and the rest on the squares' centres
            maps = maps + F.interpolate(points[..., 3:-3, 3:-3], maps.shape[-2:], mode="bilinear")
        return maps / self.stages.scales

    @property
    def stages(self) -> Stages:
        stages = self.layers[0]
        assert isinstance(stages, Stages)
        return stages
