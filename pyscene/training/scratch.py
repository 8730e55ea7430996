"""Fit a network from random weights: the classifier, then the metric, then the memory."""

import dataclasses
import statistics
from collections.abc import Collection

import torch

from pyscene.backbones import CELL, NETWORKS, Branches, Network
from pyscene.data import Dataset
from pyscene.devices import move
from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.model import Settings
from pyscene.model.editing_memory import remember
from pyscene.model.memory import concatenate
from pyscene.model.serialization import ModelState
from pyscene.training.checkpoint import Checkpoint
from pyscene.training.classifier import train_classifier
from pyscene.training.config import TrainConfig
from pyscene.training.metric import train_metric
from pyscene.training.scales import at_fixed_scale
from pyscene.training.scenes import Scenes
from pyscene.training.trainer import Trainer

MAX_SHORT_SIDE = 256
"""The size of the papers' images, at which a patch takes in enough of a scene."""
MEMORY_CELLS = 360_000
"""The memory's budget, about 13 MB. It is shared evenly among the images."""
MIN_CELLS = 64


def fit_from_scratch(
    data: Dataset,
    settings: Settings,
    recipe: TrainConfig,
    trainer: Trainer,
    checkpoint: StrPath | None,
    given: Collection[str],
) -> ModelState:
    trainer = dataclasses.replace(trainer, checkpoint=Checkpoint(checkpoint))
    settings = _completed(settings, data, given)
    network = _network(settings, len(data.classes))
    move(network, trainer.device)
    samples = trainer.progress.track(data, description="Reading")
    scenes = Scenes(samples, len(data.classes), settings, Branches(network))

    train_classifier(network, scenes, recipe, trainer)
    metric = (
        train_metric(network, scenes, settings, recipe, trainer) if settings.metric_size else None
    )
    encoder = Branches(network, metric)
    ready, parts = encoder.ready(trainer.device), []
    for name, pixels, indices in trainer.progress.track(scenes.sources, description="Memory"):
        parts.append(remember(ready, settings, name, pixels, map(scenes.view, indices)))

    shares = torch.from_numpy(scenes.pixels.sum(axis=0) / scenes.pixels.sum()).float()
    return ModelState(
        settings, data.classes, data.colors, encoder.cpu(), shares, concatenate(parts), {}
    )


def _completed(settings: Settings, data: Dataset, given: Collection[str]) -> Settings:
    if settings.scale:
        settings = at_fixed_scale(settings, settings.scale, CELL, len(data), given)
        settings.architecture["tiled"] = True
    return dataclasses.replace(
        settings,
        short_side=settings.short_side or (MAX_SHORT_SIDE if settings.scale else _short_side(data)),
        cells=settings.cells or max(MEMORY_CELLS // len(data), MIN_CELLS),
    )


def _short_side(data: Dataset) -> int:
    """The images' usual short side, from a sample of them, but no more than the papers'."""
    some = data.subset(range(0, len(data), max(len(data) // 16, 1)))
    return min(statistics.median_low(min(sample.labels.shape) for sample in some), MAX_SHORT_SIDE)


def _network(settings: Settings, num_classes: int) -> Network:
    try:
        return NETWORKS[settings.network](num_classes, **settings.architecture)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{settings.architecture} describes no network: {error}") from error
