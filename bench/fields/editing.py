"""What ``add`` does to a model with a decoder: more true masks, and new classes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import pyscene
from bench.pretrained.growing import EXAMPLES, hiding
from bench.pretrained.study import Study

NEW_CLASSES = ("pole", "traffic sign", "car")


def added(name: str, train: pyscene.Dataset, test: pyscene.Dataset, work: Path) -> dict[str, Any]:
    """Each class's IoU. Every third training image is kept back, to be added."""
    study, later = Study(name, work, work), range(1, len(train), 3)
    first, rest = train.subset(i for i in range(len(train)) if i not in later), train.subset(later)

    def fit(data: pyscene.Dataset) -> pyscene.Model:
        samples = [sample._replace(image=study.kept(sample.image)) for sample in data]
        return pyscene.fit(samples, classes=data.classes, progress=False)

    def ious(model: pyscene.Model) -> dict[str, float]:
        found = study.evaluate(model, test).per_class
        return {name: round(100 * (one.iou or 0), 2) for name, one in found.items()}

    found = {"before": ious(model := fit(first))}
    model.add(rest)
    found["after"] = ious(model)

    new = [train.classes.index(name) for name in NEW_CLASSES]
    least = [min(np.count_nonzero(one.labels == label) for label in new) for one in rest]
    examples = rest.subset(np.argsort(least)[-EXAMPLES:].tolist())
    model = fit(first.without(NEW_CLASSES))
    model.add(examples)
    refit = fit(
        replace(first, entries=[*(hiding(e, new) for e in first.entries), *examples.entries])
    )
    return found | {"new": ious(model), "refit": ious(refit)}
