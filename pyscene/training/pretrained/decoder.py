"""Train the decoder on crops of views whose beliefs come from models that never saw them.

A classifier is far too sure of its own training images, and a decoder would learn to copy it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene.devices import has_bfloat16, mixed_precision, move
from pyscene.model.decoder import Decoder
from pyscene.training.optimizer import OptimizerConfig
from pyscene.training.trainer import Stage, Trainer

BATCH, CROP_CELLS = 6, {8: 10, 16: 8, 24: 5}
"""Crops in a batch, and a crop's side by the pixels in a cell's side."""
BY_CLASS, TURNED = 0.5, 0.25
"""The shares of crops that are placed on a class drawn evenly, and that are turned or mirrored."""
JITTER, CHANNEL_DROPOUT, CELL_DROPOUT = 0.2, 0.4, 0.1
"""Without dropout, the decoder would recognise each view by its features."""
BALANCE = 0.1
"""A pixel's weight is its class's frequency to minus this. More inflates small classes' areas."""
FEATURE_SCALE = 0.3
"""Features are scaled by this during training, which slows their projection's learning."""


class DecoderView(NamedTuple):
    """Rows and columns come first in every part, so that all are cropped and turned alike."""

    pixels: Tensor
    """H×W×planes bytes."""
    mask: Tensor
    features: Tensor
    """Rows×columns×F, standardised."""
    belief: Tensor


def decoder_options(pixels_per_cell: float, num_classes: int) -> dict[str, object]:
    """The arguments of a ``Decoder`` that reads at least so many pixels to a cell's side."""
    cell = 8 * math.ceil(pixels_per_cell / 8)
    return {
        "cell": cell,
        "widths": [16, 32, 64, 32],
        "phases": 1 + (num_classes <= 4),
        "floor": 0.01,
    }


class CropSampler:
    """Draws square crops that are aligned with the cells."""

    def __init__(self, views: Sequence[DecoderView], cell: int) -> None:
        self.views, self.cell, size = views, cell, views[0].belief.shape[2] + 1
        self.largest = min(min(view.belief.shape[:2]) for view in views)
        masks = (view.mask.flatten() + 1 for view in views)
        self.areas = torch.stack([mask.bincount(minlength=size) for mask in masks]).sum(dim=0)[1:]
        evenly = 1 / self.areas.clamp_min(1) / self.areas.count_nonzero()
        chances = F.pad(BY_CLASS * evenly + (1 - BY_CLASS) / self.areas.sum(), (0, 1))  # for -1
        cells = [F.avg_pool2d(chances[view.mask.long()][None], cell).flatten() for view in views]
        self._starts = np.cumsum([0, *map(len, cells)])
        self._cumulative = torch.cat(cells).double().cumsum(0).numpy()

    def draw(self, rng: np.random.Generator, side: int, turns: np.ndarray) -> DecoderView:
        """A crop for each of ``turns``, whose three bits are two flips and a transposition."""
        steps = rng.random(len(turns)) * self._cumulative[-1]
        cells = self._cumulative.searchsorted(steps, "right")
        crops, side = [], min(side, self.largest)
        for cell, turn in zip(cells, turns, strict=True):
            number = self._starts.searchsorted(cell, "right") - 1
            grid, crop = np.array(self.views[number].belief.shape[:2]), []
            place = np.divmod(cell - self._starts[number], grid[1])
            top, left = (place - rng.integers(side, size=2)).clip(0, grid - side)
            for part, unit in zip(self.views[number], (self.cell, self.cell, 1, 1), strict=True):
                part = part[top * unit : (top + side) * unit, left * unit : (left + side) * unit]
                if axes := [axis for axis in (0, 1) if turn >> axis & 1]:
                    part = part.flip(axes)
                crop.append(part.transpose(0, 1) if turn & 4 else part)
            crops.append(crop)
        return DecoderView._make(map(torch.stack, zip(*crops, strict=True)))


def segmentation_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Weighted cross-entropy plus soft Dice, of B×classes×N logits and B×N labels."""
    logs, known = logits.log_softmax(dim=1), (labels >= 0).float()
    labels = labels.clamp_min(0)
    own = logs.gather(1, labels[:, None])[:, 0]

    def by_class(values: Tensor) -> Tensor:
        totals = torch.zeros_like(weights)
        return totals.scatter_add(0, labels.flatten(), (values * known).flatten())

    areas, predicted = by_class(known), (logs.exp() @ known[..., None]).sum(dim=(0, 2))
    dice = (2 * by_class(own.exp()) + 1) / (predicted + areas + 1)
    entropy = -(by_class(own) @ weights) / (areas @ weights).clamp_min(1)
    return entropy + ((1 - dice) * (areas > 0)).sum() / areas.count_nonzero().clamp_min(1)


def train_decoder(
    decoder: Decoder,
    views: Sequence[DecoderView],
    trainer: Trainer,
    name: str,
    steps: int,
    rate: float,
) -> None:
    device, sampler = trainer.device, CropSampler(views, decoder.cell)
    dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32
    weights = (sampler.areas / sampler.areas.sum()).clamp_min(1e-4).to(device) ** -BALANCE
    side = CROP_CELLS[decoder.cell]

    def logits(
        batch: DecoderView, rng: np.random.Generator, turns: np.ndarray, noise: float
    ) -> Tensor:
        """With colour jitter and dropout, at ``noise`` times their usual strength."""
        pixels, _, features, belief = (part.to(device) for part in batch)
        count, _, width, planes = pixels.shape

        def tensor(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(device, dtype)

        shared = rng.standard_normal((2, count, 1, 1))
        own = rng.standard_normal((2, count, 1, planes))
        gain, offset = noise * JITTER * (shared + own / 4)
        gain = np.exp(gain) / decoder.std.flatten().numpy(force=True)
        offset = offset - gain * decoder.mean.flatten().numpy(force=True)
        # Whole rows vectorise, where three planes would not.
        gain, offset = (tensor(np.tile(part, width)) for part in (gain, offset))
        pixels = torch.addcmul(offset, pixels.flatten(2).to(dtype), gain).view(pixels.shape)
        channels = rng.random((count, 1, 1, features.shape[3])) >= noise * CHANNEL_DROPOUT
        cells = rng.random((*features.shape[:3], 1)) >= noise * CELL_DROPOUT
        scales = channels * FEATURE_SCALE / (1 - noise * CHANNEL_DROPOUT)
        features = features * tensor(scales) * tensor(cells)
        # A crop that is turned after the backbone saw it has false places within its cells.
        kept = (np.arange(decoder.width) < decoder.width - decoder.rank) | (turns[:, None] == 0)
        with mixed_precision(device):
            summary = decoder.summarise(features) * tensor(kept)[..., None, None]
            return decoder.logits(pixels.permute(0, 3, 1, 2), summary, belief.permute(0, 3, 1, 2))

    def loss(rng: np.random.Generator) -> Tensor:
        turns = rng.integers(1, 8, BATCH) * (rng.random(BATCH) < TURNED)
        batch = sampler.draw(rng, side, turns)
        labels = F.pixel_unshuffle(batch.mask[:, None], 2)
        labels = labels if decoder.phases == 2 else labels[:, rng.integers(4)]
        found = logits(batch, rng, turns, 1).flatten(2)
        return segmentation_loss(found, labels.flatten(1).to(device, torch.int64), weights)

    move(decoder, device)
    decoder.project.weight.data /= FEATURE_SCALE
    optimizer = OptimizerConfig("muon", "trapezoid", rate, weight_decay=0.1)
    stage = Stage(name, steps, optimizer, decoder, decoder.output, loss)
    trainer.run(stage, decoder, repr(decoder))

    # Dropout and small crops bias the normalisations' statistics, so they are measured again.
    rng, upright = np.random.default_rng(0), np.zeros(4, int)
    norms = [module for module in decoder.train().modules() if isinstance(module, nn.BatchNorm2d)]
    for number in range(1, 13):
        for norm in norms:
            norm.momentum = 1 / number
        logits(sampler.draw(rng, 2 * side, upright), rng, upright, 0)
    decoder.eval().project.weight.mul_(FEATURE_SCALE)
