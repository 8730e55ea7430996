"""Train a network from random weights: the classifier, then the metric."""

import dataclasses
import statistics
from collections.abc import Callable, Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from pyscene.backbones import CELL, NETWORKS
from pyscene.backbones.convnet import folded
from pyscene.data import Dataset
from pyscene.devices import mixed_precision, move
from pyscene.errors import InputError
from pyscene.inference.inputs import FeatureMaps
from pyscene.inference.strategies import View
from pyscene.model import Settings
from pyscene.model.heads import ConvNetHeads, Heads
from pyscene.model.memory import BankFeatures
from pyscene.model.scaling import BandScaling
from pyscene.training.base import Training
from pyscene.training.cache import flatten
from pyscene.training.cross_validation import Folds
from pyscene.training.scales import for_tiles
from pyscene.training.scratch.classifier import train_classifier
from pyscene.training.scratch.config import TrainConfig
from pyscene.training.scratch.metric import train_metric
from pyscene.training.scratch.views import CachedViews
from pyscene.training.trainer import Trainer

MAX_SHORT_SIDE = 256
"""The size of the papers' images, at which a patch takes in enough of a scene."""
MEMORY_CELLS, MIN_CELLS = 360_000, 64
"""The memory's budget, about 13 MB, which is shared evenly among the images."""


class ScratchTraining(Training):
    def __init__(
        self,
        settings: Settings,
        config: TrainConfig,
        data: Dataset,
        scaling: BandScaling,
        given: Collection[str],
        seed: int,
        device: torch.device,
    ) -> None:
        settings = for_tiles(settings, CELL, len(data), given)
        tiled = bool(settings.scale)
        self.settings = settings = dataclasses.replace(
            settings,
            architecture=settings.architecture | {"tiled": tiled, "planes": scaling.planes},
            short_side=settings.short_side or (MAX_SHORT_SIDE if tiled else _short_side(data)),
            cells=settings.cells or max(MEMORY_CELLS // len(data), MIN_CELLS),
        )
        try:
            self.network = NETWORKS[settings.network](len(data.classes), **settings.architecture)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{settings.architecture} describes no network: {error}") from error
        move(self.network, device)
        self.config, self.device, self.backbone = config, device, ConvNetHeads(self.network).trunk()
        self.tiles, self.folds = settings.added_tiles, Folds(len(data), 0, len(data.classes), seed)
        self.key = self.tiles, repr(self.network)

    def record(
        self,
        index: int,
        views: Callable[..., list[View]],
        kept: FeatureMaps | None,
        rng: np.random.Generator,
    ) -> dict[str, Tensor]:
        return flatten("view", views())

    def prepare(self, trainer: Trainer, images: Sequence[int]) -> None:
        self.views = CachedViews(trainer.cache, images, self.network.classifier.out_channels)

    def train(self, trainer: Trainer, fold: int | None) -> tuple[Heads, Tensor]:
        network, views, settings = self.network, self.views, self.settings
        train_classifier(network, views, settings.short_side, self.config, trainer)
        metric = (
            train_metric(network, views, settings, self.config, trainer)
            if settings.metric_size
            else None
        )
        heads = ConvNetHeads(network, metric)
        self.backbone, self.ready = heads.trunk(), folded(heads, self.device)
        return heads, torch.from_numpy(views.pixels.sum(axis=0) / views.pixels.sum()).float()

    def bank_features(self, image: int) -> BankFeatures:
        trunk, views = self.ready.trunk(), self.views.of_image(image)
        parts = (
            (trunk(view.image[None].to(self.device))[0], view.mask, view.places) for view in views
        )
        with mixed_precision(self.device):  # the keys are rounded to int8 anyway
            return BankFeatures.of(self.ready, self.settings, self.settings.cells, parts)


def _short_side(data: Dataset) -> int:
    """The images' usual short side, from a sample of them, but no more than the papers'."""
    some = data.subset(range(0, len(data), max(len(data) // 16, 1)))
    return min(statistics.median_low(min(sample.labels.shape) for sample in some), MAX_SHORT_SIDE)
