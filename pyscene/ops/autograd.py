"""Gives an operator its derivative."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.func import debug_unwrap
from torch.jit import is_tracing
from torch.overrides import has_torch_function

from pyscene.ops.extension import library, operators

Rule = Callable[..., Any]


def differentiable(name: str, fake: Rule, setup_context: Rule, backward: Rule) -> Rule:
    """Registers an operator's derivative in its first argument, and returns a way to call it.

    torch.library calls back from the dispatcher into Python, which takes longer than a small
    kernel. So only tracers and torch.func go that way. An eager call records its own node.
    """
    operator, kernel = getattr(operators, name).default, getattr(operators, name).no_grad
    torch.library.register_fake(operator, fake)
    torch.library.register_fake(kernel, fake)
    torch.library.register_autograd(operator, backward, setup_context=setup_context)
    library.impl(kernel, torch.library.fallthrough_kernel, "Autograd")

    def forward(ctx: Any, _: Tensor, inputs: tuple[Any, ...]) -> Any:
        setup_context(ctx, inputs, output := kernel(*inputs))
        return output

    # Autograd's time grows with the arguments, so they go as one. It drops surplus Nones.
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(name, (torch.autograd.Function,), methods)

    def call(*inputs: Any) -> Any:
        first = inputs[0]
        # torch.library would drop a tangent without a word, which reads as a derivative of 0.
        if forward_ad.unpack_dual(first).tangent is not None:
            raise NotImplementedError(f"{name} has no forward-mode derivative")
        is_traced = is_compiling() or is_tracing() or has_torch_function(inputs)
        if is_traced or debug_unwrap(first) is not first:
            return operator(*inputs)
        if not first.requires_grad:
            return kernel(*inputs)
        try:
            return function.apply(first, inputs)
        except RuntimeError:  # torch.vmap refuses it even for a tensor that it does not map over
            return operator(*inputs)

    return call
