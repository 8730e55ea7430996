"""A multiscale filter bank, for structures that are thinner than a backbone's cell."""

import math
from functools import reduce
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

SIGMAS = (0.7, 1.4, 2.8, 5.6, 11.2)
LINES = ((0, 2, 0.67), (0, 3, 1.5), (1, 4, 3), (2, 4, 7))
"""For each line detector: the two scales whose difference it reads, and the pixels between taps."""
ANGLES, LINE_REACH, TOP_HAT_RADIUS = 12, 6, 3


def filter_bank(grey: Tensor) -> list[Tensor]:
    """H×W responses to H×W values from 0 to 255. Each is standardised, so a flat region gives 0.

    They are top-hats, the gradient's magnitude, differences of Gaussians, the gap between the
    Hessian's eigenvalues, and the brightest and darkest line through each pixel.
    """
    scales = [blur(grey, SIGMAS[0])]
    for finer, sigma in pairwise(SIGMAS):
        scales.append(blur(scales[-1], math.sqrt(sigma**2 - finer**2)))
    finest = scales[0]
    left, right, up, down = _shifted(finest, [(0, -1), (0, 1), (-1, 0), (1, 0)])
    planes = [_top_hat(finest), _top_hat(-finest), torch.hypot(right - left, down - up)]
    planes += [scales[1] - scales[2], scales[2] - scales[3]]
    planes += [_anisotropy(scales[index]).mul_(4**index) for index in (0, 2, 3)]
    for fine, coarse, step in LINES:
        planes += _line_extremes(scales[fine] - scales[coarse], step)
    return list(map(standardised, planes))


def blur(plane: Tensor, sigma: float) -> Tensor:
    """A Gaussian filter of H×W. Shifted sums are faster than a convolution of one channel."""
    reach = math.ceil(2.5 * sigma)
    taps = (-(torch.arange(-reach, reach + 1) ** 2) / (2 * sigma**2)).softmax(0).tolist()
    for offsets in _row_and_column(reach):
        parts, plane = _shifted(plane, offsets), torch.zeros_like(plane)
        for part, tap in zip(parts, taps, strict=True):
            plane.add_(part, alpha=tap)
    return plane


def standardised(plane: Tensor) -> Tensor:
    """In place, with a soft limit of ±2 so that strong edges do not outweigh faint lines."""
    sample = plane[::5, ::5].contiguous()
    middle = sample.median()
    spread = 1.25 * (sample - middle).abs().mean() + 0.01
    return plane.sub_(middle).div_(2 * spread).tanh_().mul_(2)


def _line_extremes(plane: Tensor, step: float) -> list[Tensor]:
    """The highest and the lowest mean along a line (Ricci and Perfetti, 2007)."""
    taps = [step * index for index in range(-LINE_REACH, LINE_REACH + 1)]
    angles = [math.pi * index / ANGLES for index in range(ANGLES)]
    offsets = [(round(t * math.sin(a)), round(t * math.cos(a))) for a in angles for t in taps]
    parts = _shifted(plane / len(taps), offsets)
    high, low = torch.full_like(plane, -math.inf), torch.full_like(plane, math.inf)
    for start in range(0, len(parts), len(taps)):
        mean = reduce(Tensor.add_, parts[start : start + len(taps)], torch.zeros_like(plane))
        high, low = high.clamp_min_(mean), low.clamp_max_(mean)
    return [high, low]


def _top_hat(plane: Tensor) -> Tensor:
    """How far each pixel lies below the morphological closing."""
    closed = plane
    for extreme in (Tensor.clamp_min_, Tensor.clamp_max_):
        for offsets in _row_and_column(TOP_HAT_RADIUS):
            closed = reduce(extreme, _shifted(closed, offsets), closed.clone())
    return closed.sub_(plane)


def _anisotropy(plane: Tensor) -> Tensor:
    nw, n, ne, w, _, e, sw, s, se = _shifted(plane, [(i // 3 - 1, i % 3 - 1) for i in range(9)])
    return torch.hypot((w + e).sub_(n).sub_(s), (nw + se).sub_(ne).sub_(sw).div_(2))


def _row_and_column(reach: int) -> list[list[tuple[int, int]]]:
    steps = range(-reach, reach + 1)
    return [[(0, step) for step in steps], [(step, 0) for step in steps]]


def _shifted(plane: Tensor, offsets: list[tuple[int, int]]) -> list[Tensor]:
    """A view for each offset down and across. The border is repeated."""
    (height, width), (down, across) = (
        plane.shape,
        (max(map(abs, a)) for a in zip(*offsets, strict=True)),
    )
    padded = F.pad(plane[None], [across, across, down, down], "replicate")[0]
    return [padded.narrow(0, down + y, height).narrow(1, across + x, width) for y, x in offsets]
