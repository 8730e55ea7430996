"""Run the backbone over the training images, once, and keep what the later stages need."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene import ops
from pyscene.backbones import PretrainedEncoder
from pyscene.data import Sample, fingerprint
from pyscene.model.memory import cell_labels, thin
from pyscene.model.resize import resize_image, resize_labels
from pyscene.model.settings import Settings
from pyscene.model.views import View, views_of
from pyscene.tensorfile import select
from pyscene.training.pretrained.config import PretrainedConfig

POINTS = 4
"""A cell answers for this many points of its mask along each side."""
FEW_VIEWS, MAX_VIEWS = 90, 8
"""A small set is augmented up to the first in all, and to the second for each image."""
TILES, MIN_TILES = 160, 2
"""At a fixed scale, the tiles that the images share, and the fewest that each is given."""
MAX_LESSONS = 512
"""Cells of one view to train on. The rest are much like them."""
UNLABELLED = 16
"""Cells of each view, drawn whatever their labels, from which the metric learns what to keep."""

Record = dict[str, Tensor]


class PatchSamples(NamedTuple):
    """Cells to train on."""

    features: Tensor
    labels: Tensor
    """Cells×POINTS²."""
    weights: Tensor
    """How many cells each one stands for."""
    places: Tensor


class BankFeatures(NamedTuple):
    """What the memory of an image is made from, once there is a metric."""

    features: Tensor
    labels: Tensor
    places: Tensor
    pooled: Tensor
    """The mean feature of each part of the pyramid."""


class ValidationSample(NamedTuple):
    """A whole view, to be labelled by a model that was fitted without it."""

    features: Tensor
    """Rows×columns×F."""
    mask: Tensor
    """With ``POINTS`` points to a cell's side, as has the picture."""
    picture: Tensor
    places: Tensor
    weight: Tensor


Part = TypeVar("Part", PatchSamples, BankFeatures, ValidationSample)


def unpack(record: Record, kind: type[Part]) -> Iterator[Part]:
    """The record's parts of one kind."""
    number = 0
    while tensors := select(record, f"{kind.__name__}.{number}."):
        yield kind(**tensors)
        number += 1


class Extractor:
    def __init__(
        self, encoder: PretrainedEncoder, settings: Settings, recipe: PretrainedConfig, images: int
    ) -> None:
        self.encoder, self.settings, self.recipe = encoder, settings, recipe
        self.tiles = max(TILES // images, MIN_TILES, recipe.views) if settings.scale else 1
        self.views = recipe.views or min(max(FEW_VIEWS // images, 1), MAX_VIEWS)
        room = recipe.feature_megabytes * 10**6 // (2 * len(encoder.mean))
        views = images * max(self.views, self.tiles)
        self.lessons = min(max(room // views, 1), MAX_LESSONS)
        self.capacity = self.lessons * views

    def __call__(self, sample: Sample, examined: bool, rng: np.random.Generator) -> Record:
        """An image's record, which is empty if it has no label."""
        plain = views_of(sample, self.settings, self.encoder, self.tiles)
        if not plain:
            return {}
        more = [
            self._augmented(plain[rng.integers(len(plain))], turn, rng)
            for turn in range(self.views - len(plain))
        ]
        views = [view for view in [*plain, *more] if view.mask.max() >= 0]
        grids = [self._features(view) for view in views]
        parts: list[list[PatchSamples] | list[BankFeatures] | list[ValidationSample]] = [
            list(map(self._lessons, views, grids)),
            [self._keepsakes(plain, grids[: len(plain)])],
            list(map(_exam, plain, grids)) if examined else [],
        ]
        cells = torch.cat([grid.flatten(0, 1) for grid in grids])
        return {
            "cells": cells[
                torch.from_numpy(rng.integers(len(cells), size=UNLABELLED * len(views)))
            ],
            "fingerprint": torch.tensor(
                list(fingerprint(sample.image).encode()), dtype=torch.uint8
            ),
            "area": sum((view.mask >= 0).sum() for view in plain)
            / torch.tensor(self.encoder.cell**2),
        } | {
            f"{type(part).__name__}.{number}.{name}": tensor.clone()
            for kind in parts
            for number, part in enumerate(kind)
            for name, tensor in part._asdict().items()  # type: ignore[attr-defined]
        }

    def _features(self, view: View) -> Tensor:
        image = view.image[None].to(self.encoder.mean.device)
        return self.encoder.features(image)[0].to("cpu", torch.float16)

    def _augmented(self, view: View, turn: int, rng: np.random.Generator) -> View:
        """Zoomed, cut down to the view's own size, and mirrored every other turn."""
        cell, zoom = self.encoder.cell, self.recipe.zoom ** rng.uniform(-1, 1)
        old = view.mask.shape[0] // cell, view.mask.shape[1] // cell
        rows, columns = (max(round(side * zoom), 1) for side in old)
        size = rows * cell, columns * cell
        top, left = (
            int(rng.integers(max(n - o, 0) + 1)) for n, o in zip((rows, columns), old, strict=True)
        )

        def crop(planes: Tensor, unit: int) -> Tensor:
            planes = planes[..., top * unit :, left * unit :][..., : old[0] * unit, : old[1] * unit]
            return planes.flip(-1) if self.recipe.flip and turn % 2 == 0 else planes

        places = F.interpolate(view.places.T.unflatten(1, old)[None], (rows, columns))[0]
        return View(
            crop(resize_image(view.image, size, self.encoder.resampling), cell),
            crop(resize_labels(view.mask, size), cell),
            crop(places, 1).flatten(1).T,
            view.weight,
        )

    def _lessons(self, view: View, grid: Tensor) -> PatchSamples:
        """A sample of the labelled cells that favours those with any of a small class."""
        labels = by_cell(_points(view, grid))
        areas = (labels.long().flatten() + 1).bincount().float()
        areas[0] = torch.inf
        rarest = labels.gather(1, areas[labels.long() + 1].argmin(dim=1, keepdim=True))[:, 0].long()
        kept = thin(rarest, self.lessons)
        weights = (rarest + 1).bincount()[rarest[kept] + 1] / rarest[kept].bincount()[rarest[kept]]
        return PatchSamples(
            grid.flatten(0, 1)[kept], labels[kept], weights * view.weight, view.places[kept]
        )

    def _keepsakes(self, views: list[View], grids: list[Tensor]) -> BankFeatures:
        labels = torch.cat([cell_labels(view.mask, self.encoder.cell).flatten() for view in views])
        kept = thin(labels, self.settings.cells)
        pooled = ops.pyramid_pool(torch.stack(grids).permute(0, 3, 1, 2), self.settings.levels)
        return BankFeatures(
            torch.cat([grid.flatten(0, 1) for grid in grids])[kept],
            labels[kept],
            torch.cat([view.places for view in views])[kept],
            pooled.float().mean(dim=0).view(-1, grids[0].shape[2]),
        )


def by_cell(points: Tensor) -> Tensor:
    """A mask with ``POINTS`` points to a cell's side, as cells×POINTS²."""
    return F.pixel_unshuffle(points[None], POINTS).flatten(1).T


def _points(view: View, grid: Tensor) -> Tensor:
    return resize_labels(view.mask, (grid.shape[0] * POINTS, grid.shape[1] * POINTS))


def _exam(view: View, grid: Tensor) -> ValidationSample:
    mask = _points(view, grid)
    picture = resize_image(view.image, (mask.shape[0], mask.shape[1]))
    return ValidationSample(grid, mask, picture, view.places, torch.tensor(view.weight))
