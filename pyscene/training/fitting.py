"""Fit a model: the classifier, then the metric, then the memory."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any

import torch
from rich.console import Console
from rich.progress import Progress

from pyscene.data import Dataset, as_dataset
from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.model import Model, Settings
from pyscene.model.devices import Device, choose_device, move
from pyscene.model.file import Contents
from pyscene.model.labeller import remember
from pyscene.model.memory import Memory, concatenate
from pyscene.networks import NETWORKS, Encoder, Network
from pyscene.training.checkpoint import Checkpoint
from pyscene.training.classifier import train_classifier
from pyscene.training.metric import train_metric
from pyscene.training.presets import PRESETS
from pyscene.training.scenes import Scenes
from pyscene.training.trainer import Trainer

MAX_SHORT_SIDE = 256
"""The size of the papers' images, at which a patch takes in enough of a scene."""
MEMORY_CELLS = 360_000
"""The memory's budget, about 13 MB. It is shared evenly among the images."""
MIN_CELLS = 64


def fit(
    data: Any,
    *,
    preset: str = "paper",
    classes: Sequence[str] | None = None,
    epochs: int | None = None,
    seed: int = 0,
    device: Device = None,
    checkpoint: StrPath | None = None,
    progress: bool = True,
    **settings: Any,
) -> Model:
    """Train a model on labelled images, and remember them.

    Args:
        data: A dataset, a path that ``open_dataset`` reads, or (image, labels) pairs.
        preset: A key of ``PRESETS``.
        classes: The class names of the pairs' labels.
        epochs: Passes over the images; by default the preset's.
        seed: With the same data, machine and number of threads, a seed gives the same model.
        device: By default a GPU that the kernels were built for, else the CPU.
        checkpoint: A file that is written as training goes, and resumed from if it exists.
        progress: Whether to show progress on standard error.
        **settings: Changes to the preset; docs/settings.md lists them.
    """
    if preset not in PRESETS:
        raise InputError(f"The presets are {', '.join(PRESETS)}; there is no {preset!r}.")
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"The seed must be a whole number, 0 or more, not {seed!r}.")
    chosen, recipe = PRESETS[preset].changed(
        **settings, **{} if epochs is None else {"epochs": epochs}
    )
    bars = Progress(console=Console(stderr=True), disable=not progress)
    trainer = Trainer(seed, choose_device(device), Checkpoint(checkpoint), bars)
    data = as_dataset(data, classes=classes)
    chosen = dataclasses.replace(
        chosen,
        short_side=chosen.short_side or _short_side(data),
        cells=chosen.cells or max(MEMORY_CELLS // len(data), MIN_CELLS),
    )

    with bars, torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        torch.default_generator.manual_seed(seed)
        network = _network(chosen, len(data.classes))
        move(network, trainer.device)
        samples = bars.track(data, description="Reading")
        scenes = Scenes(samples, len(data.classes), chosen.short_side, network.multiple)
        train_classifier(network, scenes, recipe, trainer)
        metric = (
            train_metric(network, scenes, chosen, recipe, trainer) if chosen.metric_size else None
        )
        encoder = Encoder(network, metric)
        memory = _memory(encoder.folded(), scenes, chosen, trainer)

    learned = torch.from_numpy(scenes.pixels.any(axis=0))
    record = {"preset": preset, "seed": seed, "images": len(scenes), **vars(recipe)}
    contents = Contents(chosen, data.classes, data.colors, encoder.cpu(), learned, memory, record)
    return Model(contents, trainer.device)


def _short_side(data: Dataset) -> int:
    """The images' usual short side, from a sample of them, but no more than the papers'."""
    some = data.subset(range(0, len(data), max(len(data) // 16, 1)))
    return min(statistics.median_low(min(sample.labels.shape) for sample in some), MAX_SHORT_SIDE)


def _network(settings: Settings, num_classes: int) -> Network:
    try:
        return NETWORKS[settings.network](num_classes, **settings.architecture)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{settings.architecture} describes no network: {error}") from error


def _memory(encoder: Encoder, scenes: Scenes, settings: Settings, trainer: Trainer) -> Memory:
    parts = []
    for index in trainer.progress.track(range(len(scenes)), description="Memory"):
        name, pixels = scenes.names[index], scenes.fingerprints[index]
        image, mask = scenes.image(index).to(trainer.device), scenes.labels(index)
        parts.append(remember(encoder, settings, name, pixels, image, mask))
    return concatenate(parts)
