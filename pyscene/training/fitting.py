"""Fit a model by one of the presets."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import torch
from rich.console import Console
from rich.progress import Progress

from pyscene.data import Dataset, as_dataset
from pyscene.data.names import printable
from pyscene.devices import Device, choose_device
from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.model import Model
from pyscene.training.checkpoint import Checkpoint
from pyscene.training.config import TrainConfig
from pyscene.training.presets import PRESETS
from pyscene.training.pretrained import fit_on_backbone
from pyscene.training.scratch import fit_from_scratch
from pyscene.training.trainer import Trainer


def fit(
    data: Any,
    *,
    preset: str = "dinov2",
    classes: Sequence[str] | None = None,
    epochs: int | None = None,
    scale: float | None = None,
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
        epochs: How long to train; by default the preset's.
        scale: Enlarge every image by this (1 keeps its pixels) and work in tiles. 0 sees each
            scene whole. By default "dinov2" chooses by the sizes of the annotated objects.
        seed: With the same data, machine and number of threads, a seed gives the same model.
        device: By default a GPU that the kernels were built for, else the CPU.
        checkpoint: A file that is written as training goes, and resumed from if it exists.
        progress: Whether to show progress, and at the end a report, on standard error.
        **settings: Changes to the preset; docs/settings.md lists them.
    """
    if preset not in PRESETS:
        raise InputError(f"The presets are {', '.join(PRESETS)}; there is no {preset!r}.")
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"The seed must be a whole number, 0 or more, not {seed!r}.")
    given = {k: v for k, v in [("epochs", epochs), ("scale", scale)] if v is not None} | settings
    chosen, recipe = PRESETS[preset].changed(**given)
    bars = Progress(console=Console(stderr=True), disable=not progress)
    trainer = Trainer(seed, choose_device(device), Checkpoint(None), bars)
    data = as_dataset(data, classes=classes)

    with (
        bars,
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.autocast(trainer.device.type, enabled=False),
    ):
        torch.default_generator.manual_seed(seed)
        if isinstance(recipe, TrainConfig):
            contents = fit_from_scratch(data, chosen, recipe, trainer, checkpoint, given)
        else:
            contents = fit_on_backbone(data, chosen, recipe, trainer, checkpoint, given)

    record = {"preset": preset, "seed": seed, "images": len(contents.memory.names), **vars(recipe)}
    model = Model(
        dataclasses.replace(contents, training=record | contents.training), trainer.device
    )
    if progress:
        for line in _report(model, data):
            bars.console.out(printable(line), highlight=False)
    return model


def _report(model: Model, data: Dataset) -> list[str]:
    lines = []
    if scores := model.held_out:
        width = max(map(len, model.classes))
        lines.append("IoU on held-out training data:")
        for name in model.classes:
            score = f"{scores[name]:6.1%}" if name in scores else "too few examples to tell"
            lines.append(f"  {name:{width}}  {score}")
        lines.append(f"  {'mean':{width}}  {sum(scores.values()) / len(scores):6.1%}")

    # Tiles cost alike, so a corner of a huge image tells its time.
    image = data[0].image
    side = (
        round(3 * model.settings.short_side / model.settings.scale)
        if model.settings.scale
        else None
    )
    corner = image[:side, :side]
    model.label(image[:64, :64])
    start = time.perf_counter()
    model.label(corner).confidence.max().item()
    seconds = (time.perf_counter() - start) * image.size / corner.size
    return [
        *lines,
        f"Scale: {model.describe()['Scale']}.",
        f"A {image.shape[1]}×{image.shape[0]} image will take about "
        f"{float(f'{seconds:.2g}'):g} seconds on {model.device}.",
    ]
