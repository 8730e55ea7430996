"""From a belief for each cell to a belief, or a decision, for each pixel."""

import torch
import torch.nn.functional as F
from torch import Tensor

STRIP_PIXELS = {"cpu": 1 << 16, "cuda": 1 << 20}
"""Pixels decided at a time: what stays in a CPU's cache, or keeps a GPU busy."""


def upsample(belief: Tensor, height: int, width: int) -> Tensor:
    """Classes×rows×columns to classes×H×W, bilinearly."""
    return _blend(belief, *_taps(belief.shape[1], height, belief.device), width)


def decide(belief: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The likeliest class of each pixel of ``upsample``, and its probability.

    It works in strips, so classes×H×W values never exist at once.
    """
    labels = belief.new_empty(height, width, dtype=torch.int32)
    confidence = belief.new_empty(height, width)
    above, below, share = _taps(belief.shape[1], height, belief.device)
    step = max(STRIP_PIXELS[belief.device.type] // width, 1)
    for top in range(0, height, step):
        strip = slice(top, top + step)
        # Asking a GPU which rows and classes matter would cost more than it saves.
        if belief.is_cpu:
            first, last = int(above[strip][0]), int(below[strip][-1])
            classes = _contenders(belief[:, first : last + 1])
            part = belief[classes, first : last + 1]
        else:
            first, classes, part = 0, torch.arange(len(belief), device=belief.device), belief
        pixels = _blend(part, above[strip] - first, below[strip] - first, share[strip], width)
        best = torch.amax(pixels, dim=0, out=confidence[strip])
        # argmax is not vectorised along this axis. This is, and also gives ties to the lower id.
        ranks = pixels.eq_(best).mul_(len(belief) - classes[:, None, None])
        labels[strip] = len(belief) - ranks.amax(dim=0)
    return labels, confidence


def _contenders(belief: Tensor) -> Tensor:
    """The classes that can win somewhere: a blend of four cells lies between their extremes."""
    padded = F.pad(belief, (0, 1, 0, 1), mode="replicate")
    high = torch.maximum(padded[:, 1:], padded[:, :-1])
    low = torch.minimum(padded[:, 1:], padded[:, :-1])
    high = torch.maximum(high[..., 1:], high[..., :-1])
    low = torch.minimum(low[..., 1:], low[..., :-1])
    return ((high - low.amax(dim=0)).amax(dim=(1, 2)) >= 0).nonzero()[:, 0]


def _taps(cells: int, pixels: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """For each pixel of a line, the two nearest cells and the share of the second."""
    position = (torch.arange(pixels, device=device) + 0.5) * (cells / pixels) - 0.5
    first = position.clamp_(0, cells - 1).long()
    return first, (first + 1).clamp_max_(cells - 1), position - first


def _blend(belief: Tensor, above: Tensor, below: Tensor, share: Tensor, width: int) -> Tensor:
    lines = F.interpolate(belief.contiguous(), width, mode="linear")
    return lines.index_select(1, above).lerp_(lines.index_select(1, below), share[:, None])
