"""Gives an operator its derivative."""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import _are_functorch_transforms_active, _AutoDispatchBelowAutograd
from torch.autograd import Function, forward_ad


def may_need_gradient(tensor: torch.Tensor) -> bool:
    """Under torch.vmap a tensor does not say whether it requires one."""
    return torch.is_grad_enabled() and (tensor.requires_grad or _are_functorch_transforms_active())


def differentiable(
    operator: Any, remember: Callable[..., None], backward: Callable[..., Any]
) -> Callable[..., Any]:
    """Registers the derivative in the first argument, and returns a quick way to call `operator`.

    torch.library serves a registered derivative by calling back from the dispatcher into Python,
    which takes longer than a small kernel. So only the compiler and torch.func go that way. An
    eager call records its own node, and then goes through the dispatcher once.
    """
    torch.library.register_autograd(operator, backward, setup_context=remember)
    dispatch = operator._op

    def forward(ctx: Any, *arguments: Any) -> Any:
        with _AutoDispatchBelowAutograd():
            result = dispatch(*arguments)
        remember(ctx, arguments, result)
        return result

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(operator.name(), (Function,), methods)
    record = super(Function, function).apply  # Function.apply only adds torch.func's cases

    def call(*arguments: Any) -> Any:
        # torch.library would drop a tangent without a word, which reads as a derivative of 0.
        if forward_ad._current_level >= 0 and _has_tangent(arguments[0]):
            raise NotImplementedError(f"{operator.name()} has no forward-mode derivative")
        if torch.compiler.is_compiling() or _are_functorch_transforms_active():
            return operator(*arguments)
        if arguments[0].requires_grad and torch.is_grad_enabled():
            return record(*arguments)
        with _AutoDispatchBelowAutograd():
            return dispatch(*arguments)

    return call


def _has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None
