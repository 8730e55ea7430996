"""What labelling one image gives."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pyscene.data import draw_overlay, write_mask
from pyscene.files import StrPath
from pyscene.model.file import Contents
from pyscene.model.labeller import Beliefs
from pyscene.model.photos import Photo
from pyscene.ops.upsampling import upsample, upsample_argmax


class Result:
    """The labels of one image, at its own size.

    Arrays are of the kind that the image was, on its device; a path or a PIL image gives NumPy.

    Attributes:
        labels: H×W int32, indices into ``classes``.
        confidence: H×W, the probability of each pixel's label.
        classes: The class names.
        colors: An RGB triple for each class.
    """

    def __init__(self, photo: Photo, beliefs: Beliefs, model: Contents) -> None:
        self._photo, self._beliefs, self._remembered = photo, beliefs, model.memory.names
        self.classes, self.colors = model.classes, model.colors
        labels, confidence = upsample_argmax(beliefs.joined, *photo.pixels.shape[1:])
        self.labels, self.confidence = photo.give_back(labels), photo.give_back(confidence)

    @cached_property
    def probabilities(self) -> Any:
        """Classes×H×W: the two beliefs joined."""
        return self._upsampled(self._beliefs.joined)

    @cached_property
    def local_belief(self) -> Any:
        """Classes×H×W: what the network makes of each pixel's patch."""
        return self._upsampled(self._beliefs.local)

    @cached_property
    def global_belief(self) -> Any:
        """Classes×H×W: the vote of the exemplars."""
        return self._upsampled(self._beliefs.global_)

    @cached_property
    def exemplars(self) -> list[str]:
        """The names of the remembered images that were consulted, nearest first."""
        return [self._remembered[index] for index in self._beliefs.exemplars.tolist()]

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

    def _upsampled(self, belief: Tensor) -> Any:
        return self._photo.give_back(upsample(belief, *self.labels.shape))
