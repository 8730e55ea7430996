"""Pyramid pooling, and its peers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench.case import Call, Case, Work, share_of_close_rows, with_gradient
from pyscene import ops
from pyscene.ops import reference

compiled = torch.compile(reference.pyramid_pool, dynamic=False)


def by_product(features: Tensor, levels: int) -> Callable[[Tensor], Tensor]:
    """Every level as one matrix product, which reads the input once."""
    pixel = features.new_zeros(1, 1, *features.shape[2:], dtype=torch.float32).requires_grad_()
    cells = reference.pyramid_pool(pixel, levels)[0]
    rows = [torch.autograd.grad(cell, pixel, retain_graph=True)[0].flatten() for cell in cells]
    weights = torch.stack(rows).to(features.dtype).expand(len(features), -1, -1)
    return lambda x: torch.bmm(weights, x.flatten(2).mT).flatten(1)


@dataclass(frozen=True, kw_only=True)
class Pool(Case):
    operator = family = "pool"
    B: int
    C: int
    H: int
    W: int
    levels: int = 2
    layout: str = "contiguous"  # or "channels-last"
    passes: str = "forward"  # or "both"

    def prepare(self, device: torch.device) -> Work:
        layout = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last}
        backward = {"forward": False, "both": True}[self.passes]
        x = torch.rand(self.B, self.C, self.H, self.W, device=device)
        x = x.to(getattr(torch, self.dtype), memory_format=layout[self.layout])
        upstream = torch.rand(self.B, (4**self.levels - 1) // 3 * self.C, device=device).to(x.dtype)

        def timed(
            pool: Callable[[Tensor], Tensor], x: Tensor = x, upstream: Tensor = upstream
        ) -> Call:
            return with_gradient(pool, x, upstream) if backward else lambda: (pool(x),)

        adaptive = partial(reference.pyramid_pool, levels=self.levels)
        expected = timed(adaptive, x[-2:].double(), upstream[-2:].double())()

        def agreement(results: Any) -> float:
            tolerance = 1e-5 + torch.finfo(x.dtype).eps
            pairs = zip(results, expected, strict=True)
            return min(share_of_close_rows(got[-2:], right, tolerance) for got, right in pairs)

        peers: dict[str, Callable[[], Call]] = {
            "adaptive_avg_pool2d": lambda: timed(adaptive),
            "adaptive_avg_pool2d, compiled": lambda: timed(partial(compiled, levels=self.levels)),
            "bmm": lambda: timed(by_product(x, self.levels)),
        }
        ours = timed(partial(ops.pyramid_pool, levels=self.levels))
        written = upstream.nbytes + backward * x.nbytes
        return Work(ours, peers, agreement, [x], written, autograd=backward)
