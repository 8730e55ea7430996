"""Train one run, or resume it, and score it."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import pyscene
from bench.datasets import splits
from bench.machine import device_name
from bench.papers.runs import Options, Run
from pyscene.evaluation import Confusion
from pyscene.model.config import VOTE_SETTINGS
from pyscene.training.cache import FeatureCache
from pyscene.training.trainer import saved_state

BELIEFS = {"local": 0.0, "global": 1.0, "joined": 0.5}
RETRIEVED = (1, 5, 10)


def measure(name: str, run: Run, data_folder: Path, work: Path) -> dict[str, Any]:
    train, test = splits(run.dataset, data_folder, run.fold, run.validation)
    checkpoint = work / f"{name}.checkpoint"

    def fit(changes: Options) -> pyscene.Model:
        return pyscene.fit(train, checkpoint=checkpoint, **run.options | changes)

    model = fit({})
    model.save(work / f"{name}.safetensors")
    scores = {"default": _scores(model, test)}
    if run.context_maps:
        scores["default"]["context"] = _percentages(_context_maps(model, test))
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
    return {
        belief: _percentages(pyscene.evaluate(model.with_settings(vote_weight=weight), test))
        for belief, weight in BELIEFS.items()
    }


def _context_maps(model: pyscene.Model, test: pyscene.Dataset) -> pyscene.Scores:
    """How well the maps can be read: each pixel gets the class of the brightest."""
    confusion = Confusion(test.classes)
    for sample in test:
        confusion.add(sample.labels, model.context_maps(sample.image).argmax(axis=0))
    return confusion.scores()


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
