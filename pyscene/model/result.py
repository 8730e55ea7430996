"""What labelling one image gives."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pyscene.export.mask import write_mask
from pyscene.files import StrPath
from pyscene.model.explanation import Explanation, explain
from pyscene.model.photos import Photo
from pyscene.model.probability_map import ProbabilityMap
from pyscene.model.strips import Pick
from pyscene.visualization.overlay import draw_overlay


class Result:
    """The labels of one image, at its own size.

    Arrays are of the kind that the image was, on its device; a path or a PIL image gives NumPy.

    Attributes:
        labels: H×W int32, indices into ``classes``.
        confidence: H×W, the probability of each pixel's label.
        classes: The class names.
        colors: An RGB triple for each class.
    """

    def __init__(self, photo: Photo, sheet: ProbabilityMap) -> None:
        self._photo, self._sheet = photo, sheet
        self.classes, self.colors = (
            sheet.segmenter.contents.classes,
            sheet.segmenter.contents.colors,
        )
        strips = [window.decide() for window in sheet.windows(lambda band: band.joined)]
        self.labels, self.confidence = (self._whole(part) for part in zip(*strips, strict=True))

    @cached_property
    def probabilities(self) -> Any:
        """Classes×H×W: the two beliefs joined."""
        return self._enlarged(lambda band: band.joined)

    @cached_property
    def local_belief(self) -> Any:
        """Classes×H×W: what the network makes of each pixel's patch."""
        return self._enlarged(lambda band: band.local)

    @cached_property
    def global_belief(self) -> Any:
        """Classes×H×W: the vote of the exemplars."""
        return self._enlarged(lambda band: band.global_)

    @cached_property
    def exemplars(self) -> list[str]:
        """The names of the remembered images that were consulted, nearest first."""
        names = self._sheet.segmenter.contents.memory.names
        return [names[index] for index in self._sheet.exemplars()]

    def explain(self, row: int, column: int) -> Explanation:
        """Which remembered images and places voted on one pixel."""
        return explain(self._sheet, self._photo.pixels, self.labels, row, column)

    def overlay(self) -> Image.Image:
        """The image tinted by its labels, with a legend."""
        image = self._photo.pixels.permute(1, 2, 0).cpu().numpy()
        return draw_overlay(image, self._host_labels(), self.classes, self.colors)

    def save(self, path: StrPath) -> None:
        """Write the labels as a palette PNG, or a 16-bit one above 255 classes."""
        write_mask(path, self._host_labels(), self.classes, self.colors)

    def __repr__(self) -> str:
        height, width = self.labels.shape
        return f"<Result: {width}×{height}, {len(self.classes)} classes>"

    def _repr_png_(self) -> bytes | None:
        return self.overlay()._repr_png_()

    def _host_labels(self) -> np.ndarray:
        return torch.from_dlpack(self.labels).cpu().numpy()

    def _enlarged(self, pick: Pick) -> Any:
        return self._whole(tuple(window.enlarge() for window in self._sheet.windows(pick)))

    def _whole(self, strips: tuple[Tensor, ...]) -> Any:
        whole = strips[0].contiguous() if len(strips) == 1 else torch.cat(strips, dim=-2)
        return self._photo.give_back(whole)
