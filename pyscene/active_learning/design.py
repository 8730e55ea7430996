"""Pick images by transductive experimental design (Yu, Bi and Tresp, 2006).

A linear model of the embeddings has little variance in the directions that the memory covers. We
greedily pick the image whose labels would most lower its variance at the cells where the real model
is uncertain. So an image counts if it is uncertain, far from the memory and like many others, and
once it is picked its near-duplicates have little to add.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.model.bank import MemoryBank
from pyscene.model.heads import Encoding

UNCERTAIN, OTHERS = 48, 48
"""Cells that are sampled from an image."""
SHORTLIST, FINALISTS = 4096, 256
"""The most images that are compared, and those that are compared anew before each pick."""
DUPLICATE = 0.985
"""Images whose descriptors have this cosine are as good as the same."""
LEAST_UNCERTAINTY = 0.05
"""Added to every cell's, since a model of few images is often sure and wrong."""
LEAST_SHARE = 0.005
"""Added to every class's, so that a stray label does not decide."""
IMAGE_PRECISION, PRIOR = 2.0, 0.1
"""The precision that an image of one thing gives, and that which there is without any."""
DECORRELATION = 4.0
"""How fast two cells stop being the same evidence as their cosine falls."""


class Candidate(NamedTuple):
    priority: float
    """How uncertain and how novel it is by itself."""
    index_: int
    cells: Tensor
    """At unit length. The uncertain ones come first."""
    beliefs: Tensor
    """Of the uncertain cells."""
    uncertainty: float
    descriptor: Tensor

    @classmethod
    def of(cls, index: int, encoding: Encoding, fused: Tensor, bank: MemoryBank) -> "Candidate":
        """From the encoding and the belief of an image's tiles."""
        cells, beliefs = (
            grid.permute(0, 2, 3, 1).flatten(0, 2) for grid in (encoding.embeddings, fused)
        )
        uncertainties = 1 + LEAST_UNCERTAINTY - beliefs.amax(dim=1).cpu()
        cumulative = uncertainties.cumsum(0)
        uncertain = torch.searchsorted(
            cumulative, (torch.arange(UNCERTAIN) + 0.5) / UNCERTAIN * cumulative[-1]
        )
        others = torch.from_numpy(np.random.default_rng(0).integers(len(cells), size=OTHERS))
        cells = cells[torch.cat([uncertain, others])]
        distances = cells[:UNCERTAIN].norm(dim=1)
        if len(bank.index):
            distances = bank.index.search(cells[:UNCERTAIN], 1)[0][:, 0]
        uncertainty = float(uncertainties.mean())
        priority = uncertainty * float(distances.square().mean())
        descriptor = F.normalize(encoding.descriptors.sum(0), dim=0)
        return cls(priority, index, F.normalize(cells), beliefs[uncertain], uncertainty, descriptor)


def pick(candidates: list[Candidate], bank: MemoryBank, count: int) -> list[int]:
    if not candidates:
        return []
    evidence = torch.stack([_evidence(one.cells) for one in candidates])
    uncertain, precision = _second_moment(candidates), _precision(bank)
    descriptors = torch.stack([one.descriptor for one in candidates])
    duplicate = (descriptors @ bank.descriptors.T >= DUPLICATE).any(dim=1)
    gains = torch.cat([_gains(part, precision, uncertain) for part in evidence.split(FINALISTS)])

    free, picks = torch.ones_like(duplicate), []
    for _ in range(min(count, len(candidates))):
        allowed = (free & ~duplicate if (free & ~duplicate).any() else free).nonzero()[:, 0]
        # Gains seldom rise, so only those that led when they were last found can lead now.
        finalists = allowed[gains[allowed].argsort(descending=True, stable=True)[:FINALISTS]]
        gains[finalists] = _gains(evidence[finalists], precision, uncertain)
        best = int(finalists[gains[finalists].argmax()])
        picks.append(candidates[best].index_)
        precision, free[best] = precision + evidence[best].T @ evidence[best], False
        duplicate |= descriptors @ descriptors[best] >= DUPLICATE
    return picks


def _evidence(cells: Tensor) -> Tensor:
    """An image's cells, weighted so that those of one region count for less."""
    alike = ((cells @ cells.T - 1) * DECORRELATION).exp().mean(dim=1, keepdim=True)
    return cells * (IMAGE_PRECISION / len(cells) / alike.sqrt()).sqrt()


def _precision(bank: MemoryBank) -> Tensor:
    """The linear model's precision matrix after the remembered images, D×D."""
    precision = PRIOR * torch.eye(bank.index.keys.shape[1], device=bank.index.keys.device)
    for start, stop in bank.spans.tolist():
        if stop > start:
            step = -(-(stop - start) // (UNCERTAIN + OTHERS))
            cells = _evidence(F.normalize(bank.index.keys[start:stop:step]))
            precision.addmm_(cells.T, cells)
    return precision


def _second_moment(candidates: list[Candidate]) -> Tensor:
    """The second moment of the uncertain cells, D×D. Each class counts about the same."""
    cells = torch.cat([one.cells[:UNCERTAIN] for one in candidates])
    beliefs = torch.cat([one.beliefs for one in candidates])
    uncertainties = cells.new_tensor([one.uncertainty for one in candidates]).repeat_interleave(
        UNCERTAIN
    )
    return (
        cells.T
        * (uncertainties * (beliefs @ (beliefs.mean(dim=0) + LEAST_SHARE).reciprocal()))
        @ cells
    )


def _gains(evidence: Tensor, precision: Tensor, uncertain: Tensor) -> Tensor:
    """The variance that each image takes from the uncertain cells, by Woodbury's identity."""
    moves = evidence @ precision.inverse()
    overlaps = moves @ evidence.mT
    overlaps.diagonal(dim1=1, dim2=2).add_(1)
    moves = torch.linalg.solve_triangular(torch.linalg.cholesky(overlaps), moves, upper=False)
    return (moves @ uncertain * moves).sum(dim=(1, 2))
