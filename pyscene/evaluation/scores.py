"""The confusion matrix of a whole dataset, and the scores that follow from it."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pyscene.data import Color
from pyscene.errors import InputError
from pyscene.visualization import errors as drawing


class ClassScore(NamedTuple):
    """A class that is absent from the truth has no accuracy and no IoU."""

    accuracy: float | None
    iou: float | None
    pixels: int


class Confusion:
    """Counts pixels by true and predicted class, one image at a time."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = tuple(classes)
        self.counts = np.zeros((len(classes), len(classes)), np.int64)

    def add(self, truth: Any, predicted: Any) -> float | None:
        """Count two arrays of labels, and give their pixel accuracy. Truth of -1 counts nowhere."""
        truth, predicted, size = np.asarray(truth), np.asarray(predicted), len(self.classes)
        if truth.shape != predicted.shape:
            raise InputError(f"the truth is {truth.shape}, but the prediction {predicted.shape}")
        labelled = truth >= 0
        truth, predicted = truth[labelled].astype(np.int64), predicted[labelled]
        if not truth.size:
            return None
        if max(truth.max(), predicted.max()) >= size or predicted.min() < 0:
            raise InputError(f"with {size} classes, labels run from 0 to {size - 1}")
        counts = np.bincount(truth * size + predicted)
        self.counts.ravel()[: len(counts)] += counts
        return float(counts[:: size + 1].sum() / truth.size)

    def scores(self) -> "Scores":
        return Scores(self.classes, self.counts.copy())


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """Accuracies and IoU from 0 to 1. Means are over the classes that occur in the truth."""

    classes: tuple[str, ...]
    confusion: np.ndarray  # a row for each true class, a column for each predicted one
    colors: tuple[Color, ...] = ()
    unknown: tuple[str, ...] = ()  # true classes that the model lacks, which count as wrong
    remembered: tuple[str, ...] = ()  # images that are in the model's memory
    per_image: list[tuple[str, float]] = field(default_factory=list)  # pixel accuracy, worst first
    worst: list[drawing.Mistake] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.confusion.any():
            raise InputError("no pixel has a label, so there is nothing to score")

    @property
    def pixel_accuracy(self) -> float:
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def class_accuracy(self) -> float:
        return float(
            np.mean([c.accuracy for c in self.per_class.values() if c.accuracy is not None])
        )

    @property
    def mean_iou(self) -> float:
        return float(np.mean([c.iou for c in self.per_class.values() if c.iou is not None]))

    @property
    def per_class(self) -> dict[str, ClassScore]:
        counts = self.confusion.diagonal(), self.confusion.sum(1), self.confusion.sum(0)
        return {
            name: ClassScore(right / true, right / (true + said - right), true)
            if true
            else ClassScore(None, None, 0)
            for name, (right, true, said) in zip(
                self.classes, np.stack(counts, 1).tolist(), strict=True
            )
        }

    def to_dict(self) -> dict[str, Any]:
        """Everything but the pictures, in the types of JSON."""
        return {
            "pixel_accuracy": self.pixel_accuracy,
            "class_accuracy": self.class_accuracy,
            "mean_iou": self.mean_iou,
            "per_class": {name: score._asdict() for name, score in self.per_class.items()},
            "unknown": list(self.unknown),
            "remembered": list(self.remembered),
            "per_image": [{"name": n, "pixel_accuracy": a} for n, a in self.per_image],
            "classes": list(self.classes),
            "confusion": self.confusion.tolist(),
        }

    def rows(self) -> list[tuple[str, str, str, str]]:
        """A table for people: a header, then each class's share of pixels, accuracy and IoU."""
        rows, total = [("class", "pixels", "accuracy", "IoU")], self.confusion.sum()
        for name, (accuracy, iou, pixels) in self.per_class.items():
            cells = [f"{pixels / total:.2%}", f"{accuracy:.1%}", f"{iou:.1%}"] if pixels else []
            share, right, overlap = cells or ("absent", "", "")
            rows.append(
                (name + " (not in the model)" * (name in self.unknown), share, right, overlap)
            )
        return rows

    def draw_confusion(self) -> Image.Image:
        """Where each true class's pixels went."""
        return drawing.draw_confusion(self.confusion, self.classes)

    def draw_worst(self) -> Image.Image:
        """The images with the lowest pixel accuracy: truth, prediction and errors."""
        if not self.worst:
            raise InputError("these scores were not made by evaluate(), so they hold no images")
        return drawing.draw_mistakes(self.worst, self.classes, self.colors)

    def __str__(self) -> str:
        present = np.count_nonzero(self.confusion.sum(1))
        return (
            f"pixel accuracy {self.pixel_accuracy:.1%}, class accuracy {self.class_accuracy:.1%}, "
            f"mean IoU {self.mean_iou:.1%} (means over {present} classes)"
        )

    def __repr__(self) -> str:
        return f"<Scores: {self}>"

    def _repr_html_(self) -> str:
        rows = "".join(
            "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for index, row in enumerate(self.rows())
            for tag in ["td" if index else "th"]
        )
        # Notebooks typeset whatever stands between two dollar signs, unless told not to.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{self}</caption>{rows}</table>'
        )
