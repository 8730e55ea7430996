"""Optimisers and learning-rate schedules, by name."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pyscene.devices import mixed_precision

WARM_UP = 0.05
MAX_GRADIENT_NORM = 1.0
INPUT_PLANES = 4

OPTIMIZERS = ("muon", "adamw", "sgd")
SCHEDULES: dict[str, Callable[[float], float]] = {
    "linear": lambda done: min(done / WARM_UP + 0.01, (1 - done) / (1 - WARM_UP)),
    "trapezoid": lambda done: min(done / WARM_UP + 0.01, 1, (1 - done) / 0.7),
    "step": lambda done: 1.0 if done < 20 / 35 else 0.1,  # as in Shuai et al., section 5.2
    "constant": lambda done: 1.0,
}


@dataclass(frozen=True)
class OptimizerConfig:
    optimizer: str
    schedule: str
    learning_rate: float
    weight_decay: float = 0.0


class Optimizer:
    """One of ``OPTIMIZERS``. Muon takes the hidden filters and leaves the rest to AdamW."""

    def __init__(self, config: OptimizerConfig, trained: nn.Module, output: nn.Module) -> None:
        self.config = config
        self.parameters = list(trained.parameters())
        rate, decay = config.learning_rate, config.weight_decay
        filters: list[Tensor] = []
        others: list[Tensor] = []
        for weights in self.parameters:
            hidden = weights.ndim == 4 and weights.shape[1] > INPUT_PLANES
            muon = config.optimizer == "muon" and hidden and weights is not output.weight
            (filters if muon else others).append(weights)
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.SGD(others, rate, momentum=0.9, weight_decay=decay)
            if config.optimizer == "sgd"
            else torch.optim.AdamW(others, rate, weight_decay=decay, fused=True)
        ]
        if filters:
            self.parts.append(Muon(filters, {"lr": rate, "weight_decay": decay}))

    def step(self, loss: Tensor, done: float) -> None:
        """Descend on ``loss``; ``done`` is the share of the stage that lies behind."""
        loss.backward()
        if self.config.optimizer != "sgd":
            nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        for part in self.parts:
            rate = self.config.learning_rate * SCHEDULES[self.config.schedule](done)
            part.param_groups[0]["lr"] = rate
            part.step()
            part.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{number}.{index}.{key}": value
            for number, part in enumerate(self.parts)
            for index, state in part.state_dict()["state"].items()
            for key, value in state.items()
        }

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        dicts = [part.state_dict() for part in self.parts]
        for name, value in tensors.items():
            number, index, key = name.split(".")
            # Fused AdamW walks a state and its weights side by side, so they need one layout.
            weights = self.parts[int(number)].param_groups[0]["params"][int(index)]
            like = weights if weights.shape == value.shape else value
            state = dicts[int(number)]["state"].setdefault(int(index), {})
            state[key] = torch.empty_like(like).copy_(value)
        for part, state in zip(self.parts, dicts, strict=True):
            part.load_state_dict(state)


class Muon(torch.optim.Optimizer):
    """Momentum whose singular values are all brought near 1 (Jordan et al., 2024).

    torch's own takes no convolution filters, and insists on bfloat16 on CPUs that emulate it.
    """

    MOMENTUM = 0.95
    QUINTIC = (3.4445, -4.7750, 2.0315)  # five rounds of it send (0, 1] to about 1
    ADAM_RMS = 0.2  # with updates of AdamW's usual size, the two can share a learning rate

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weights in group["params"]:
            gradient = weights.grad.flatten(1)
            momentum = self.state[weights].setdefault("momentum", torch.zeros_like(gradient))
            momentum.lerp_(gradient, 1 - self.MOMENTUM)
            update = self._orthogonalised(gradient.lerp(momentum, self.MOMENTUM))
            size = self.ADAM_RMS * math.sqrt(max(update.shape))
            weights.mul_(1 - group["lr"] * group["weight_decay"])
            weights.sub_(update.reshape(weights.shape), alpha=group["lr"] * size)

    def _orthogonalised(self, matrix: Tensor) -> Tensor:
        if len(matrix) > matrix.shape[1]:
            return self._orthogonalised(matrix.T).T
        linear, cubic, quintic = self.QUINTIC
        matrix = matrix / matrix.norm().clamp_min(1e-7)
        with mixed_precision(matrix.device):
            for _ in range(5):
                gram = matrix @ matrix.T
                polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
                matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
        return matrix
