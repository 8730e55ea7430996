"""Train one run, or resume it, and score it."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F

import pyscene
from bench.datasets import splits
from bench.machine import device_name
from bench.papers.runs import Options, Run
from pyscene.evaluation import Confusion
from pyscene.model.config import VOTE_SETTINGS
from pyscene.model.memory import BankFeatures
from pyscene.training import PRESETS
from pyscene.training.cache import FeatureCache
from pyscene.training.scratch.training import ScratchTraining
from pyscene.training.trainer import saved_state

RETRIEVED = (1, 5, 10)


class NetworkAlone(ScratchTraining):
    """Fills the memory with copies of one image. A true one would take a third of a short run."""

    def bank_features(self, image: int) -> BankFeatures:
        return self._placeholder

    @cached_property
    def _placeholder(self) -> BankFeatures:
        return super().bank_features(0)


def measure(name: str, run: Run, data_folder: Path, work: Path) -> dict[str, Any]:
    train, test = splits(run.dataset, data_folder, run.fold)
    if run.images:
        train = train.subset(n * len(train) // run.images for n in range(run.images))
    checkpoint = work / f"{name}.checkpoint"

    def fit(changes: Options) -> pyscene.Model:
        alone = {key: preset._replace(training=NetworkAlone) for key, preset in PRESETS.items()}
        with mock.patch.dict(PRESETS, {} if run.memory else alone):
            return pyscene.fit(train, checkpoint=checkpoint, **run.options | changes)

    model = fit({})
    if run.memory:
        model.save(work / f"{name}.safetensors")
        scores = {"default": _scores(model, test)}
    else:
        local = pyscene.evaluate(model.with_settings(vote_weight=0), test)
        scores = {"default": {"local": _percentages(local)}}
    for variant, changes in run.variants.items():
        vote_only = changes.keys() <= set(VOTE_SETTINGS)
        scores[variant] = _scores(
            model.with_settings(**changes) if vote_only else fit(changes), test
        )
    cache = FeatureCache(checkpoint)
    stages = {name[len("stage ") : -2] for name in cache.names() if name.startswith("stage ")}
    states = [saved_state(cache, stage) for stage in stages]
    return {
        "options": run.options,
        "hardware": device_name(model.device),
        "threads": torch.get_num_threads(),
        "steps": sum(int(state["step"]) for state in states),
        "cpu_seconds": round(sum(float(state["cpu_seconds"]) for state in states)),
        "weights": model.weights,
        "scores": scores,
        "retrieval": _retrieval(model, train, test) if run.retrieval else None,
    }


def _scores(model: pyscene.Model, test: pyscene.Dataset) -> dict[str, Any]:
    """Of each belief, and of any context maps: each pixel gets the class of the brightest."""
    confusions: dict[str, Confusion] = defaultdict(lambda: Confusion(test.classes))
    for sample in test:
        result = model.label(sample.image)
        maps = {"local": result.local_belief, "global": result.global_belief}
        if model.settings.architecture.get("context"):
            maps["context"] = model.context_maps(sample.image)
        for name, probabilities in maps.items():
            confusions[name].add(sample.labels, probabilities.argmax(axis=0))
        confusions["joined"].add(sample.labels, result.labels)
    return {name: _percentages(confusion.scores()) for name, confusion in confusions.items()}


def _percentages(scores: pyscene.Scores) -> dict[str, Any]:
    present = {name: s.accuracy for name, s in scores.per_class.items() if s.accuracy is not None}
    return {
        "pixel": round(100 * scores.pixel_accuracy, 2),
        "class": round(100 * scores.class_accuracy, 2),
        "iou": round(100 * scores.mean_iou, 2),
        "per_class": {name: round(100 * value, 1) for name, value in present.items()},
    }


def _retrieval(
    model: pyscene.Model, train: pyscene.Dataset, test: pyscene.Dataset
) -> dict[str, list[float]]:
    """Table 2: how many of a test image's nearest exemplars show the same kind of scene."""
    model = model.with_settings(exemplars=max(RETRIEVED))
    known = _label_pyramids(train)
    by_truth = [
        torch.minimum(pyramid, known).sum(dim=1).topk(max(RETRIEVED)).indices  # intersection
        for pyramid in _label_pyramids(test)
    ]
    names = train.names
    found = {
        "ours": [model.label(sample.image).exemplars for sample in test],
        "truth": [[names[index] for index in nearest] for nearest in by_truth],
    }
    wanted = np.vectorize(_scene)(test.names)[:, None]
    same = {kind: np.vectorize(_scene)(nearest) == wanted for kind, nearest in found.items()}
    return {kind: [round(100 * s[:, :k].mean(), 1) for k in RETRIEVED] for kind, s in same.items()}


def _label_pyramids(data: pyscene.Dataset) -> torch.Tensor:
    pyramids = []
    for sample in data:
        planes = F.one_hot(torch.tensor(sample.labels).long() + 1, len(data.classes) + 1)
        pyramids.append(pyscene.ops.pyramid_pool(planes[None, ..., 1:].permute(0, 3, 1, 2).float()))
    return torch.cat(pyramids)


def _scene(name: str) -> str:
    return name.rpartition("/")[2].partition("_")[0]
