"""The one training loop, with progress and checkpoints."""

import hashlib
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from rich.progress import Progress
from torch import Tensor, nn

from pyscene.errors import InputError
from pyscene.model.container import select
from pyscene.training.cache import FeatureCache
from pyscene.training.optimizer import Optimizer, OptimizerConfig

CHECKPOINT_SECONDS = 30
MIN_STEPS = 30
"""Fewer would leave the batch normalisations with part of their initial statistics."""


@dataclass(frozen=True)
class Stage:
    name: str
    steps: int
    optimizer: OptimizerConfig
    trained: nn.Module
    """The parts that learn. Everything else is frozen."""
    output: nn.Module
    loss: Callable[[np.random.Generator], Tensor]
    """Draws a batch and gives its loss."""


def saved_state(cache: FeatureCache, stage: str) -> dict[str, Tensor]:
    """A stage's latest ``step``, ``cpu_seconds``, ``key``, ``weights.*`` and ``optimizer.*``.

    It is written to two records in turn, so that one is whole if the other is cut off.
    """
    states = [cache.read(name) for slot in (0, 1) if (name := f"stage {stage} {slot}") in cache]
    return max(states, key=lambda state: int(state["step"]), default={})


@dataclass(frozen=True)
class Trainer:
    seed: int
    device: torch.device
    cache: FeatureCache
    progress: Progress

    def run(self, stage: Stage, module: nn.Module, *given: object) -> None:
        """Train part of ``module``, or go on from a checkpoint that was ``given`` the same."""
        steps, saved = max(stage.steps, MIN_STEPS), saved_state(self.cache, stage.name)
        digest = hashlib.sha256(repr((self.seed, steps, stage.optimizer, given)).encode()).digest()
        key = torch.tensor(list(digest))
        optimizer = Optimizer(stage.optimizer, stage.trained, stage.output)
        if saved:
            if not saved["key"].equal(key):
                raise self.cache.other_fit()
            module.load_state_dict(select(saved, "weights."))
            optimizer.load_state_dict(select(saved, "optimizer."))
        first, slot = (int(saved.get(name, 0)) for name in ("step", "slot"))
        module.eval().requires_grad_(False)
        stage.trained.train().requires_grad_(True)

        task = self.progress.add_task(stage.name, total=steps, completed=first)
        started = time.process_time() - float(saved.get("cpu_seconds", 0))
        written, smooth = time.monotonic(), 0.0
        for count, step in enumerate(range(first, steps), 1):
            # A batch depends on its number alone, so a resumed fit repeats an unbroken one.
            rng = np.random.default_rng([self.seed, zlib.crc32(stage.name.encode()), step])
            if not (loss := stage.loss(rng)).isfinite():
                raise InputError(f"{stage.name}: the loss has diverged. Lower the learning rate.")
            optimizer.step(loss, step / steps)
            smooth += (loss.item() - smooth) / min(count, 50)
            self.progress.update(task, advance=1, description=f"{stage.name}, loss {smooth:.3f}")
            is_due = step + 1 == steps or time.monotonic() - written > CHECKPOINT_SECONDS
            if self.cache.path and is_due:
                slot, written, spent = 1 - slot, time.monotonic(), time.process_time() - started
                figures = {"step": step + 1, "slot": slot, "cpu_seconds": spent}
                state = {name: torch.tensor(value) for name, value in figures.items()}
                state |= {f"optimizer.{k}": v for k, v in optimizer.state_dict().items()}
                state |= {"key": key, **module.state_dict(prefix="weights.")}
                self.cache.write(f"stage {stage.name} {slot}", state)
        module.eval().requires_grad_(False)
        self.progress.remove_task(task)
