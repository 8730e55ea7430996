"""The cells that the classifier and the metric train on."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.inference.strategies import View
from pyscene.model.memory import thin
from pyscene.model.resize import resize_image, resize_labels
from pyscene.training.cross_validation import POINTS, by_cell

BALANCE = 0.3
"""A class is drawn as its frequency to the power 1 − this, and gets a margin by as much again."""


class PatchSamples(NamedTuple):
    features: Tensor
    labels: Tensor
    """Cells×POINTS²."""
    weights: Tensor
    """How many cells each one stands for."""
    places: Tensor

    @classmethod
    def of(cls, view: View, grid: Tensor, limit: int, thinning: float) -> "PatchSamples":
        """A sample of a view's labelled cells that favours those with any of a small class."""
        labels = by_cell(resize_labels(view.mask, (len(grid) * POINTS, grid.shape[1] * POINTS)))
        areas = (labels.long().flatten() + 1).bincount().float()
        areas[0] = torch.inf
        rarest = labels.gather(1, areas[labels.long() + 1].argmin(dim=1, keepdim=True))[:, 0].long()
        kept = thin(rarest, limit, thinning)
        weights = (rarest + 1).bincount()[rarest[kept] + 1] / rarest[kept].bincount()[rarest[kept]]
        return cls(grid.flatten(0, 1)[kept], labels[kept], weights * view.weight, view.places[kept])


class BalancedSampler:
    """Draws from the ``allowed`` cells, those with rare classes more often."""

    def __init__(self, samples: PatchSamples, allowed: Tensor, num_classes: int) -> None:
        self.samples, self.num_classes = samples, num_classes
        labels, weights = samples.labels.long(), samples.weights * allowed
        points = weights[:, None].expand(labels.shape).flatten().double()
        self.areas = (labels.flatten() + 1).bincount(points, num_classes + 1)[1:].float()
        self.areas /= labels.shape[1]
        """Of each class, in cells."""
        # Label -1 picks the last weight, which is 0.
        self.class_weights = F.pad(self.areas.clamp_min(10) ** -BALANCE, (0, 1))
        chances = self.class_weights[labels].sum(dim=1) * weights
        self._cumulative = chances.double().cumsum(0).numpy()

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Tensor, Tensor]:
        """Features, and their soft labels."""
        steps = rng.random(count) * self._cumulative[-1]
        rows = torch.from_numpy(self._cumulative.searchsorted(steps, side="right"))
        labels = self.samples.labels[rows].long()
        targets = torch.zeros(count, self.num_classes)
        targets.scatter_add_(1, labels.clamp_min(0), self.class_weights[labels])
        return self.samples.features.index_select(0, rows), F.normalize(targets, p=1)


def augmented(
    view: View, zoom: float, flip: bool, cell: int, unit: int, rng: np.random.Generator
) -> View:
    """Zoomed in or out by up to ``zoom``, cropped to its own size, and mirrored if asked.

    Its sides stay multiples of ``unit`` cells.
    """
    zoom = zoom ** rng.uniform(-1, 1)
    old = view.mask.shape[0] // cell, view.mask.shape[1] // cell
    new = [max(round(side * zoom / unit), 1) * unit for side in old]
    top, left = (int(rng.integers(max(n - o, 0) + 1)) for n, o in zip(new, old, strict=True))

    def crop(planes: Tensor, side: int) -> Tensor:
        planes = planes[..., top * side :, left * side :][..., : old[0] * side, : old[1] * side]
        return planes.flip(-1) if flip else planes

    size = new[0] * cell, new[1] * cell
    places = F.interpolate(view.places.T.unflatten(1, old)[None], new)[0]
    return View(
        crop(resize_image(view.image, size, "bicubic"), cell),
        crop(resize_labels(view.mask, size), cell),
        crop(places, 1).flatten(1).T,
        view.weight,
    )
