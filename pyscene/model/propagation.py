"""Label propagation (Zhou et al., 2004) over the kNN graph of one image's cells."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene import ops
from pyscene.model.config import Settings


class NeighbourGraph(NamedTuple):
    """Each cell's nearest cells, numbered through the batch, and weights that sum to 1."""

    cells: Tensor
    weights: Tensor


def neighbour_graph(affinity: Tensor | None, settings: Settings) -> NeighbourGraph:
    """From B×cells×T features, which hold each cell's position, so it is its own nearest."""
    assert affinity is not None
    size, parts = affinity.shape[1], []
    for image, own in enumerate(affinity):
        distances, cells = ops.knn(own, own, settings.spread_cells)
        distances[:, 0].fill_(settings.spread_self)  # only an outlier keeps its own belief
        parts.append((cells.clamp_min(0) + image * size, (distances.square() / -2).softmax(dim=1)))
    return NeighbourGraph(*map(torch.cat, zip(*parts, strict=True)))


def propagate(belief: Tensor, graph: NeighbourGraph, settings: Settings) -> Tensor:
    """Each step mixes ``spread`` of the neighbours' mean with the rest of the first belief."""
    cells = belief.movedim(1, -1).contiguous()
    first = now = cells.flatten(0, 2)
    for _ in range(settings.spread_steps):
        mean = F.embedding_bag(graph.cells, now, per_sample_weights=graph.weights, mode="sum")
        now = first.lerp(mean, settings.spread)
    return now.view(cells.shape).movedim(-1, 1)
