"""Move outlines onto strong colour edges, since tokens spread an object a cell or two beyond them.

These are mean-field steps of a CRF whose pairwise term is a guided filter (He et al., 2010). That
filter is a linear function of colour for each cell, so it adds to the predictor's own classifiers.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.annotate.features import COLOR_GAIN, POINTS

STEPS, REACH, STRENGTH, MAJORITY = 6, 2, 45.0, 0.4
NOISE, STRONG_EDGE = 0.1 * COLOR_GAIN**2, 0.8 * COLOR_GAIN**2
"""Variances of colour. Well under the second nothing moves, so faint lines are kept."""


def snap(logits: Tensor, colors: Tensor, share: float) -> Tensor:
    """From classes×h×w and 3×h×w at the cells' points, to rows×columns×classes×(1 + 3) weights.

    `share` scales the pairwise term, from 0 to 1.
    """
    mean = _around(colors)
    covariance = _around(colors[:, None] * colors) - mean[..., None] * mean[..., None, :]
    inverse = (covariance + NOISE * torch.eye(3)).inverse()
    contrast = covariance.diagonal(0, 2, 3).sum(2).square()
    gain = share * STRENGTH * contrast / (contrast + STRONG_EDGE**2)
    features, added = torch.cat([torch.ones_like(colors[:1]), colors]), torch.zeros(())
    for _ in range(STEPS):
        belief = (logits + added).softmax(0)
        shares = _around(belief)
        joint = _around(belief[:, None] * colors) - shares[..., None] * mean[..., None, :]
        slopes = joint @ inverse
        explained = (slopes * joint).sum((2, 3)) / ((shares * (1 - shares)).sum(2) + 0.02)
        offsets = MAJORITY * shares[..., None] - slopes @ mean[..., None]
        weights = torch.cat([offsets, slopes], dim=3) * (gain * explained)[..., None, None]
        added = at_points(weights, features)
    return weights


def at_points(weights: Tensor, features: Tensor) -> Tensor:
    """Apply rows×columns×classes×P classifiers to P×h×w features, to give classes×h×w."""
    planes = weights.flatten(2).permute(2, 0, 1)[None]
    planes = F.interpolate(planes, features.shape[1:], mode="bilinear")[0].permute(1, 2, 0)
    scores = planes.unflatten(2, weights.shape[2:]) * features.permute(1, 2, 0)[:, :, None]
    return scores.sum(3).permute(2, 0, 1).contiguous()


def _around(planes: Tensor) -> Tensor:
    """…×h×w to rows×columns×…: a mean around each cell that fades with distance."""
    cells = F.avg_pool2d(planes.flatten(0, -3)[None], POINTS)
    cells = cells.contiguous(memory_format=torch.channels_last)
    for _ in range(2):
        cells = F.avg_pool2d(cells, 2 * REACH + 1, 1, REACH, count_include_pad=False)
    return cells[0].permute(1, 2, 0).unflatten(2, planes.shape[:-2])
