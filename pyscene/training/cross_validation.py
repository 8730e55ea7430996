"""Which cells are held out, in turn, while the vote and the fusion are tuned."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene import ops

FOLDS = 4
ENOUGH_VIEWS, MAX_VIEWS = 140, 320
"""Further folds are used until there are the first many views, and never over the second."""
USUAL_CLASSES = 64
"""With more, the views are fewer, since all their beliefs are held at once."""
BLOCKS = 4
POINTS = 4
"""A cell is scored at this many points of its mask along each side."""
NEAR, SAME = 0.3, 0.02
"""Near-duplicates are closer than the first share of most pairs' distance, or than the second."""


class ValidationSample(NamedTuple):
    """A whole view, to be labelled by a model that was fitted without it."""

    features: Tensor
    """Rows×columns×F."""
    mask: Tensor
    """With ``POINTS`` points to a cell's side, as has the picture."""
    picture: Tensor
    places: Tensor
    weight: Tensor
    """How many tiles it stands for. An augmented view has 0: only a decoder learns from it."""


class Folds:
    """Whole images are held out. With too few that differ, blocks of each image are.

    Attributes:
        used: The folds to hold out.
        validated: For each image, whether its views are kept for validation.
    """

    def __init__(self, images: int, views_each: int, num_classes: int, seed: int) -> None:
        """With no views there is no cross-validation."""
        views_each *= -(-num_classes // USUAL_CLASSES)
        self.by_image = images >= FOLDS
        ranks = np.random.default_rng(seed).permutation(images)
        self._folds = ranks % FOLDS
        wanted = views_each and -(-ENOUGH_VIEWS * FOLDS // (images * views_each))
        self.used = range(min(wanted, FOLDS))
        self.validated = (self._folds < len(self.used)) & (ranks // FOLDS * views_each < MAX_VIEWS)

    def group(self, images: list[int], descriptors: Tensor) -> None:
        """Put the near-duplicates among these images, such as a video's frames, into one fold."""
        groups = near_duplicates(descriptors)
        sizes = np.bincount(groups)
        for turn, group in enumerate(np.argsort(-sizes, kind="stable")[: np.sum(sizes > 1)]):
            self._folds[np.array(images)[groups == group]] = turn % FOLDS
        if 2 * len(sizes) < len(images):
            self.used = range(FOLDS)
        self.by_image &= len(set(self._folds[images])) > 1

    def holds(self, image: int, fold: int) -> bool:
        """Whether any of an image is scored in a fold."""
        return bool(self.validated[image]) and (not self.by_image or self._folds[image] == fold)

    def of(self, image: int, places: Tensor) -> Tensor:
        """The fold of each of an image's cells, from their places."""
        if self.by_image:
            return torch.full([len(places)], int(self._folds[image]))
        down, across = (places * BLOCKS).long().clamp_max(BLOCKS - 1).T
        return (image + 2 * down + across) % FOLDS


def near_duplicates(descriptors: Tensor) -> np.ndarray:
    """Each image's group, by single linkage. What is near depends on how much the images vary."""
    from scipy.sparse import coo_array, csgraph

    count, units = len(descriptors), F.normalize(descriptors.float())
    some = units[:: -(-count // 256)]
    usual = float(torch.pdist(some).quantile(0.75)) if count >= FOLDS else 0
    distances, nearest = ops.knn(units, units, 16)
    rows, ranks = (distances < max(NEAR * usual, SAME)).nonzero().T
    links = coo_array((np.ones(len(rows)), (rows, nearest[rows, ranks])), (count, count))
    return csgraph.connected_components(links, directed=False)[1]


def by_cell(points: Tensor) -> Tensor:
    """A mask with ``POINTS`` points to a cell's side, as cells×POINTS²."""
    return F.pixel_unshuffle(points[None], POINTS).flatten(1).T
