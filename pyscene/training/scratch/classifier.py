"""Train a network to classify cells: in one stage, or in the three of Kekeç et al."""

import dataclasses
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene.backbones import CELL, ContextNetwork, ConvNet
from pyscene.devices import mixed_precision
from pyscene.training.optimizer import OptimizerConfig
from pyscene.training.scratch.config import TrainConfig
from pyscene.training.scratch.sampling import Batch, HybridSampler
from pyscene.training.scratch.views import CachedViews
from pyscene.training.trainer import Stage, Trainer

MIN_EPOCH_STEPS = 10
CONTEXT_SHARES = (0.2, 0.5, 0.3)
"""How the three stages divide the steps that a plain network gets."""


def train_classifier(
    network: ConvNet, views: CachedViews, short_side: int, config: TrainConfig, trainer: Trainer
) -> None:
    sampler = HybridSampler(views, network, min(config.crop, short_side), config)
    losses = Losses(network, sampler, trainer.device)
    patches = config.epoch_patches or views.area / CELL**2
    per_step = config.batch_size * (sampler.crop // CELL) ** 2
    steps = config.epochs * max(math.ceil(patches / per_step), MIN_EPOCH_STEPS)
    optimizer = OptimizerConfig(
        config.optimizer, config.schedule, config.learning_rate, config.weight_decay
    )
    whole = Stage("Classifier", steps, optimizer, network, network.classifier, losses.plain)

    stages = [whole]
    sampling = (
        sampler.crop,
        config.batch_size,
        config.eta,
        config.zoom,
        config.flip,
        config.jitter,
    )
    given: list[object] = [sampling]
    if isinstance(network, ContextNetwork) and (learner := network.stages.learner) is not None:
        first, second, third = (round(share * steps) for share in CONTEXT_SHARES)
        given.append(config.true_context)
        rest = nn.ModuleList(
            [network.stages.dependent, network.stages.third, network.layers[1], network.classifier]
        )
        stages = [
            Stage("Context learner", first, optimizer, learner, learner[1], losses.context),
            Stage("Dependent features", second, optimizer, rest, network.classifier, losses.taught),
            dataclasses.replace(whole, name="Fine-tuning", steps=third),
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
        """The squared error of the learner's softmax against the true labels around a patch."""
        assert isinstance(self.network, ContextNetwork)
        stages, batch = self.network.stages, self.sampler.batch(rng, self.device)
        with mixed_precision(self.device):
            contexts = stages.contexts(stages.pyramid(batch.inputs))
        errors = []
        for context, truth in zip(contexts, stages.true_contexts(batch.labels), strict=True):
            squares = (context.float() - self._one_hot(truth)).square().sum(dim=1)
            errors.append(self._mean(squares, truth))
        return torch.stack(errors).mean()

    def taught(self, rng: np.random.Generator) -> Tensor:
        """As ``plain``, but some crops get their true context in place of the learner's."""
        assert isinstance(self.network, ContextNetwork)
        stages, batch = self.network.stages, self.sampler.batch(rng, self.device)
        helped = rng.random((len(batch.labels), 1, 1)) < self.sampler.config.true_context
        labels = batch.labels.where(torch.from_numpy(helped).to(self.device), -1)
        with mixed_precision(self.device):
            levels = stages.pyramid(batch.inputs)
            pairs = zip(stages.contexts(levels), stages.true_contexts(labels), strict=True)
            contexts = [
                guess.where(truth[:, None] < 0, self._one_hot(truth)) for guess, truth in pairs
            ]
            features = self.network.layers[1](stages.features(levels, contexts))
            logits = self.network.classifier(features)
        return self._cross_entropy(logits, batch)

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
