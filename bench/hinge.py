"""The hinge loss with its gradient, and its peers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from bench.case import Call, Case, Work, share_of_close_rows, with_gradient
from pyscene import ops

TAU = 1.5


def by_autograd(x: Tensor, labels: Tensor) -> Tensor:
    """A row's margin against itself is 1 − tau, so it adds nothing."""
    norms = x.square().sum(1)
    excess = torch.addmm(norms - TAU, x, x.T, alpha=-2) + norms[:, None]
    return (torch.where(labels[:, None] == labels, excess, -excess) + 1).relu().sum() / (2 * len(x))


def strip(rows: Tensor, row_labels: Tensor, x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    excess = torch.addmm(x.square().sum(1) - TAU, rows, x.T, alpha=-2)
    excess += rows.square().sum(1, keepdim=True)
    signs = (row_labels[:, None] == labels).to(x.dtype).mul_(2).sub_(1)
    margins = excess.mul_(signs).add_(1).relu_()
    loss = margins.sum()
    pulls = margins.sign_().mul_(signs)
    return loss, torch.addmm(rows * pulls.sum(1, keepdim=True), pulls, x, alpha=-1)


compiled_strip = torch.compile(strip)


def closed_form(strip: Callable[..., tuple[Tensor, Tensor]], x: Tensor, labels: Tensor) -> Call:
    """Loss and gradient with no autograd, a cache-sized strip of rows at a time."""
    n = len(x)
    height = max(256, (2**27 if x.is_cuda else 2**20) // n)
    strips = list(zip(x.split(height), labels.split(height), strict=True))

    def call() -> tuple[Tensor, Tensor]:
        losses, gradients = zip(*(strip(*rows, x, labels) for rows in strips), strict=True)
        return sum(losses[1:], losses[0]) / (2 * n), torch.cat(gradients).mul_(2 / n)

    return call


def keops(x: Tensor, labels: Tensor) -> Call:
    from pykeops.torch import LazyTensor

    rows, columns = LazyTensor(x[:, None]), LazyTensor(x[None])
    classes = labels.float()[:, None]
    signs = 1 - 2 * (LazyTensor(classes[:, None]) - LazyTensor(classes[None])).abs().sign()
    margins = (1 + signs * (rows.sqdist(columns) - TAU)).relu()
    both = margins.concat(margins.sign() * signs * (rows - columns))

    def call() -> tuple[Tensor, Tensor]:
        sums = both.sum(dim=1)
        return sums[:, 0].sum() / (2 * len(x)), sums[:, 1:] * (2 / len(x))

    return call


@dataclass(frozen=True, kw_only=True)
class Hinge(Case):
    operator = family = "hinge"
    N: int
    D: int

    def prepare(self, device: torch.device) -> Work:
        x = torch.randn(self.N, self.D, device=device) * (TAU / 2 / self.D) ** 0.5
        x = x.to(getattr(torch, self.dtype))
        labels, single = torch.randint(8, (self.N,), device=device), x.float()
        loss, gradient = closed_form(strip, x.double(), labels)()

        def agreement(result: tuple[Tensor, Tensor]) -> float:
            # A pair within rounding of its margin may fall on either side, so gradients get room.
            right_loss = torch.isclose(result[0].double(), loss, rtol=1e-4).item()
            return right_loss * share_of_close_rows(result[1], gradient, 3e-2)

        peers: dict[str, Callable[[], Call]] = {
            "autograd": partial(with_gradient, partial(by_autograd, labels=labels), single, None),
            "closed form": partial(closed_form, strip, single, labels),
            "closed form, compiled": partial(closed_form, compiled_strip, single, labels),
        }
        if device.type == "cuda":
            peers["KeOps"] = partial(keops, single, labels)
        elif self.N > 8192:
            del peers["autograd"]  # it holds several N×N matrices
        ours = with_gradient(partial(ops.pairwise_hinge_loss, labels=labels, tau=TAU), x, None)
        # Half a product measures each pair once, and a whole one gives the gradient.
        return Work(ours, peers, agreement, [x], x.nbytes, 3 * self.N**2 * self.D, autograd=True)
