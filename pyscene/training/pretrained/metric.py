"""A linear metric that pulls the known classes together, and keeps room for unknown ones.

Its rows are of three kinds. The features' principal axes keep what varies in such images,
labelled or not. Random directions outside those axes keep what these images never showed. The
rest are trained with the hinge loss.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene import ops
from pyscene.devices import fast_type
from pyscene.training.optimizer import OptimizerConfig
from pyscene.training.pretrained.config import PretrainedConfig
from pyscene.training.pretrained.samples import BalancedSampler
from pyscene.training.trainer import Stage, Trainer

LEARNED, RANDOM = 1 / 4, 1 / 8
"""Shares of the metric's dimensions."""
LEARNED_LENGTH, RANDOM_LENGTH = 0.8, 0.3
"""The usual lengths of those parts of an embedding. That of the principal part is 1."""
AXES = 256
"""The learned rows are made of this many principal axes."""
WHITENING = 0.3
"""An axis is divided by its variance to this power."""
PAIRED = 512
"""Cells in a batch of the hinge loss."""


class MetricTrainer:
    def __init__(self, cells: Tensor, size: int) -> None:
        """``cells`` are standardised features, drawn without regard to their labels."""
        self.cells, features = cells, cells.shape[1]
        variances, axes = torch.linalg.eigh(cells.T @ cells / len(cells))
        variances, axes = variances.flip(0), axes.flip(1).T
        whitened = axes * (variances.clamp_min(0) + variances.mean() + 1e-6)[:, None] ** -WHITENING
        self.learned, random = math.ceil(size * LEARNED), int(size * RANDOM)
        principal = size - self.learned - random
        self.basis = whitened[: max(AXES, self.learned)]
        outside = torch.randn(random, features - principal).to(cells) @ whitened[principal:]
        self.fixed = torch.cat(
            [self._sized(whitened[:principal], 1), self._sized(outside, RANDOM_LENGTH)]
        )

    def train(
        self, sampler: BalancedSampler, config: PretrainedConfig, trainer: Trainer, name: str
    ) -> Tensor:
        """The metric's weights, size×F."""
        rows = nn.Linear(len(self.basis), self.learned, bias=False).to(trainer.device)
        with torch.no_grad():
            rows.weight.copy_(2 * torch.eye(*rows.weight.shape))

        basis = self.basis.to(fast_type(trainer.device))

        def loss(rng: np.random.Generator) -> Tensor:
            features, targets = (part.to(trainer.device) for part in sampler.draw(rng, PAIRED))
            share, labels = targets.max(dim=1)
            embeddings = rows(F.normalize((features.to(basis.dtype) @ basis.T).float()))
            labels = labels.where(share > 0.5, -1)
            return ops.pairwise_hinge_loss(
                embeddings, labels, tau=config.metric_tau, reduction="mean"
            )

        optimizer = OptimizerConfig("adamw", "linear", config.metric_learning_rate)
        trainer.run(Stage(name, config.metric_steps, optimizer, rows, rows, loss), rows, config)
        return torch.cat([self.fixed, self._sized(rows.weight @ self.basis, LEARNED_LENGTH)])

    def _sized(self, rows: Tensor, length: float) -> Tensor:
        """Scaled so that a cell gets this length, but within bounds if the cells hardly vary."""
        spread = (self.cells @ rows.T).square().sum(dim=1).mean() + 0.01 * rows.square().sum()
        return rows * (length / spread.sqrt().clamp_min(1e-12))
