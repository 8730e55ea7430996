"""Accuracy from ten images to all of them, beside the baselines."""

from typing import Any

from bench.pretrained.baselines import Baselines
from bench.pretrained.study import DRAWS, Study

SIZES = (10, 30, 100)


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
    """With all the training images."""
    (train, test), (tune, validation) = study.data, study.tuning
    model = study.fit(train)
    scores = study.score(model) | Baselines(model, validation, study).scores(train, tune, test)
    return {"images": len(model.fingerprints), "scores": scores}
