"""Train a network to classify cells: in one stage, or in the three of Kekeç et al."""

import dataclasses
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene.backbones import CELL, ContextNetwork, ConvNet
from pyscene.backbones.context import Stages
from pyscene.devices import mixed_precision
from pyscene.training.optimizer import OptimizerConfig
from pyscene.training.scratch.config import TrainConfig
from pyscene.training.scratch.sampling import Batch, HybridSampler
from pyscene.training.scratch.views import CachedViews
from pyscene.training.trainer import Stage, Trainer

MIN_EPOCH_STEPS = 10
LEARNER_STEPS, MAX_LEARNER_STEPS = 3, 4000
"""The learner's steps for each of the predictor's, and a limit, since it gains slowly later."""
LEARNER_CROP = 32
"""It learns from a crop's margin too, so small crops give it more images for the same time."""
LEARNER_RATE = 4
"""Its learning rate, as a multiple of the predictor's."""
FROZEN_SHARE = 0.2
"""The share of the predictor's steps for which the learner is frozen."""


def train_classifier(
    network: ConvNet, views: CachedViews, short_side: int, config: TrainConfig, trainer: Trainer
) -> None:
    def losses_on(crop: int) -> Losses:
        return Losses(network, HybridSampler(views, network, crop, config), trainer.device)

    losses = losses_on(min(config.crop, short_side))
    crop, patches = losses.sampler.crop, config.epoch_patches or views.area / CELL**2
    per_step = config.batch_size * (crop // CELL) ** 2
    steps = config.epochs * max(math.ceil(patches / per_step), MIN_EPOCH_STEPS)
    optimizer = OptimizerConfig(
        config.optimizer, config.schedule, config.learning_rate, config.weight_decay
    )
    output = network.classifier
    stages = [Stage("Classifier", steps, optimizer, network, output, losses.plain)]
    sampling = crop, config.batch_size, config.eta, config.zoom, config.flip, config.jitter
    given: list[object] = [sampling]

    if isinstance(network, ContextNetwork) and network.stages.learner is not None:
        given.append(config.true_context)
        learner = network.stages.learner_layers()
        frozen = set(learner.modules())
        leaves = (module for module in network.modules() if not any(module.children()))
        rest = nn.ModuleList(module for module in leaves if module not in frozen)
        first, second = min(LEARNER_STEPS * steps, MAX_LEARNER_STEPS), round(FROZEN_SHARE * steps)
        faster = dataclasses.replace(optimizer, learning_rate=LEARNER_RATE * config.learning_rate)
        small = losses_on(min(crop, LEARNER_CROP))
        stages = [
            Stage("Context learner", first, faster, learner, output, small.context),
            Stage("Dependent features", second, optimizer, rest, output, losses.teacher_forced),
            Stage("Fine-tuning", steps - second, optimizer, network, output, losses.joint),
        ]
    for stage in stages:
        trainer.run(stage, network, *given)


class Losses:
    """Each draws a batch and weighs every labelled pixel by its class's hybrid weight."""

    def __init__(self, network: ConvNet, sampler: HybridSampler, device: torch.device) -> None:
        self.network, self.sampler, self.device = network, sampler, device
        # Label -1 picks the last weight, which is 0.
        self.weights = F.pad(sampler.weights, (0, 1)).to(device)

    def plain(self, rng: np.random.Generator) -> Tensor:
        batch = self.sampler.batch(rng, self.device)
        with mixed_precision(self.device):
            logits = self.network(batch.inputs)
        return self._cross_entropy(logits, batch)

    def context(self, rng: np.random.Generator) -> Tensor:
        batch = self.sampler.batch(rng, self.device)
        with mixed_precision(self.device):
            contexts = self._stages.contexts(batch.inputs)
        return self._squared_error(contexts, batch)

    def teacher_forced(self, rng: np.random.Generator) -> Tensor:
        """As ``plain``, but some crops get their true context in place of the learner's."""
        batch = self.sampler.batch(rng, self.device)
        forced = rng.random((len(batch.labels), 1, 1)) < self.sampler.config.true_context
        labels = batch.labels.where(torch.from_numpy(forced).to(self.device), -1)
        truths = [self._one_hot(truth) for truth in self._stages.true_contexts(labels)]
        return self._cross_entropy(self._logits_and_contexts(batch, truths)[0], batch)

    def joint(self, rng: np.random.Generator) -> Tensor:
        """``plain`` plus ``context``, without which the maps would drift from their classes."""
        batch = self.sampler.batch(rng, self.device)
        logits, contexts = self._logits_and_contexts(batch, [])
        return self._cross_entropy(logits, batch) + self._squared_error(contexts, batch)

    @property
    def _stages(self) -> Stages:
        assert isinstance(self.network, ContextNetwork)
        return self.network.stages

    def _logits_and_contexts(
        self, batch: Batch, truths: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        with mixed_precision(self.device):
            features, contexts = self._stages.features_and_contexts(batch.inputs, truths)
            return self.network.classifier(self.network.layers[1](features)), contexts

    def _squared_error(self, contexts: list[Tensor], batch: Batch) -> Tensor:
        """Of the learner's softmax against the true labels at its points."""
        errors = []
        for context, truth in zip(contexts, self._stages.true_contexts(batch.labels), strict=True):
            squares = (context.float() - self._one_hot(truth)).square().sum(dim=1)
            errors.append(self._mean(squares, truth))
        return torch.stack(errors).mean()

    def _cross_entropy(self, logits: Tensor, batch: Batch) -> Tensor:
        """Against each of a cell's pixels, so that a stroke thinner than a cell counts."""
        labels = F.pixel_unshuffle(self.network.without_margin(batch.labels)[:, None], CELL)
        losses = -logits.float().log_softmax(dim=1).gather(1, labels.clamp_min(0))
        return self._mean(losses, labels)

    def _mean(self, losses: Tensor, labels: Tensor) -> Tensor:
        return (losses * self.weights[labels]).sum() / (labels >= 0).sum().clamp_min(1)

    def _one_hot(self, labels: Tensor) -> Tensor:
        table = torch.eye(len(self.weights), len(self.weights) - 1, device=labels.device)
        return F.embedding(labels % len(table), table).permute(0, 3, 1, 2)
