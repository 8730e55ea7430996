"""How long each method takes to label one image, side by side."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import pyscene
from bench.fields.forest import fit_forest
from bench.fields.studies import PRESETS, model_path
from bench.machine import device_name
from bench.timing import once
from pyscene.model.resize import resize_image, working_size
from pyscene.ops.upsampling import upsample_argmax

CPU, TURNS = torch.device("cpu"), 9


def times(name: str, train: pyscene.Dataset, test: pyscene.Dataset, work: Path) -> dict[str, Any]:
    """With the models that the other studies left. A peer's time does not depend on its weights."""
    from bench.fields.unet import fit_unet  # it needs torchvision

    paths = {study: model_path(preset, name, work) for study, preset in PRESETS.items()}
    models = {study: pyscene.load(path, CPU) for study, path in paths.items() if path.exists()}
    image, pairs, size = test[0].image, [sample[1:] for sample in train], len(train.classes)
    settings, backbone = models["masks"].settings, models["masks"].segmenter().backbone
    head = torch.nn.Linear(backbone.channels[-1], size).requires_grad_(False)

    def linear() -> object:
        pixels = torch.tensor(image).permute(2, 0, 1)[None]
        pixels = resize_image(pixels, working_size(image.shape[:2], settings, backbone.multiple))
        logits = head(backbone(pixels)[0, -head.in_features :].permute(1, 2, 0).float())
        return upsample_argmax(logits.softmax(dim=2).permute(2, 0, 1), *image.shape[:2])

    calls: dict[str, Callable[[], object]] = {
        **{study: lambda one=one: one.label(image).labels for study, one in models.items()},
        "unet": partial(fit_unet(pairs, size, 0.1, upright=True)[0], image),
        "forest": partial(fit_forest(pairs), image),
        "linear": linear,
    }
    turns = [[once(call, CPU) for call in calls.values()] for _ in range(TURNS)]
    seconds = (round(statistics.median(each[1:]), 4) for each in zip(*turns, strict=True))
    return {
        "seconds": dict(zip(calls, seconds, strict=True)),
        "size": image.shape[1::-1],
        "hardware": f"{device_name(CPU)}, {torch.get_num_threads()} threads",
    }
