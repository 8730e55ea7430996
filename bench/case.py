"""What the runner needs to know about one operator at one shape."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import torch
from torch import Tensor

Call = Callable[[], Any]


@dataclass
class Work:
    """A case's inputs, made on a device."""

    ours: Call
    peers: dict[str, Callable[[], Call]]  # each sets one up, and raises ImportError if it is absent
    agreement: Callable[[Any], float]  # the share of a result that is as float64 gives it
    read: list[Tensor]
    written_bytes: int
    operations: float = 0
    arithmetic: str = "float32"  # the kind of matrix product that sets the limit
    autograd: bool = False  # whether the call goes on to a backward pass


@dataclass(frozen=True, kw_only=True)
class Case(ABC):
    operator: ClassVar[str]
    family: ClassVar[str]
    dtype: str = "float32"

    @abstractmethod
    def prepare(self, device: torch.device) -> Work: ...

    def audition(self) -> "Case | None":
        """A smaller case that ranks the peers, where timing them all in full would take long."""
        return None

    def __str__(self) -> str:
        """As the command line takes it."""
        values = [(field, getattr(self, field.name)) for field in fields(self)]
        values.sort(key=lambda pair: pair[0].name == "dtype")
        settings = [f"{field.name}={value}" for field, value in values if value != field.default]
        return f"{self.operator}:{','.join(settings)}"


def share_of_close_rows(result: Tensor, expected: Tensor, tolerance: float) -> float:
    errors = (result.double() - expected).flatten(1).norm(dim=1)
    sizes = expected.flatten(1).norm(dim=1)
    return (errors <= tolerance * (sizes + sizes.mean())).double().mean().item()


def with_gradient(function: Callable[[Tensor], Tensor], x: Tensor, upstream: Tensor | None) -> Call:
    x = x.detach().requires_grad_()

    def call() -> tuple[Tensor, Tensor]:
        result = function(x)
        return result.detach(), torch.autograd.grad(result, x, upstream)[0]

    return call
