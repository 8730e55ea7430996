"""The pieces of a labelled image that a model learns from: the whole scene, or some tiles."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyscene.backbones import Encoder
from pyscene.data import Sample
from pyscene.model.resize import centres, resize_image, resize_labels, working_size
from pyscene.model.settings import Settings
from pyscene.model.tiles import TileGrid, padded

MAX_TILES = 16
"""Of one image. Those with its rarest classes come first."""


class View(NamedTuple):
    image: Tensor
    """3×H×W bytes at the working scale."""
    mask: Tensor
    """H×W int16."""
    places: Tensor
    """Cells×2: where each cell lies, down and across the whole image, from 0 to 1."""
    weight: float = 1.0
    """How many tiles this one stands for."""


def views_of(
    sample: Sample, settings: Settings, encoder: Encoder, limit: int = MAX_TILES
) -> list[View]:
    """Views that have a labelled pixel. There are none if the image has none."""

    def view(image: np.ndarray, labels: np.ndarray, down: Tensor, across: Tensor) -> View:
        size = len(down) * encoder.cell, len(across) * encoder.cell
        return View(
            resize_image(torch.tensor(image).permute(2, 0, 1), size, encoder.resampling),
            resize_labels(torch.tensor(labels, dtype=torch.int16), size),
            torch.cartesian_prod(down, across),
        )

    if sample.labels.max() < 0:
        return []
    if not settings.scale:
        size = working_size(
            sample.labels.shape, settings.short_side, encoder.multiple, encoder.max_aspect
        )
        return [view(sample.image, sample.labels, *(centres(s // encoder.cell) for s in size))]

    down, across = (TileGrid(side, settings, encoder) for side in sample.labels.shape)
    corners = [(top, left) for top in down.starts for left in across.starts]
    masks = [sample.labels[down.inside(top)[0], across.inside(left)[0]] for top, left in corners]
    views = []
    for index, weight in _choose(masks, limit):
        top, left = corners[index]
        (rows, above), (columns, beside) = down.inside(top), across.inside(left)
        image = padded(sample.image[rows, columns], above, beside)
        labels = padded(masks[index], above, beside, fill=-1)
        tile = view(image, labels, down.places(top), across.places(left))
        views.append(tile._replace(weight=weight))
    return views


def _choose(masks: list[np.ndarray], limit: int) -> list[tuple[int, float]]:
    """At most ``limit`` tiles, each with the inverse of its chance (priority sampling).

    Each class has the same total chance, spread over the tiles as its pixels are.
    """
    size = max(int(mask.max()) for mask in masks) + 2
    counts = np.array([np.bincount(mask.ravel() + 1, minlength=size)[1:] for mask in masks])
    worth = (counts / counts.sum(axis=0).clip(1)).sum(axis=1)
    priority = worth / np.random.default_rng(0).uniform(1e-9, 1, len(masks))
    order = np.argsort(-priority, kind="stable")
    bar = priority[order[limit]] if limit < len(masks) else 0
    return [(i, max(bar / worth[i], 1.0)) for i in sorted(order[:limit].tolist()) if worth[i]]
