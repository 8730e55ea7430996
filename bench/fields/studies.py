"""What ``fit`` scores with its defaults, from whole masks and from strokes."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pyscene
from bench import datasets
from bench.fields.forest import fit_forest
from bench.fields.strokes import IMAGES, scribbled
from bench.machine import device_name
from bench.pretrained.baselines import Baselines
from bench.pretrained.study import Study
from pyscene.catalog import BUNDLED
from pyscene.evaluation import Confusion

FIELDS = ("streets", "roads", "cracks", "membranes", "vessels", "water")
PUBLISHED = Path(__file__).parent / "results"
PRESETS = {"masks": "dinov2", "fast": "dinov2-fast", "best": "dinov2-best"}
"""By the study that fits each."""
BINS = 10
UNET_TIME = 5
"""The U-Net trains for so many times the CPU time of the fit that is published when it starts."""


def splits(name: str, folder: Path, validation: bool) -> tuple[pyscene.Dataset, pyscene.Dataset]:
    """For ``validation``, two thirds of the training images and the rest."""
    if name not in FIELDS:
        return datasets.splits(name, folder, validation=validation)
    data = pyscene.open_dataset(folder / "fields" / name)
    train = data.split("train")
    return _thirds(train) if validation else (train, data.split("test"))


def model_path(preset: str, name: str, work: Path) -> Path:
    return work / f"{preset}-{name}.safetensors"


def masks(name: str, train: pyscene.Dataset, test: pyscene.Dataset, work: Path) -> dict[str, Any]:
    model, found = _timed_fit(PRESETS["masks"], name, train, work)
    return found | score(test, {"ours": model, "cells": model.with_settings(decode=False)})


def fast(name: str, train: pyscene.Dataset, test: pyscene.Dataset, work: Path) -> dict[str, Any]:
    model, found = _timed_fit(PRESETS["fast"], name, train, work)
    return found | score(test, {"ours": model})


def best(name: str, train: pyscene.Dataset, test: pyscene.Dataset, work: Path) -> dict[str, Any]:
    model, found = _timed_fit(PRESETS["best"], name, train, work)
    return found | score(test, {"ours": model})


def forest(name: str, train: pyscene.Dataset, test: pyscene.Dataset, work: Path) -> dict[str, Any]:
    return _score_peer(fit_forest([sample[1:] for sample in train]), test)


def linear(name: str, train: pyscene.Dataset, test: pyscene.Dataset, work: Path) -> dict[str, Any]:
    """A linear head on the default backbone, tuned on the last third of the training images."""
    tune, validation = _thirds(train)
    model = pyscene.load(model_path(PRESETS["masks"], name, work))
    baselines = Baselines(model, validation, Study(name, work, work))
    return baselines.scores(train, tune, test)["linear"]


def unet(name: str, train: pyscene.Dataset, test: pyscene.Dataset, work: Path) -> dict[str, Any]:
    from bench.fields.unet import fit_unet  # it needs torchvision

    seconds = UNET_TIME * json.loads((PUBLISHED / f"masks-{name}.json").read_text())["cpu_seconds"]
    pairs = [sample[1:] for sample in train]
    label, steps = fit_unet(pairs, len(train.classes), seconds, upright=name == "streets")
    return {"cpu_seconds": seconds, "steps": steps} | _score_peer(label, test)


def strokes(name: str, train: pyscene.Dataset, test: pyscene.Dataset, work: Path) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    some = train.subset(range(0, len(train), -(-len(train) // IMAGES)))
    pairs = [(image, scribbled(labels, rng)) for _, image, labels in some]
    model = pyscene.fit(pairs, classes=train.classes, progress=False)
    found = score(test, {"ours": model, "cells": model.with_settings(decode=False)})
    return found | {"forest": _score_peer(fit_forest(pairs), test)}


def familiar(
    name: str, train: pyscene.Dataset, test: pyscene.Dataset, work: Path
) -> dict[str, Any]:
    """The share of test images that each bundled model takes for its own kind."""
    found = {
        model: [pyscene.label(sample.image, model).familiar for sample in test] for model in BUNDLED
    }
    return {model: round(100 * float(np.mean(flags)), 1) for model, flags in found.items()}


def score(test: pyscene.Dataset, models: dict[str, pyscene.Model]) -> dict[str, Any]:
    """The models share a backbone, which runs once on each image."""
    confusions = {name: Confusion(test.classes) for name in models}
    excess = {name: np.zeros(BINS) for name in models}
    for _, image, truth in test:
        kept, known = pyscene.Features(image), truth >= 0
        for name, model in models.items():
            result = model.label(kept)
            confusions[name].add(truth, result.labels)
            confidence, right = result.confidence[known], (result.labels == truth)[known]
            bins = (confidence * BINS).astype(int).clip(max=BINS - 1)
            excess[name] += np.bincount(bins, confidence - right, BINS)
    return {
        name: _figures(confusion.scores())
        | {"calibration_error": round(100 * np.abs(excess[name]).sum() / confusion.counts.sum(), 2)}
        for name, confusion in confusions.items()
    }


def _thirds(data: pyscene.Dataset) -> tuple[pyscene.Dataset, pyscene.Dataset]:
    cut = 2 * len(data) // 3
    return data.subset(range(cut)), data.subset(range(cut, len(data)))


def _timed_fit(
    preset: str, name: str, train: pyscene.Dataset, work: Path
) -> tuple[pyscene.Model, dict[str, Any]]:
    start = time.process_time()
    model = pyscene.fit(train, preset=preset, progress=False)
    found = {
        "images": len(model.fingerprints),
        "cpu_seconds": round(time.process_time() - start),
        "hardware": f"{device_name(model.device)}, {torch.get_num_threads()} threads",
        "decoder_weight": model.settings.decoder_weight * model.settings.decode,
    }
    model.save(model_path(preset, name, work))
    return model, found


def _score_peer(label: Callable[[np.ndarray], np.ndarray], test: pyscene.Dataset) -> dict[str, Any]:
    confusion = Confusion(test.classes)
    for _, image, truth in test:
        confusion.add(truth, label(image))
    return _figures(confusion.scores())


def _figures(scores: pyscene.Scores) -> dict[str, Any]:
    found = [name for name, one in scores.per_class.items() if (one.iou or 0) > 0.5]
    figures = {
        "pixel": scores.pixel_accuracy,
        "class": scores.class_accuracy,
        "iou": scores.mean_iou,
        "boundary_f": scores.boundary_f or 0,
        "area_error": max((scores.area_error[name] for name in found), key=abs, default=0),
    }
    return {name: round(100 * value, 2) for name, value in figures.items()}
