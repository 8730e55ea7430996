"""The spatial pyramid that describes a whole scene."""

from typing import Any

from torch import Tensor

from pyscene.ops.arrays import Array, as_tensor, like
from pyscene.ops.autograd import differentiable


def pyramid_pool(features: Array, levels: int = 2) -> Array:
    """Averages features over every cell of a pyramid, from one read. Differentiable.

    Args:
        features: B×C×H×W.
        levels: from 1 to 8. Level l has the 2^l × 2^l cells of `adaptive_avg_pool2d`.

    Returns:
        B×(cells·C), of the same type. Levels run from coarse to fine and cells row by row, with a
        cell's C values together.

    >>> import torch
    >>> pyramid_pool(torch.tensor([[[[1.0, 2.0], [3.0, 6.0]]]]))
    tensor([[3., 1., 2., 3., 6.]])
    """
    return like(features, _pool(as_tensor(features), levels))


def _cells(levels: int) -> int:
    return (4**levels - 1) // 3


def _fake(features: Tensor, levels: int) -> Tensor:
    return features.new_empty(features.shape[0], _cells(levels) * features.shape[1])


def _fake_backward(
    gradient: Tensor, height: int, width: int, levels: int, channels_last: bool
) -> Tensor:
    images, channels = gradient.shape[0], gradient.shape[1] // _cells(levels)
    if channels_last:
        return gradient.new_empty(images, height, width, channels).permute(0, 3, 1, 2)
    return gradient.new_empty(images, channels, height, width)


def _setup(ctx: Any, inputs: tuple[Tensor, int], output: Tensor) -> None:
    features, levels = inputs
    (_, _, height, width), strides = features.shape, features.stride()
    ctx.pyramid = height, width, levels, bool(strides[1] < strides[3])


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
    return _spread(gradient, *ctx.pyramid), None


def _setup_levels(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.levels = inputs[3]


def _second_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return _pool(gradient, ctx.levels), None, None, None, None


# Pooling is linear, so each of the two kernels is the other's derivative.
_pool = differentiable("pyramid_pool", _fake, _setup, _backward)
_spread = differentiable("pyramid_pool_backward", _fake_backward, _setup_levels, _second_backward)
