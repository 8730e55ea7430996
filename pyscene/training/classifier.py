"""Train a network to classify cells: in one stage, or in the three of Kekeç et al."""

import dataclasses
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene.backbones import CELL, ContextNetwork, Network
from pyscene.devices import mixed_precision
from pyscene.training.config import TrainConfig
from pyscene.training.optimizer import OptimizerConfig
from pyscene.training.sampling import Batch, HybridSampler
from pyscene.training.scenes import Scenes
from pyscene.training.trainer import Stage, Trainer

MIN_EPOCH_STEPS = 10
CONTEXT_SHARES = (0.2, 0.5, 0.3)
"""How the three stages divide the steps that a plain network gets."""


def train_classifier(
    network: Network, scenes: Scenes, recipe: TrainConfig, trainer: Trainer
) -> None:
    sampler = HybridSampler(scenes, network, recipe)
    losses = Losses(network, sampler, trainer.device)
    patches = recipe.epoch_patches or scenes.area / CELL**2
    per_step = recipe.batch_size * (sampler.crop // CELL) ** 2
    steps = recipe.epochs * max(math.ceil(patches / per_step), MIN_EPOCH_STEPS)
    descent = OptimizerConfig(
        recipe.optimizer, recipe.schedule, recipe.learning_rate, recipe.weight_decay
    )
    whole = Stage("Classifier", steps, descent, network, network.classifier, losses.plain)

    stages = [whole]
    sampling = (
        sampler.crop,
        recipe.batch_size,
        recipe.eta,
        recipe.zoom,
        recipe.flip,
        recipe.jitter,
    )
    given: list[object] = [scenes.digest, repr(network), sampling]
    if isinstance(network, ContextNetwork) and (learner := network.stages.learner) is not None:
        first, second, third = (round(share * steps) for share in CONTEXT_SHARES)
        given.append(recipe.true_context)
        rest = nn.ModuleList(
            [network.stages.dependent, network.stages.third, network.layers[1], network.classifier]
        )
        stages = [
            Stage("Context learner", first, descent, learner, learner[1], losses.context),
            Stage("Dependent features", second, descent, rest, network.classifier, losses.taught),
            dataclasses.replace(whole, name="Fine-tuning", steps=third),
        ]
    for stage in stages:
        trainer.run(stage, network, *given)


class Losses:
    """Each draws a batch and weighs every labelled pixel by its class's hybrid weight."""

    def __init__(self, network: Network, sampler: HybridSampler, device: torch.device) -> None:
        self.network, self.sampler, self.device = network, sampler, device
        # Label -1 picks the last weight, which is 0.
        self.weights = F.pad(sampler.weights, (0, 1)).to(device)

    def plain(self, rng: np.random.Generator) -> Tensor:
        batch = self.sampler.batch(rng, self.device)
        with mixed_precision(self.device):
            scores = self.network(batch.inputs)
        return self._cross_entropy(scores, batch)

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
        helped = rng.random((len(batch.labels), 1, 1)) < self.sampler.recipe.true_context
        labels = batch.labels.where(torch.from_numpy(helped).to(self.device), -1)
        with mixed_precision(self.device):
            bands = stages.pyramid(batch.inputs)
            pairs = zip(stages.contexts(bands), stages.true_contexts(labels), strict=True)
            contexts = [
                guess.where(truth[:, None] < 0, self._one_hot(truth)) for guess, truth in pairs
            ]
            features = self.network.layers[1](stages.features(bands, contexts))
            scores = self.network.classifier(features)
        return self._cross_entropy(scores, batch)

    def _cross_entropy(self, scores: Tensor, batch: Batch) -> Tensor:
        """A cell answers for each of its pixels, so a stroke thinner than a cell still teaches."""
        labels = F.pixel_unshuffle(self.network.without_margin(batch.labels)[:, None], CELL)
        surprise = -scores.float().log_softmax(dim=1).gather(1, labels.clamp_min(0))
        return self._mean(surprise, labels)

    def _mean(self, losses: Tensor, labels: Tensor) -> Tensor:
        return (losses * self.weights[labels]).sum() / (labels >= 0).sum().clamp_min(1)

    def _one_hot(self, labels: Tensor) -> Tensor:
        table = torch.eye(len(self.weights), len(self.weights) - 1, device=labels.device)
        return F.embedding(labels % len(table), table).permute(0, 3, 1, 2)
