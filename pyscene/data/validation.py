"""Read a whole dataset once: what it holds, and everything that is wrong with it."""

from dataclasses import dataclass

import numpy as np

from pyscene.data.counting import count_labels
from pyscene.data.dataset import Dataset, Entry
from pyscene.data.names import BACKGROUND
from pyscene.data.parallel import attempt_all
from pyscene.errors import InputError


@dataclass
class ValidationReport:
    pixels: np.ndarray  # of each class
    images: np.ndarray  # that show each class
    examples: dict[int, int]  # for each class that occurs, the first image that shows it
    readable: list[int]
    unlabelled: int
    problems: list[str]
    bands: dict[tuple[int, str], str]  # the first image with each count and type of bands

    @property
    def shares(self) -> np.ndarray:
        """Each class's share of the labelled pixels."""
        return self.pixels / max(self.pixels.sum(), 1)


def validate(data: Dataset) -> ValidationReport:
    size = len(data.classes)

    def count(entry: Entry) -> tuple[np.ndarray, int, tuple[int, str]]:
        _, image, labels = entry.read()
        return count_labels(labels, size), labels.size, (image.shape[2], image.dtype.name)

    found = ValidationReport(np.zeros(size, np.int64), np.zeros(size, np.int64), {}, [], 0, [], {})
    found.problems += data.problems
    for index, result in enumerate(attempt_all(count, data.entries)):
        if isinstance(result, InputError):
            found.problems.append(str(result))
            continue
        counts, area, bands = result
        found.bands.setdefault(bands, data.entries[index].name)
        found.readable.append(index)
        found.unlabelled += area - int(counts.sum())
        found.pixels += counts
        found.images += counts > 0
        for label in np.flatnonzero(counts).tolist():
            found.examples.setdefault(label, index)
    if not found.problems and not found.pixels.any():
        found.problems.append(f"no pixel has a label (unlabelled: {data.unlabelled})")
    occurring = [data.classes[label] for label in found.examples]
    if not found.problems and data.undrawn_background and occurring == [BACKGROUND]:
        found.problems.append(
            f"{data.entries[0].annotation}: no shape covers a pixel. Unless an image is a GeoTIFF, "
            "coordinates are in pixels, right and down from its top left corner"
        )
    return found
