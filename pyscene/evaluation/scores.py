"""The confusion matrix of a whole dataset, and the scores that follow from it."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pyscene.data import Color
from pyscene.errors import InputError
from pyscene.evaluation.boundaries import count_matches
from pyscene.visualization import errors as drawing


class ClassScore(NamedTuple):
    """A class that is absent from the truth has no accuracy and no IoU."""

    accuracy: float | None
    iou: float | None
    pixels: int


class Confusion:
    """Counts pixels by true and predicted class, one image at a time.

    Args:
        classes: The name of each label, from 0.

    Examples:
        >>> confusion = Confusion(["road", "car"])
        >>> confusion.add([[0, 0, 1, -1]], [[0, 1, 1, 1]])
        0.6666666666666666
        >>> confusion.scores().area_error
        {'road': -0.5, 'car': 1.0}
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = tuple(classes)
        self.counts = np.zeros((len(classes), len(classes)), np.int64)
        self.boundaries = np.zeros((2, 2), np.int64)

    def add(self, truth: Any, predicted: Any) -> float | None:
        """Count two arrays of labels, and give their pixel accuracy. Truth of -1 counts nowhere."""
        truth, predicted, size = np.asarray(truth), np.asarray(predicted), len(self.classes)
        if truth.shape != predicted.shape:
            raise InputError(f"the truth is {truth.shape}, but the prediction {predicted.shape}")
        labelled, maps = truth >= 0, (truth, predicted)
        truth, predicted = truth[labelled].astype(np.int64), predicted[labelled]
        if not truth.size:
            return None
        if max(truth.max(), predicted.max()) >= size or predicted.min() < 0:
            raise InputError(f"with {size} classes, labels run from 0 to {size - 1}")
        if labelled.ndim == 2:
            self.boundaries += count_matches(*maps)
        counts = np.bincount(truth * size + predicted)
        self.counts.ravel()[: len(counts)] += counts
        return float(counts[:: size + 1].sum() / truth.size)

    def scores(self) -> "Scores":
        return Scores(self.classes, self.counts.copy(), boundaries=self.boundaries.copy())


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
    boundaries: np.ndarray | None = None  # the sum of `count_matches`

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
    def mean_dice(self) -> float:
        return float(np.mean(list(self.dice.values())))

    @property
    def dice(self) -> dict[str, float]:
        """The Dice coefficient, or F1, of each class that occurs in the truth."""
        return {n: 2 * c.iou / (1 + c.iou) for n, c in self.per_class.items() if c.iou is not None}

    @property
    def area_error(self) -> dict[str, float]:
        """Each true class's predicted area over its true one, less 1: 0.1 is 10% too large."""
        areas = self.confusion.sum(0).tolist(), self.confusion.sum(1).tolist()
        return {
            n: (said - true) / true
            for n, said, true in zip(self.classes, *areas, strict=True)
            if true
        }

    @property
    def boundary_f(self) -> float | None:
        """The F-score of boundary pixels, to within 2 pixels. None if the truth has no boundary."""
        if self.boundaries is None or not self.boundaries[1, 1]:
            return None
        precision, recall = self.boundaries[:, 0] / self.boundaries[:, 1].clip(1)
        return float(2 * precision * recall / (precision + recall)) if recall else 0.0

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
        """Everything but the pictures.

        Returns:
            The scores under the names of their members, in the types of JSON.

        Examples:
            >>> scores = Scores(("road", "car"), np.array([[3, 1], [0, 4]]))
            >>> scores.to_dict()["per_class"]["car"]["iou"]
            0.8
        """
        dice, area = self.dice, self.area_error
        return {
            "pixel_accuracy": self.pixel_accuracy,
            "class_accuracy": self.class_accuracy,
            "mean_iou": self.mean_iou,
            "mean_dice": self.mean_dice,
            "boundary_f": self.boundary_f,
            "per_class": {
                name: {**score._asdict(), "dice": dice.get(name), "area_error": area.get(name)}
                for name, score in self.per_class.items()
            },
            "unknown": list(self.unknown),
            "remembered": list(self.remembered),
            "per_image": [{"name": n, "pixel_accuracy": a} for n, a in self.per_image],
            "classes": list(self.classes),
            "confusion": self.confusion.tolist(),
        }

    def rows(self) -> list[tuple[str, ...]]:
        """The scores of each class, as text.

        Returns:
            A header, then a row for each class.

        Examples:
            >>> scores = Scores(("road", "car"), np.array([[3, 1], [0, 4]]))
            >>> scores.rows()[2]
            ('car', '50.00%', '100.0%', '80.0%', '88.9%', '+25.0%')
        """
        rows: list[tuple[str, ...]] = [("class", "pixels", "accuracy", "IoU", "Dice", "area error")]
        total, dice, area = self.confusion.sum(), self.dice, self.area_error
        for name, (accuracy, iou, pixels) in self.per_class.items():
            cells = ["absent", "", "", "", ""]
            if pixels:
                overlaps = (f"{score:.1%}" for score in (accuracy, iou, dice[name]))
                cells = [f"{pixels / total:.2%}", *overlaps, f"{area[name]:+.1%}"]
            rows.append((name + " (not in the model)" * (name in self.unknown), *cells))
        return rows

    def draw_confusion(self) -> Image.Image:
        """Draw where each true class's pixels went.

        Returns:
            An RGB picture of the confusion matrix, in percent of each row.

        Examples:
            >>> scores = Scores(("road", "car"), np.array([[3, 1], [0, 4]]))
            >>> scores.draw_confusion().mode
            'RGB'
        """
        return drawing.draw_confusion(self.confusion, self.classes)

    def draw_worst(self) -> Image.Image:
        """Draw the images with the lowest pixel accuracy.

        Returns:
            An RGB picture with a row for each: the image, truth, prediction and errors.

        Examples:
            >>> import pyscene
            >>> pair = np.full((32, 32, 3), 200, np.uint8), np.zeros((32, 32), int)
            >>> pyscene.evaluate("outdoor", [pair], classes=["sky"]).draw_worst().mode
            'RGB'
        """
        if not self.worst:
            raise InputError("these scores were not made by evaluate(), so they hold no images")
        return drawing.draw_mistakes(self.worst, self.classes, self.colors)

    def __str__(self) -> str:
        present = np.count_nonzero(self.confusion.sum(1))
        boundary = "" if self.boundary_f is None else f", boundary F {self.boundary_f:.1%}"
        return (
            f"pixel accuracy {self.pixel_accuracy:.1%}, class accuracy {self.class_accuracy:.1%}, "
            f"mean IoU {self.mean_iou:.1%}, mean Dice {self.mean_dice:.1%} "
            f"(means over {present} classes){boundary}"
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
