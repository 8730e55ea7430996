"""What added images change in a decoder's result: kernel ridge regression of its errors on them.

Where the model was right on an added image, the error is 0 and nothing moves. A new class is one
whose probability was 0 everywhere. Errors are kept for several points of each cell, since a cell's
features also say where in it an outline runs.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene.model.config import Settings
from pyscene.model.memory import CODE_RANGE, ERROR_CLASSES, ERROR_POINTS, Memory


def measure_errors(cells: Tensor, predicted: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
    """The priority, key, classes and errors of each labelled cell of one view.

    Args:
        cells: Rows×columns×F standardised features.
        predicted: Classes×h×w, from the model without any added image.
        mask: At any resolution.
    """
    grid = len(cells) * ERROR_POINTS, cells.shape[1] * ERROR_POINTS

    def by_cell(planes: Tensor) -> Tensor:
        points = F.pixel_unshuffle(F.adaptive_avg_pool2d(planes, grid)[:, None], ERROR_POINTS)
        return points.flatten(2).permute(2, 0, 1)

    involved = predicted.amax(dim=(1, 2)) > 0.1
    involved[mask[mask >= 0].long()] = True
    classes = involved.nonzero()[:, 0]
    truth = by_cell((mask == classes[:, None, None]).float())
    labelled = truth.sum(dim=1, keepdim=True)
    errors = truth - by_cell(predicted[classes]) * labelled
    # A stroke stands for all of each cell that it touches.
    errors += (
        (1 - labelled) * errors.sum(2, keepdim=True) / labelled.sum(2, keepdim=True).clamp_min(1e-6)
    )

    areas, sizes = truth.sum(dim=2), F.pad(errors.abs().sum(dim=2), (0, ERROR_CLASSES))
    rarity = (areas / areas.sum(dim=0).clamp_min(1) ** 0.3).sum(dim=1)
    priority = F.normalize(rarity, p=1, dim=0) + F.normalize(sizes.sum(dim=1), p=1, dim=0)
    largest = sizes.topk(ERROR_CLASSES).indices
    errors = F.pad(errors, (0, 0, 0, ERROR_CLASSES)).take_along_dim(largest[..., None], dim=1)
    keys = F.normalize(_hashed(cells.flatten(0, 1)), p=torch.inf)
    keys, errors = (
        (part.clamp(-1, 1) * CODE_RANGE).round().to(torch.int8) for part in (keys, errors)
    )
    parts = priority, keys, F.pad(classes, (0, ERROR_CLASSES))[largest].to(torch.int16), errors
    return tuple(part[rarity > 0].cpu() for part in parts)


def sample_errors(views: list[tuple[Tensor, ...]], limit: int) -> dict[str, Tensor]:
    """An image's fields of ``Memory``. Any first few of its cells are a weighted sample too."""
    priority, *parts = map(torch.cat, zip(*views, strict=True))
    noise = torch.empty(len(priority)).exponential_(generator=torch.Generator().manual_seed(0))
    kept = (priority / noise).topk(min(limit, len(priority))).indices
    fields = zip(("error_keys", "error_classes", "errors"), parts, strict=True)
    return {"error_counts": torch.tensor([len(kept)])} | {name: part[kept] for name, part in fields}


class Corrections(nn.Module):
    """Solved anew from the memory after each edit, so that a removal is exact."""

    def __init__(self, memory: Memory, seen: Tensor, settings: Settings) -> None:
        super().__init__()
        memory, self.settings = memory.subset(memory.current()), settings
        starts = memory.error_counts.cumsum(0) - memory.error_counts
        ranks = torch.arange(len(memory.errors)) - starts.repeat_interleave(memory.error_counts)
        rows = ranks.argsort(stable=True)[: settings.correction_cells]  # as many of each image
        self.keys = nn.Buffer(F.normalize(memory.error_keys[rows].float()))
        errors = torch.zeros(len(rows), len(seen), ERROR_POINTS**2)
        classes = memory.error_classes[rows].long()[..., None].expand(memory.errors[rows].shape)
        errors.scatter_add_(1, classes, memory.errors[rows] / CODE_RANGE)
        # Regression shrinks towards 0, which would leave a new class too small.
        errors *= torch.where(seen, settings.added_weight, settings.correction_gain)[:, None]
        gram = self._similarity(self.keys)
        gram.diagonal().add_(settings.correction_ridge)
        self.weights = nn.Buffer(
            torch.cholesky_solve(errors.flatten(1), torch.linalg.cholesky(gram))
        )

    def forward(self, cells: Tensor) -> Tensor:
        """B×rows×columns×F to B×(classes·points²)×rows×columns, to be added to probabilities."""
        return (self._similarity(F.normalize(_hashed(cells), dim=3)) @ self.weights).permute(
            0, 3, 1, 2
        )

    def _similarity(self, queries: Tensor) -> Tensor:
        """0 for unrelated cells, so that a lone stroke does not shift the whole image."""
        rate = self.settings.correction_rate
        return (queries * rate @ self.keys.T).exp_().sub_(1).div_(math.expm1(rate))


def corrected(probabilities: Tensor, changes: Tensor, settings: Settings) -> Tensor:
    """The regression's noise flattens probabilities. A power restores them, and moves no label."""
    changes = F.pixel_shuffle(changes, ERROR_POINTS)
    changes = F.interpolate(changes, probabilities.shape[2:], mode="bilinear")
    power = 1 + settings.correction_power * changes.abs().sum(dim=1, keepdim=True).clamp_max(0.5)
    changed = changes.add_(probabilities).clamp_min_(1e-6).pow_(power)
    return changed / changed.sum(dim=1, keepdim=True)


def _hashed(features: Tensor) -> Tensor:
    """Feature hashing to a third of the width, which keeps inner products up to a little noise."""
    return F.pad(features, (0, -features.shape[-1] % 3)).unflatten(-1, (3, -1)).sum(dim=-2)
