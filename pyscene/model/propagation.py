"""Let the cells of an image that look alike, and lie near each other, share their beliefs."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene import ops

COUNT = 25
STEPS = 4
OWN_DISTANCE = 2.0
"""A cell counts itself as graph that is this far away, so one that is like no other keeps its say."""


class NeighbourGraph(NamedTuple):
    """Each cell's most similar cells in its own image. Cells are numbered through the batch."""

    cells: Tensor
    weights: Tensor
    """A cell's sum to 1."""


def neighbour_graph(affinity: Tensor) -> NeighbourGraph:
    """From B×cells×T. No two cells of an image have the same affinity, so each is its own nearest."""
    size, parts = affinity.shape[1], []
    for image, own in enumerate(affinity):
        distances, cells = ops.knn(own, own, COUNT)
        distances[:, 0].fill_(OWN_DISTANCE)
        parts.append((cells.clamp_min(0) + image * size, (distances.square() / -2).softmax(dim=1)))
    return NeighbourGraph(*map(torch.cat, zip(*parts, strict=True)))


def spread(belief: Tensor, graph: NeighbourGraph, amount: float) -> Tensor:
    """B×classes×rows×columns, after label propagation as in Zhou et al. (2004).

    At each step a cell takes ``amount`` of its belief from its graph, and the rest from what it
    believed at first.
    """
    cells = belief.movedim(1, -1).contiguous()
    first = now = cells.flatten(0, 2)
    for _ in range(STEPS):
        theirs = F.embedding_bag(graph.cells, now, per_sample_weights=graph.weights, mode="sum")
        now = first.lerp(theirs, amount)
    return now.view(cells.shape).movedim(-1, 1)
