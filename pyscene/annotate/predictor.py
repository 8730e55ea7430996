"""The live predictor: kernel ridge regression of one-hot labels, solved afresh for each stroke.

The kernel is a product: an RBF of the backbone's tokens, times a linear kernel of the pixels'
features. The tokens know what a thing is and the pixels know where it ends. Since the second factor
is linear, the solution is a linear classifier of pixels for each cell, and a pixel interpolates the
four around it. That costs one small matrix product a block, whatever the number of samples.

A token on a crack or a vessel mostly shows what lies around it. So the thinner the structures under
the strokes are, the less a token counts by itself, and the more the pixels' features do.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyscene.annotate import edges
from pyscene.annotate.features import COLORS, FILTERS, ImageFeatures
from pyscene.annotate.memory import Samples
from pyscene.annotate.storage import UNLABELLED
from pyscene.ops.upsampling import upsample_argmax

SUPPORT, OWN_SUPPORT = 1024, 704
"""The most samples in a regression, and of those the most from the image itself."""
GAMMA, RIDGE, SHARPNESS = 0.9, 12.0, 8.0
LEAST_SIMILARITY, BIAS = 0.6, 9.0
"""Constants in the kernel, which carry strokes over to parts that resemble no sample."""
TOKEN_WEIGHT, LEAST_THINNESS = 0.08, 0.01
"""Tokens and plain colours weigh TOKEN_WEIGHT / (LEAST_THINNESS + `_thinness`) in the kernel."""
LINE_THINNESS = 0.14
"""Cracks and vessels lie above it, and photos and aerial views below."""
PRIOR_POWER, PRIOR_FLOOR = 0.5, 0.03


class Prior(NamedTuple):
    """A model's prediction, at the size of the live one. The regression corrects it."""

    labels: Tensor
    confidence: Tensor
    weight: float
    """At 1, a stroke changes only what resembles it."""


class Prediction:
    """Class probabilities for one image, from its own samples, other images', and a prior."""

    def __init__(
        self, features: ImageFeatures, own: Samples, others: Samples | None, prior: Prior | None
    ) -> None:
        self._own = len(own.labels)
        samples = Samples.join([own, others.take(slice(SUPPORT - self._own))]) if others else own
        self.features, self.samples, self.prior = features, samples, prior
        self.trust = prior.weight if prior else 0.0
        self._bias = BIAS * (1 - self.trust)
        present = [samples.labels]
        if prior:
            present += [samples.prior_labels, prior.labels.flatten().bincount().nonzero()[:, 0]]
        self.classes = torch.cat(present).unique()
        self._tokens = samples.tokens.float()
        self._truth = (samples.labels[:, None] == self.classes).float()
        self._pixels = samples.pixels.clone()
        self._thinness = float(_thinness(samples.pixels, self._truth))
        self._pixels[:, : COLORS.stop] *= TOKEN_WEIGHT / (LEAST_THINNESS + self._thinness)
        kernel = self._kernel(self._tokens, samples.pixels)
        kernel.diagonal().add_(RIDGE * _imbalance(samples))
        self._cholesky = torch.linalg.cholesky(kernel)
        self.probabilities = self._evaluate()

    def decide(self, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Labels as bytes, and their probabilities, at any size."""
        if not len(self.classes):
            return np.full(size, UNLABELLED, np.uint8), np.ones(size, np.float32)
        labels, confidence = upsample_argmax(self.probabilities, *size)
        ids = self.classes.byte().index_select(0, labels.flatten()).view(size)
        return ids.numpy(), confidence.numpy()

    @cached_property
    def whole(self) -> tuple[np.ndarray, np.ndarray]:
        """`decide` at the image's own size."""
        return self.decide(self.features.shape)

    def votes(self, row: int, column: int) -> Tensor:
        """Each sample's weight at a pixel. A class's score there is the sum of its samples'."""
        kernel = self._kernel(*self.features.at(torch.tensor([[row, column]])))
        return torch.cholesky_solve(kernel.T, self._cholesky)[:, 0]

    def prior_at(self, row: int, column: int) -> dict[str, float] | None:
        if not self.prior:
            return None
        at = self.features.locate(torch.tensor([[row, column]]))
        return {"label": int(self.prior.labels[at]), "confidence": float(self.prior.confidence[at])}

    def _similarity(self, tokens: Tensor) -> Tensor:
        """The more a model is trusted, the narrower the RBF that corrects it."""
        rbf = (tokens @ self._tokens.T).sub_(1).mul_(GAMMA * (1 + 3 * self.trust)).exp_()
        return rbf.add_(LEAST_SIMILARITY * (1 - self.trust))

    def _kernel(self, tokens: Tensor, pixels: Tensor) -> Tensor:
        return self._similarity(tokens).mul_(pixels @ self._pixels.T).add_(self._bias)

    def _classifiers(self) -> Tensor:
        """Rows×columns×classes×P."""
        features, samples, truth = self.features, self.samples, self._truth
        similarity = self._similarity(features.tokens.flatten(0, 1))

        def regress(targets: Tensor) -> Tensor:
            duals = torch.cholesky_solve(targets, self._cholesky)
            terms = duals[..., None] * self._pixels[:, None]
            weights = (similarity @ terms.flatten(1)).unflatten(1, terms.shape[1:])
            weights[..., 0] += self._bias * duals.sum(0)
            return weights.unflatten(0, features.tokens.shape[:2])

        believed = samples.prior_labels[:, None] == self.classes
        targets = SHARPNESS * (truth - self.trust * believed * samples.prior_confidence[:, None])
        weights = regress(targets)
        if self.prior:  # its outlines are good already
            return weights
        logits = edges.at_points(weights, features.points)
        log_priors = _log_priors(logits)
        share = 1 / (1 + (self._thinness / LINE_THINNESS) ** 4)  # the CRF would erase lines
        snapped = edges.snap(logits + log_priors[:, None, None], features.points[COLORS], share)
        # Where the edges contradict a stroke of this image, the stroke gets that much stronger.
        own = samples.take(slice(self._own))
        pull = features.interpolate(snapped.flatten(2), own.sources[:, 2:])
        pull = (pull.unflatten(1, snapped.shape[2:]) * own.pixels[:, None, :4]).sum(2)
        targets[: self._own] += truth[: self._own] * (pull.amax(1, keepdim=True) - pull)
        weights = regress(targets)
        weights[..., 0] += log_priors
        weights[..., :4] += snapped
        return weights

    def _evaluate(self) -> Tensor:
        """Classes×h×w, a row of blocks at a time so that it stays in the cache."""
        blocks, side, count = self.features.blocks, self.features.side, len(self.classes)
        height, width = self.features.size
        probabilities = torch.empty(count, height, width)
        if not count:
            return probabilities
        weights = self._classifiers()
        weights = torch.cat([weights[:, :1], weights, weights[:, -1:]], dim=1)
        weights = torch.cat([weights[:, :-1], weights[:, 1:]], dim=2)  # left and right of a block
        shares = (torch.arange(side) + 0.5) / side
        down, across = shares.repeat_interleave(side), shares.repeat(side)
        for row, pixels in enumerate(blocks):
            above, below = weights[max(row - 1, 0)], weights[min(row, len(weights) - 1)]
            upper, lower = (torch.cat([above, below], dim=1) @ pixels).chunk(2, dim=1)
            left, right = upper.lerp(lower, down).chunk(2, dim=1)
            scores = left.lerp(right, across)
            scores = scores.unflatten(2, (side, side)).permute(1, 2, 0, 3).flatten(2)
            top = row * side - side // 2
            rows = slice(max(top, 0), min(top + side, height))
            scores = scores[:, rows.start - top : rows.stop - top, side // 2 : -side // 2]
            if prior := self.prior:
                is_believed = prior.labels[rows] == self.classes[:, None, None]
                scores.addcmul_(is_believed, prior.confidence[rows], value=SHARPNESS * self.trust)
            probabilities[:, rows] = scores.softmax(dim=0)
        return probabilities


def _thinness(pixels: Tensor, truth: Tensor) -> Tensor:
    """The classes' mean filter responses, squared. They cancel in any region wider than a line."""
    counts = truth.sum(0)[:, None]
    means = truth.T @ pixels[:, FILTERS] / counts.clamp_min(1)
    return means.square().sum() / counts.count_nonzero().clamp_min(1)


def _imbalance(samples: Samples) -> Tensor:
    """Each sample's factor on the ridge, so that all classes weigh the same."""
    counts = samples.labels.bincount().float()
    return counts[samples.labels] / counts[counts > 0].mean()


def _log_priors(logits: Tensor) -> Tensor:
    """From the share of classes×h×w points that each class wins, which strokes cannot tell."""
    shares = logits.flatten(1).max(0).indices.bincount(minlength=len(logits)) / logits[0].numel()
    return PRIOR_POWER * (shares + PRIOR_FLOOR).log()
