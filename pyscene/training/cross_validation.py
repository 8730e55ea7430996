"""Which cells are held out, in turn, while the join is fitted."""

import numpy as np
import torch
from torch import Tensor

FOLDS = 4
ENOUGH_VIEWS, MAX_VIEWS = 140, 320
"""Further folds are examined until there are the first many views, and never over the second."""
USUAL_CLASSES = 64
"""With more, the views are fewer, since all their beliefs are held at once."""
BLOCKS = 4


class Folds:
    """Whole images are held out. With fewer images than folds, blocks of each image are."""

    def __init__(self, images: int, views_each: int, num_classes: int, seed: int) -> None:
        views_each *= -(-num_classes // USUAL_CLASSES)
        self.by_image = images >= FOLDS
        ranks = np.random.default_rng(seed).permutation(images)
        self._folds = ranks % FOLDS
        wanted = -(-ENOUGH_VIEWS * FOLDS // (images * views_each))
        self.used = range(min(wanted, FOLDS) if self.by_image else FOLDS)
        chosen = (self._folds < len(self.used)) & (ranks // FOLDS * views_each < MAX_VIEWS)
        self.examined = chosen | (not self.by_image)
        """For each image, whether it is labelled by a model that did not train on it."""

    def examines(self, image: int, fold: int) -> bool:
        return bool(self.examined[image]) and (not self.by_image or self._folds[image] == fold)

    def of(self, image: int, places: Tensor) -> Tensor:
        """The fold of each of an image's cells, from their places."""
        if self.by_image:
            return torch.full([len(places)], int(self._folds[image]))
        down, across = (places * BLOCKS).long().clamp_max(BLOCKS - 1).T
        return (image + 2 * down + across) % FOLDS
