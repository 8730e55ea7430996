"""Gives an operator its derivative."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad


def differentiable(
    name: str, setup_context: Callable[..., None], backward: Callable[..., Any]
) -> Callable[..., Any]:
    """Registers an operator's derivative in its first argument, and returns the operator."""
    operator = getattr(torch.ops.pyscene, name).default
    torch.library.register_autograd(operator, backward, setup_context=setup_context)

    def call(first: torch.Tensor, *rest: Any) -> Any:
        # torch.library would drop a tangent without a word, which reads as a derivative of 0.
        if forward_ad.unpack_dual(first).tangent is not None:
            raise NotImplementedError(f"{name} has no forward-mode derivative")
        return operator(first, *rest)

    return call
