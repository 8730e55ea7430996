"""What labelling one image gives."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image

from pyscene.export.mask import write_mask
from pyscene.export.regions import measure_objects
from pyscene.files import StrPath
from pyscene.inference.explanation import Explanation, explain
from pyscene.inference.inputs import Photo
from pyscene.inference.probability_map import ProbabilityMap, concatenated
from pyscene.visualization.overlay import draw_overlay


class Result:
    """The segmentation of one image, at its own size.

    Arrays are of the kind that the image was, on its device; a path or a PIL image gives NumPy.

    Attributes:
        labels: H×W int32, indices into ``classes``, and -1 where the image has no data.
        confidence: H×W, the probability of each pixel's label.
        classes: The class names.
        colors: An RGB triple for each class.

    Example:
        >>> import pyscene, skimage.data
        >>> result = pyscene.label(skimage.data.rocket())
        >>> result.probabilities.shape, len(result.exemplars)
        ((33, 427, 640), 5)
    """

    def __init__(self, photo: Photo, beliefs: ProbabilityMap) -> None:
        self._photo, self._beliefs, state = photo, beliefs, beliefs.segmenter.state
        self.classes, self.colors = state.classes, state.colors
        strips = [window.decide() for window in beliefs.windows("fused")]
        self._labels, self._confidence = (
            concatenated(part, 0) for part in zip(*strips, strict=True)
        )
        if photo.nodata is not None:
            self._labels[photo.nodata], self._confidence[photo.nodata] = -1, 0
        self.labels = photo.give_back(self._labels)
        self.confidence = photo.give_back(self._confidence)

    @cached_property
    def probabilities(self) -> Any:
        """Classes×H×W: the two beliefs fused, and decoded if the model has a decoder."""
        return self._upsampled("fused")

    @cached_property
    def local_belief(self) -> Any:
        """Classes×H×W: what the network makes of each pixel's patch."""
        return self._upsampled("local")

    @cached_property
    def global_belief(self) -> Any:
        """Classes×H×W: the vote of the exemplars."""
        return self._upsampled("global_")

    @cached_property
    def exemplars(self) -> list[str]:
        """The names of the remembered images that voted, nearest first."""
        by_rank = torch.stack([tile.exemplars for tile in self._beliefs.tiles]).T.flatten().tolist()
        return [self._beliefs.segmenter.bank.names[i] for i in dict.fromkeys(by_rank)]

    @cached_property
    def familiar(self) -> bool | None:
        """False if the image is unlike all that the model remembers; its labels then mean little.

        None if the model remembers fewer than four images, which is too few to tell.
        """
        return self._beliefs.is_familiar()

    def objects(self, min_area: int = 0) -> list[dict[str, Any]]:
        """Measure each connected region of one class.

        Args:
            min_area: Regions of fewer pixels are left out.

        Returns:
            For each region its ``class``, ``area`` in pixels, ``centre`` (x, y), ``box`` (left,
            top, right, bottom) and mean ``confidence``.

        Example:
            >>> import pyscene, skimage.data
            >>> pyscene.label(skimage.data.rocket()).objects(min_area=50_000)[0]["class"]
            'sky'
        """
        confidence = self._confidence.cpu().numpy()
        return measure_objects(self._host_labels(), confidence, self.classes, min_area)

    def explain(self, row: int, column: int) -> Explanation:
        """Find which remembered images, and which places in them, voted on one pixel.

        Args:
            row, column: The pixel, counted from the top left corner.

        Returns:
            An ``Explanation``, which can also be drawn.

        Example:
            >>> import pyscene, skimage.data
            >>> pyscene.label(skimage.data.rocket()).explain(50, 200).votes[0].label
            'sky'
        """
        return explain(self._beliefs, self._photo.pixels, self._labels, row, column)

    def overlay(self) -> Image.Image:
        """Draw the labels on the image.

        Returns:
            A PIL image: the photo tinted by class, above a legend.

        Example:
            >>> import pyscene, skimage.data
            >>> pyscene.label(skimage.data.rocket()).overlay().width
            640
        """
        image = self._photo.pixels[:3].permute(1, 2, 0).cpu().numpy()
        return draw_overlay(image, self._host_labels(), self.classes, self.colors)

    def save(self, path: StrPath) -> None:
        """Write the labels as a palette PNG, or as a 16-bit one above 255 classes.

        Args:
            path: The file. One that exists must be an unchanged mask from pyscene.

        Example:
            >>> import pyscene, skimage.data
            >>> pyscene.label(skimage.data.rocket()).save("rocket.png")
        """
        write_mask(path, self._host_labels(), self.classes, self.colors)

    def __repr__(self) -> str:
        height, width = self.labels.shape
        return f"<Result: {width}×{height}, {len(self.classes)} classes>"

    def _repr_png_(self) -> bytes | None:
        return self.overlay()._repr_png_()

    def _host_labels(self) -> np.ndarray:
        return self._labels.cpu().numpy()

    def _upsampled(self, belief: str) -> Any:
        windows = self._beliefs.windows(belief)
        return self._photo.give_back(concatenated([one.probabilities() for one in windows], 1))
