"""From a belief for each cell to a belief, or a decision, for each pixel."""

import torch
from torch import Tensor

from pyscene.ops.extension import library, operators


def upsample(belief: Tensor, height: int, width: int) -> Tensor:
    """Classes×rows×columns to classes×H×W, bilinearly, with the bits that the kernel computes."""
    for axis, pixels in ((2, width), (1, height)):
        cells = belief.shape[axis]
        position = (torch.arange(pixels, device=belief.device) + 0.5) * (cells / pixels) - 0.5
        first = position.clamp_(0, cells - 1).long()
        share = (position - first).view(-1, *[1] * (2 - axis))
        near = belief.index_select(axis, first)
        far = belief.index_select(axis, (first + 1).clamp_max_(cells - 1))
        belief = far.sub_(near).mul_(share).add_(near)
    return belief


def upsample_argmax(belief: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The likeliest class of each pixel of `upsample` (int32), and its probability.

    Classes×H×W values never exist. `belief` is float32, from 0 to 1.
    """
    return operators.upsample_argmax.default(belief, height, width)


library.impl("upsample_argmax", torch.library.fallthrough_kernel, "Autograd")


@torch.library.register_fake("pyscene::upsample_argmax")
def _fake(belief: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    return belief.new_empty(height, width, dtype=torch.int32), belief.new_empty(height, width)
