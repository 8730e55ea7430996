"""Keep small constant tensors, each of which would cost a GPU several launches."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor


def cached(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A cache that tracing bypasses, since its sizes are symbols and its tensors hold no values."""
    kept = lru_cache(maxsize=64)(make)

    def get(*arguments: Any) -> Tensor:
        return (make if torch.compiler.is_compiling() else kept)(*arguments)

    return get
