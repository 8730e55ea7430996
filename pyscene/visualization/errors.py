"""Pictures of where a model goes wrong."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pyscene.data import Color, Sample, to_rgb
from pyscene.data.counting import count_labels
from pyscene.data.names import printable
from pyscene.visualization.contact_sheet import arrange, tile_size
from pyscene.visualization.overlay import resize_labels, tint, with_legend

MAX_CLASSES = 50  # in a drawn confusion matrix; the commonest are kept
WRONG = (255, 40, 40)


class Mistake(NamedTuple):
    """A small copy of an image, with its true and predicted labels."""

    accuracy: float
    name: str
    photo: Image.Image
    truth: np.ndarray
    predicted: np.ndarray

    @classmethod
    def of(
        cls, accuracy: float, sample: Sample, predicted: np.ndarray, bands: Sequence[str]
    ) -> "Mistake":
        size = tile_size(sample.labels)
        truth, predicted = resize_labels(sample.labels, size), resize_labels(predicted, size)
        photo = Image.fromarray(to_rgb(sample.image, bands)).resize(size)
        return cls(accuracy, sample.name, photo, truth, predicted)


def draw_mistakes(
    mistakes: Sequence[Mistake], classes: Sequence[str], colors: Sequence[Color]
) -> Image.Image:
    tiles, pixels = [], np.zeros(len(classes))
    for accuracy, name, photo, truth, predicted in mistakes:
        wrong = np.where((truth >= 0) & (truth != predicted), 0, -1)
        tiles += [
            (name, photo),
            ("truth", tint(photo, truth, colors, photo.size)),
            ("prediction", tint(photo, predicted, colors, photo.size)),
            (f"{1 - accuracy:.1%} wrong", tint(photo, wrong, [WRONG], photo.size)),
        ]
        pixels += count_labels(np.r_[truth, predicted], len(classes))
    return with_legend(arrange(tiles, columns=4), pixels / pixels.sum(), classes, colors)


def draw_confusion(counts: np.ndarray, classes: Sequence[str]) -> Image.Image:
    from matplotlib.figure import Figure

    true, said = counts.sum(1), counts.sum(0)
    order = np.lexsort((-said, -true))[:MAX_CLASSES]
    rows, columns = order[true[order] > 0], order[(true + said)[order] > 0]
    percent = 100 * counts[np.ix_(rows, columns)] / true[rows, None]

    figure = Figure(figsize=(1.5 + 0.3 * len(columns), 1.5 + 0.3 * len(rows)))
    axes = figure.subplots()
    axes.imshow(percent, cmap="Blues", vmin=0, vmax=100)
    for (row, column), value in np.ndenumerate(percent):
        if value >= 0.5:
            ink = "white" if value > 55 else "#223"
            axes.text(column, row, f"{value:.0f}", color=ink, size=7.5, ha="center", va="center")
    names = [printable(name)[:30] for name in classes]
    plain: dict[str, Any] = {"parse_math": False, "size": 9}
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_yticks(range(len(rows)), [names[i] for i in rows], **plain)
    axes.set_xticks(range(len(columns)), [names[i] for i in columns], **plain, **slanted)
    axes.set(xlabel="predicted", ylabel="true", title="Percent of each true class's pixels")
    axes.spines[:].set_color("#ccd")
    axes.tick_params(length=0)
    figure.savefig(png := io.BytesIO(), format="png", dpi=130, bbox_inches="tight")
    return Image.open(png).convert("RGB")
