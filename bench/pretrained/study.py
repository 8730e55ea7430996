"""What the studies share: the data, the draws from it, and the scores."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import pyscene
from bench.datasets import splits
from bench.pretrained.cache import DiskMaps
from pyscene.data import match_classes
from pyscene.evaluation import Confusion

DRAWS = range(3)
CONFIDENCE_BINS = 10


@dataclass(frozen=True)
class Study:
    dataset: str
    folder: Path
    work: Path
    validation: bool = False
    """Leave the test images alone, and score on an eighth of the training images."""

    @cached_property
    def data(self) -> tuple[pyscene.Dataset, pyscene.Dataset]:
        return splits(self.dataset, self.folder, validation=self.validation)

    @cached_property
    def tuning(self) -> tuple[pyscene.Dataset, pyscene.Dataset]:
        """What draws are taken from, and what the baselines are tuned on."""
        return splits(self.dataset, self.folder, validation=True)

    def order(self, draw: int) -> list[int]:
        """The images of ``tuning[0]`` in the draw's own order."""
        return np.random.default_rng(draw).permutation(len(self.tuning[0])).tolist()

    def drawn(self, draw: int, count: int) -> pyscene.Dataset:
        return self.tuning[0].subset(self.order(draw)[:count])

    def kept(self, image: np.ndarray) -> pyscene.Features:
        return pyscene.Features(image, DiskMaps(self.work / "features"))

    def fit(self, data: pyscene.Dataset) -> pyscene.Model:
        """Without a decoder, as the baselines have none."""
        samples = [sample._replace(image=self.kept(sample.image)) for sample in data]
        return pyscene.fit(samples, classes=data.classes, progress=False, decoder_steps=0)

    def evaluate(self, model: pyscene.Model, data: pyscene.Dataset) -> pyscene.Scores:
        """With the classes of ``data``, and then any others that the model has."""
        confusion = Confusion(list(dict.fromkeys([*data.classes, *model.classes])))
        ids = np.array(match_classes(model.classes, confusion.classes))
        for _, image, truth in data:
            confusion.add(truth, ids[model.label(self.kept(image)).labels])
        return confusion.scores()

    def score(self, model: pyscene.Model) -> dict[str, Any]:
        """Of each belief, and how far the confidence is from the accuracy, in points."""
        test = self.data[1]
        ids = np.array(match_classes(model.classes, test.classes))
        confusions = {name: Confusion(test.classes) for name in ("local", "global_", "joined")}
        excess = np.zeros(CONFIDENCE_BINS)
        for sample in test:
            result = model.label(self.kept(sample.image))
            confusions["joined"].add(sample.labels, ids[result.labels])
            for name in ("local", "global_"):
                belief = getattr(result, f"{name.rstrip('_')}_belief")
                confusions[name].add(sample.labels, ids[belief.argmax(axis=0)])
            known = sample.labels >= 0
            confidence = result.confidence[known]
            right = (ids[result.labels] == sample.labels)[known]
            bins = (confidence * CONFIDENCE_BINS).astype(int).clip(max=CONFIDENCE_BINS - 1)
            excess += np.bincount(bins, confidence - right, CONFIDENCE_BINS)
        scores = {name.rstrip("_"): percentages(one.scores()) for name, one in confusions.items()}
        error = np.abs(excess).sum() / confusions["joined"].counts.sum()
        return scores | {"calibration_error": round(100 * error, 2)}


def percentages(scores: pyscene.Scores) -> dict[str, float]:
    figures = {
        "pixel": scores.pixel_accuracy,
        "class": scores.class_accuracy,
        "iou": scores.mean_iou,
    }
    return {name: round(100 * value, 2) for name, value in figures.items()}
