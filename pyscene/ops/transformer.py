"""A vision transformer's layers in integer arithmetic, for inference on a CPU.

Activations are float32 in the layout that `to_blocks` gives. Every width is a multiple of
`HEAD_WIDTH`. Results do not depend on the number of threads. docs/backbone.md has the method.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.ops.extension import operators

BLOCK_TOKENS = 16
HEAD_WIDTH = 64


def to_blocks(tokens: Tensor) -> Tensor:
    """Tokens×features to blocks×features×16. Zeros fill the last block."""
    if spare := -len(tokens) % BLOCK_TOKENS:
        tokens = F.pad(tokens, (0, 0, 0, spare))
    return tokens.unflatten(0, (-1, BLOCK_TOKENS)).mT.contiguous()


def from_blocks(blocks: Tensor, count: int) -> Tensor:
    """The first `count` tokens, as tokens×features."""
    return blocks.mT.flatten(0, 1)[:count]


class Linear:
    """A linear layer, quantised and packed for the vector level in use.

    Args:
        weight: outputs×inputs, float32.
        bias: one for each output.
        smoothing: for each input, a positive factor that is moved from the weights to the
            activations before both are rounded.
        precise: whether to use 16-bit integers in the place of 8-bit ones.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor, smoothing: Tensor | None = None, precise: bool = False
    ) -> None:
        smoothing = torch.ones_like(weight[0]) if smoothing is None else smoothing
        self.outputs = len(weight)
        self.packed = operators.pack_linear.default(to_blocks(weight), bias, smoothing, precise)


def feed_forward(
    blocks: Tensor,
    first: Linear,
    second: Linear | None = None,
    *,
    epsilon: float | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """`residual + second(gelu(first(layer_norm(blocks))))`, less the parts that are not given.

    `epsilon` is that of the norm, which has no gain and no bias.
    """
    layers = (
        first.packed,
        first.outputs,
        *((second.packed, second.outputs) if second else (None, 0)),
    )
    return operators.feed_forward.default(
        blocks, -1 if epsilon is None else epsilon, *layers, residual
    )


def attention(blocks: Tensor, count: int) -> Tensor:
    """Self-attention among `count` tokens, whose features are their queries, keys and values."""
    return operators.attention.default(blocks, count)
