"""Train the classifier on sampled cells."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.devices import has_bfloat16, mixed_precision
from pyscene.model.heads import Classifier, PretrainedHeads
from pyscene.training.optimizer import OptimizerConfig
from pyscene.training.pretrained.config import PretrainedConfig
from pyscene.training.pretrained.samples import BALANCE, BalancedSampler
from pyscene.training.trainer import MIN_STEPS, Stage, Trainer

OFFSET = 3.0
"""Logits start this far below 0, since most classes are absent from a cell."""
SAMPLE = 16_384
"""Cells from which the discriminant is found."""
PLENTY = 150_000
"""With this many labelled cells, the classifier needs only half as much of it."""


def train_classifier(
    sampler: BalancedSampler,
    heads: PretrainedHeads,
    area: float,
    config: PretrainedConfig,
    trainer: Trainer,
    name: str,
) -> Classifier:
    """``area`` is how many labelled cells the images have, without augmentation."""
    device = trainer.device
    head = Classifier(len(heads.mean), heads.architecture["hidden"], sampler.num_classes).to(device)
    drawn = (sampler.areas * sampler.class_weights[:-1]).clamp_min(1e-3)
    margins = (BALANCE * drawn.log() - OFFSET).to(device)
    precision = torch.bfloat16 if has_bfloat16(device) else torch.float32

    def loss(rng: np.random.Generator) -> Tensor:
        """Each class against the rest, with mixup."""
        features, targets = (part.to(device) for part in sampler.draw(rng, config.batch_size))
        blend = torch.from_numpy(rng.uniform(0, config.mixup, (config.batch_size, 1))).to(targets)
        features = features.lerp_(features.roll(1, 0), blend.to(features.dtype))
        with mixed_precision(device):
            logits = head(features.to(precision))
        targets = targets.lerp(targets.roll(1, 0), blend)
        total = F.binary_cross_entropy_with_logits(logits + margins, targets, reduction="sum")
        return total / config.batch_size

    steps = max(config.epochs * max(round(math.sqrt(area) / 10), 5), MIN_STEPS)
    decay = config.weight_decay / (steps * config.learning_rate or 1)
    optimizer = OptimizerConfig("adamw", "linear", config.learning_rate, decay)
    trainer.run(Stage(name, steps, optimizer, head, head.output, loss), head, config)
    last = slice(sum(heads.channels[:-2]), sum(heads.channels[:-1]))
    _add_discriminant(head, sampler, last, config.discriminant / (1 + area / PLENTY))
    return head


def _add_discriminant(
    head: Classifier, sampler: BalancedSampler, layer: slice, strength: float
) -> None:
    """Add Fisher's discriminant of one layer to the logits, at this share of their deviation.

    Gradient descent leaves a class of few cells with a short weight vector, which misses all but
    its own examples. The discriminant needs only a class's mean, and has one length for all.
    """
    weight = head.direct.weight
    features, targets = (part.to(weight) for part in sampler.draw(np.random.default_rng(0), SAMPLE))
    last = features[:, layer]
    means = F.normalize(targets, p=1, dim=0).T @ last
    within = last - targets @ means
    scatter = within.T @ within / len(within)
    scatter.diagonal().add_(scatter.diagonal().mean() + 1e-6)
    rows, seen = F.normalize(torch.linalg.solve(scatter, means.T).T), targets.any(dim=0)
    deviations = [logits[:, seen].std(correction=0) for logits in (head(features), last @ rows.T)]
    weight[:, layer] += rows * (strength * deviations[0] / deviations[1].clamp_min(1e-6))
