"""Train the head on sampled cells."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.backbones.pretrained import DEPTHS, Head
from pyscene.devices import has_bfloat16, mixed_precision
from pyscene.training.optimizer import OptimizerConfig
from pyscene.training.pretrained.config import PretrainedConfig
from pyscene.training.pretrained.samples import PatchSamples
from pyscene.training.trainer import MIN_STEPS, Stage, Trainer

BALANCE = 0.3
"""A class is drawn as its frequency to the power 1 − this, and gets a margin by as much again."""
OFFSET = 3.0
"""Scores start this far below 0, since most classes are absent from a cell."""
SAMPLE = 16_384
"""Cells from which the discriminant is found."""
PLENTY = 150_000
"""With this many labelled cells, the head needs only half as much of it."""


class BalancedSampler:
    """Draws cells from some of the lessons, those with rare classes more often."""

    def __init__(self, lessons: PatchSamples, allowed: Tensor, num_classes: int) -> None:
        self.lessons, self.num_classes = lessons, num_classes
        labels, weights = lessons.labels.long(), lessons.weights * allowed
        points = weights[:, None].expand(labels.shape).flatten().double()
        self.areas = (labels.flatten() + 1).bincount(points, num_classes + 1)[1:].float()
        self.areas /= labels.shape[1]
        """Of each class, in cells."""
        # Label -1 picks the last weight, which is 0.
        self.class_weights = F.pad(self.areas.clamp_min(10) ** -BALANCE, (0, 1))
        chances = self.class_weights[labels].sum(dim=1) * weights
        self._ladder = chances.double().cumsum(0).numpy()

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Tensor, Tensor]:
        """Features, and each class's share of their cells."""
        steps = rng.random(count) * self._ladder[-1]
        rows = torch.from_numpy(self._ladder.searchsorted(steps, side="right"))
        labels = self.lessons.labels[rows].long()
        shares = torch.zeros(count, self.num_classes)
        shares.scatter_add_(1, labels.clamp_min(0), self.class_weights[labels])
        return self.lessons.features.index_select(0, rows), F.normalize(shares, p=1)


def train_head(
    sampler: BalancedSampler,
    hidden: int,
    area: float,
    recipe: PretrainedConfig,
    trainer: Trainer,
    name: str,
) -> Head:
    """``area`` is how many labelled cells the images have, without augmentation."""
    device = trainer.device
    head = Head(sampler.lessons.features.shape[1], hidden, sampler.num_classes).to(device)
    drawn = (sampler.areas * sampler.class_weights[:-1]).clamp_min(1e-3)
    margins = (BALANCE * drawn.log() - OFFSET).to(device)
    precision = torch.bfloat16 if has_bfloat16(device) else torch.float32

    def loss(rng: np.random.Generator) -> Tensor:
        """Each class against the rest, on blends of two cells."""
        features, shares = (part.to(device) for part in sampler.draw(rng, recipe.batch_size))
        blend = torch.from_numpy(rng.uniform(0, recipe.mixup, (recipe.batch_size, 1))).to(shares)
        features = features.lerp_(features.roll(1, 0), blend.to(features.dtype))
        with mixed_precision(device):
            scores = head(features.to(precision))
        targets = shares.lerp(shares.roll(1, 0), blend)
        total = F.binary_cross_entropy_with_logits(scores + margins, targets, reduction="sum")
        return total / recipe.batch_size

    steps = max(recipe.epochs * max(round(math.sqrt(area) / 10), 5), MIN_STEPS)
    decay = recipe.weight_decay / (steps * recipe.learning_rate or 1)
    descent = OptimizerConfig("adamw", "linear", recipe.learning_rate, decay)
    trainer.run(Stage(name, steps, descent, head, head.output, loss), head)
    _add_discriminant(head, sampler, recipe.discriminant / (1 + area / PLENTY))
    return head


def _add_discriminant(head: Head, sampler: BalancedSampler, strength: float) -> None:
    """Add Fisher's discriminant of the last layer to the scores, at this share of their spread.

    OptimizerConfig leaves a class of few cells with a short weight vector, which misses all but its own
    examples. The discriminant needs only the class's mean, and has one length for every class.
    """
    weight = head.direct.weight
    features, shares = (part.to(weight) for part in sampler.draw(np.random.default_rng(0), SAMPLE))
    last = features.chunk(len(DEPTHS), dim=1)[-1]
    means = F.normalize(shares, p=1, dim=0).T @ last
    within = last - shares @ means
    scatter = within.T @ within / len(within)
    scatter.diagonal().add_(scatter.diagonal().mean() + 1e-6)
    rows, seen = F.normalize(torch.linalg.solve(scatter, means.T).T), shares.any(dim=0)
    spreads = [scores[:, seen].std(correction=0) for scores in (head(features), last @ rows.T)]
    weight[:, -last.shape[1] :] += rows * (strength * spreads[0] / spreads[1].clamp_min(1e-6))
