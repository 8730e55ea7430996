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
from pyscene.training.checkpoint import Checkpoint
from pyscene.training.optimizer import Optimizer, OptimizerConfig

CHECKPOINT_SECONDS = 30
MIN_STEPS = 30
"""Fewer would leave the batch normalisations with part of their initial statistics."""


@dataclass(frozen=True)
class Stage:
    name: str
    steps: int
    descent: OptimizerConfig
    trained: nn.Module
    """The parts that learn. Everything else is frozen."""
    output: nn.Module
    loss: Callable[[np.random.Generator], Tensor]
    """Draws a batch and gives its loss."""


@dataclass(frozen=True)
class Trainer:
    seed: int
    device: torch.device
    checkpoint: Checkpoint
    progress: Progress

    def run(self, stage: Stage, module: nn.Module, *given: object) -> None:
        """Train part of ``module``, or go on from a checkpoint that was ``given`` the same."""
        steps = max(stage.steps, MIN_STEPS)
        key = hashlib.sha256(repr((self.seed, steps, stage.descent, given)).encode()).hexdigest()
        mark = self.checkpoint.mark(stage.name, key)
        optimizer = Optimizer(stage.descent, stage.trained, stage.output)
        if mark.step:
            module.load_state_dict(self.checkpoint.state(stage.name, "weights"))
            optimizer.load_state_dict(self.checkpoint.state(stage.name, "optimizer"))
        module.eval().requires_grad_(False)
        stage.trained.train().requires_grad_(True)

        task = self.progress.add_task(stage.name, total=steps, completed=mark.step)
        saved, smooth = time.monotonic(), 0.0
        for count, step in enumerate(range(mark.step, steps), 1):
            started = time.process_time()
            # A batch depends on its number alone, so a resumed fit repeats an unbroken one.
            loss = stage.loss(
                np.random.default_rng([self.seed, zlib.crc32(stage.name.encode()), step])
            )
            if not loss.isfinite():
                raise InputError(f"{stage.name}: the loss has diverged. Lower the learning rate.")
            optimizer.step(loss, step / steps)
            mark.step = step + 1
            mark.cpu_seconds += time.process_time() - started

            smooth += (loss.item() - smooth) / min(count, 50)
            self.progress.update(task, advance=1, description=f"{stage.name}, loss {smooth:.3f}")
            if mark.step == steps or time.monotonic() - saved > CHECKPOINT_SECONDS:
                state = optimizer.state_dict() if mark.step < steps else {}
                self.checkpoint.save(stage.name, weights=module.state_dict(), optimizer=state)
                saved = time.monotonic()
        module.eval().requires_grad_(False)
