"""The large-margin loss that trains the metric."""

from typing import Any, Literal

import torch
from torch import Tensor

from pyscene.ops.arrays import Array, as_tensor, like
from pyscene.ops.autograd import differentiable
from pyscene.ops.extension import on_one_device


def pairwise_hinge_loss(
    embeddings: Array,
    labels: Array,
    *,
    tau: float = 1.5,
    reduction: Literal["sum", "mean"] = "sum",
) -> Array:
    """The data term of equation 7 of Shuai et al., with no N×N matrix in memory.

    A pair costs max(0, 1 − ℓ·(tau − ‖xᵢ − xⱼ‖²)), where ℓ is 1 within a class and -1 across. The
    gradient is found in the same pass. There is no second derivative.

    Args:
        embeddings: N×D.
        labels: N integers. A row labelled -1 takes no part, and does not count in N.
        tau: the squared distance that parts pairs within a class from pairs across classes.
        reduction: "sum" is the sum over ordered pairs i ≠ j, divided by 2N as in the paper. It
            grows with N; "mean" is the mean over pairs.

    Returns:
        A float32 scalar.

    >>> pairwise_hinge_loss(torch.tensor([[0.0], [1.0]]), torch.tensor([0, 1]))
    tensor(0.7500)
    """
    if reduction not in ("sum", "mean"):
        raise ValueError(f"reduction must be 'sum' or 'mean', not {reduction!r}")
    tensor = as_tensor(embeddings)
    with_gradient = tensor.requires_grad and torch.is_grad_enabled()
    loss, _ = _hinge(tensor, as_tensor(labels), tau, reduction == "mean", with_gradient)
    return like(embeddings, loss)


def _fake(
    embeddings: Tensor, labels: Tensor, tau: float, mean: bool, with_gradient: bool
) -> tuple[Tensor, Tensor]:
    on_one_device(embeddings, labels)
    rows, width = embeddings.shape
    loss = embeddings.new_empty((), dtype=torch.float32)
    return loss, loss.new_empty(rows if with_gradient else 0, width)


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    embeddings, labels, ctx.tau, ctx.mean, ctx.with_gradient = inputs
    ctx.save_for_backward(*(output[1:] if ctx.with_gradient else (embeddings, labels)))
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, scale: Tensor, _: None) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise NotImplementedError("pairwise_hinge_loss has no second derivative")
    if ctx.with_gradient:
        (gradient,) = ctx.saved_tensors
    else:  # under torch.vmap, the embeddings did not say that they require one
        _, gradient = _hinge(*ctx.saved_tensors, ctx.tau, ctx.mean, True)
    return gradient * scale, None, None, None, None


_hinge = differentiable("pairwise_hinge", _fake, _setup, _backward)
