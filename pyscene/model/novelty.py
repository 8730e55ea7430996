"""Whether an image is unlike all that a model remembers."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene import ops
from pyscene.model.bank import MemoryBank

MIN_IMAGES, MAX_IMAGES, MAX_CELL_IMAGES = 4, 512, 64
CELLS = 24
"""Of one image or tile, evenly spread."""


class Novelty(NamedTuple):
    """Thresholds on two distances to the memory: of an image's descriptor, and of its cells.

    Each remembered image is held out in turn and measured against the others, so they follow every
    edit, and any model's file has what they need.
    """

    descriptor: float
    cells: float

    @classmethod
    def of(cls, bank: MemoryBank) -> "Novelty | None":
        if (count := len(bank.names)) < MIN_IMAGES:
            return None
        descriptors = bank.descriptors[:: -(-count // MAX_IMAGES)]
        apart = ops.knn(descriptors, bank.descriptors, 2)[0][:, 1]
        means = []
        for start, stop in bank.spans[:: -(-count // MAX_CELL_IMAGES)].tolist():
            cells = spread_evenly(bank.index.keys[start:stop])
            distances, keys = bank.index.search(cells, min(stop - start, 1023) + 1)
            means.append(
                distances.masked_fill((keys >= start) & (keys < stop), distances.max())
                .amin(1)
                .mean()
            )
        deviation, mean = torch.std_mean(torch.stack(means))
        margin = 1 + 1 / math.sqrt(count)  # a small sample's tail is too short
        return cls(float(apart.quantile(0.975)) * margin, float(mean + 3 * deviation * margin))

    def is_familiar(self, bank: MemoryBank, descriptors: Tensor, cells: Tensor) -> bool:
        """From the descriptors of an image's tiles, and some of their embeddings."""
        descriptor = F.normalize(descriptors.sum(dim=0, keepdim=True))
        is_near = ops.knn(descriptor, bank.descriptors, 1)[0] <= self.descriptor
        return bool(is_near and bank.index.search(cells, 1)[0].mean() <= self.cells)


def spread_evenly(rows: Tensor) -> Tensor:
    """``CELLS`` of the N in …×N×D. Golden-ratio steps avoid picking one column of a grid."""
    places = torch.arange(1, CELLS + 1, device=rows.device) * 0.618034 % 1
    return rows[..., (places * rows.shape[-2]).long(), :]
