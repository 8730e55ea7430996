"""Accuracy from ten images to all of them, beside the baselines; and along the edges."""

from typing import Any

import numpy as np
from scipy import ndimage

import pyscene
from bench.pretrained.baselines import Baselines
from bench.pretrained.study import DRAWS, Study, percentages
from pyscene.evaluation import Confusion

SIZES = (10, 30, 100)
NEAR, TOLERANCE = 3, 2  # pixels


def curves(study: Study) -> dict[str, Any]:
    validation, test = study.tuning[1], study.data[1]
    found: dict[str, Any] = {}
    baselines = None
    for size in SIZES:
        for draw in DRAWS:
            model = study.fit(train := study.drawn(draw, size))
            baselines = baselines or Baselines(model, validation, study)
            scores = study.score(model) | baselines.scores(train, train, test)
            found.setdefault(str(size), []).append(scores)
    return found


def whole(study: Study) -> dict[str, Any]:
    """With all the training images. The model is kept."""
    (train, test), (tune, validation) = study.data, study.tuning
    model = study.fit(train)
    model.save(study.work / f"{study.dataset}-dinov2.safetensors")
    scores = study.score(model) | Baselines(model, validation, study).scores(train, tune, test)
    variants = {"bilinear": model.with_settings(edges=0), "guided": model}
    edges = {name: boundaries(variant, test) for name, variant in variants.items()}
    return {"images": len(model.fingerprints), "scores": scores, "edges": edges}


def boundaries(model: pyscene.Model, test: pyscene.Dataset) -> dict[str, float]:
    """Accuracy near the true boundaries, and the F-score of the boundaries themselves."""
    everywhere, near, counts = Confusion(test.classes), Confusion(test.classes), np.zeros((2, 2))
    for _, image, truth in test:
        labels = model.label(image).labels
        true, found = _boundary(truth, truth), _boundary(labels, truth)
        everywhere.add(truth, labels)
        near.add(np.where(_within(NEAR, true), truth, -1), labels)
        for count, (one, other) in zip(counts, [(found, true), (true, found)], strict=True):
            count += (one & _within(TOLERANCE, other)).sum(), one.sum()
    precision, recall = counts[:, 0] / counts[:, 1]
    return {
        "iou": percentages(everywhere.scores())["iou"],
        "near": percentages(near.scores())["pixel"],
        "f": round(200 * precision * recall / (precision + recall), 2),
    }


def _boundary(labels: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Where two classes meet, away from unlabelled pixels."""
    differs = ndimage.maximum_filter(labels, 2) != ndimage.minimum_filter(labels, 2)
    return differs & (ndimage.minimum_filter(truth, 2) >= 0)


def _within(distance: int, marks: np.ndarray) -> np.ndarray:
    return ndimage.maximum_filter(marks, 2 * distance + 1)
