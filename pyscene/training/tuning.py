"""Fit the vote and the join to held-out views, and calibrate the confidence."""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyscene.backbones import Encoding
from pyscene.model.bank import MemoryBank
from pyscene.model.bilateral import refine
from pyscene.model.fusion import Fusion
from pyscene.model.propagation import NeighbourGraph
from pyscene.model.settings import Settings
from pyscene.training.pretrained.samples import by_cell

SPREADS, SMOOTHINGS = (0, 0.5, 0.75, 0.9), (0, 0.25, 0.5, 0.75)
TEMPERATURES = (0.35, 0.5, 0.7, 1, 1.4, 2)
ALPHAS, GAMMAS = (5, 10, 20, 40), (0, 1, 3)
VOTE_WEIGHTS = (0, 0.15, 0.3, 0.45, 0.6, 0.8, 1)
BALANCES = tuple(step / 10 for step in range(-8, 6))
VOTE_BALANCES = (-0.2, 0, 0.2, 0.4, 0.6)
NOISE, LUCK = 0.015, 0.15
"""A step from the preset's value must gain the first over √views, plus the second over views."""
BIAS = 6
"""A step of a balance must also gain this over views².

Folds of few images lack classes that the whole set has, which biases them against rare ones.
"""
SHARPNESSES = (0.3, 3.0)
SLOW_VIEWS = 64
"""The most that a search which must vote or refine edges again looks at."""


class FoldPrediction(NamedTuple):
    """A held-out view, with what a model that was fitted without it makes of it."""

    encoding: Encoding
    graph: NeighbourGraph
    bank: MemoryBank
    seen: Tensor
    """The classes that this model was trained on."""
    mask: Tensor
    """-1 where the view is not held out."""
    picture: Tensor
    weight: float


class FusionTuner:
    """One setting at a time moves to its best value. Those that the user has ``given`` stay."""

    def __init__(
        self,
        trials: Sequence[FoldPrediction],
        settings: Settings,
        shares: Tensor,
        given: Collection[str],
    ) -> None:
        self.trials, self.settings, self.shares, self.given = trials, settings, shares, given
        self.some = trials[:: -(-len(trials) // SLOW_VIEWS)]
        self.device = trials[0].mask.device

    def fit(self) -> tuple[Settings, Tensor]:
        """The settings, and each class's IoU with them, which is NaN where it cannot be told."""
        doubt = NOISE / math.sqrt(len(self.trials)) + LUCK / len(self.trials)
        self._fit_beliefs(doubt)

        votes = [self._votes(self.settings, trial) for trial in self.trials]
        truth, pooled = self._truth(self.trials), _in_a_row(votes)
        settled = self._settled(self.settings, self.trials)
        scores, size = _in_a_row(settled), len(self.shares)
        # A class of one image can only ever be wrong here, which would turn us against rare ones.
        testable = (truth.sum(dim=0) > 0)[:, None, None]

        def merit(settings: Settings) -> float:
            join = self._join(settings, sharpness=1)
            labels = (join(join.local(scores), pooled)[1] * testable).max(dim=1).indices
            return _merit(truth.new_zeros(size, size).index_add_(0, labels.flatten(), truth).T)

        bias = BIAS / len(self.trials) ** 2
        self._choose("balance", BALANCES, merit, doubt + bias)
        self._choose("vote_balance", VOTE_BALANCES, merit, doubt + bias)
        self._choose("vote_weight", VOTE_WEIGHTS, merit, doubt)
        self._choose("balance", BALANCES, merit, doubt + bias)
        return self._calibrated(settled, votes)

    def _fit_beliefs(self, doubt: float) -> None:
        """Each belief by itself: as likely as it can make the truth, and as smooth as pays."""
        truth = self._truth(self.some)

        def likelihood(beliefs: list[Tensor]) -> float:
            logs = (_in_a_row(beliefs)[0, :, :, 0].T + 0.01).log()
            return float((logs * truth).sum() / truth.sum().clamp_min(1e-9))

        def locals_(settings: Settings) -> list[Tensor]:
            return list(map(self._join(settings).local, self._settled(settings, self.some)))

        def smooth(settings: Settings) -> float:
            pairs = zip(self.some, locals_(settings), strict=True)
            return _merit(sum(self._mark(trial, belief)[0] for trial, belief in pairs))  # type: ignore[arg-type]

        def sharp(settings: Settings) -> float:  # spreading blurs a belief, which is not its fault
            return likelihood(locals_(dataclasses.replace(settings, spread=0)))

        self._choose("temperature", TEMPERATURES, sharp, 0)
        if self.settings.scale:
            self._choose("smoothing", SMOOTHINGS, smooth, doubt)
        else:
            self._choose("spread", SPREADS, smooth, doubt)
        for name, values in [("alpha", ALPHAS), ("gamma", (0,) if self.settings.scale else GAMMAS)]:
            self._choose(
                name, values, lambda s: likelihood([self._votes(s, t) for t in self.some]), doubt
            )

    def _calibrated(self, scores: list[Tensor], votes: list[Tensor]) -> tuple[Settings, Tensor]:
        """Find the sharpness at which the mean confidence is the pixel accuracy."""

        def marks(sharpness: float, step: int) -> tuple[Tensor, Tensor]:
            join = self._join(self.settings, sharpness=sharpness)
            found = [
                self._mark(self.trials[i], join(join.local(scores[i]), votes[i])[1])
                for i in range(0, len(self.trials), step)
            ]
            confusion, excess = (torch.stack(part).sum(dim=0) for part in zip(*found, strict=True))
            return confusion, excess

        if "sharpness" not in self.given:
            (low, high), step = SHARPNESSES, -(-len(self.trials) // (2 * SLOW_VIEWS))
            for _ in range(6):
                middle = math.sqrt(low * high)
                low, high = (low, middle) if marks(middle, step)[1] > 0 else (middle, high)
            self.settings = dataclasses.replace(
                self.settings, sharpness=round(math.sqrt(low * high), 3)
            )
        return self.settings, _ious(marks(self.settings.sharpness, 1)[0])

    def _choose(
        self, name: str, values: Sequence[float], merit: Callable[[Settings], float], doubt: float
    ) -> None:
        if name in self.given or len(values) == 1:
            return
        now = getattr(self.settings, name)
        rivals = [dataclasses.replace(self.settings, **{name: v}) for v in sorted({now, *values})]  # type: ignore[arg-type]
        here = [getattr(rival, name) for rival in rivals].index(now)
        merits = [merit(rival) - doubt * abs(index - here) for index, rival in enumerate(rivals)]
        self.settings = rivals[max(range(len(rivals)), key=lambda i: (merits[i], i == here))]

    def _join(self, settings: Settings, **changes: float) -> Fusion:
        return Fusion(dataclasses.replace(settings, **changes), self.shares, self.device)  # type: ignore[arg-type]

    def _settled(self, settings: Settings, trials: Sequence[FoldPrediction]) -> list[Tensor]:
        join = self._join(settings)
        return [join.smooth_logits(trial.encoding.scores, trial.graph) for trial in trials]

    def _votes(self, settings: Settings, trial: FoldPrediction) -> Tensor:
        trial.bank.settings = settings
        return trial.bank.vote(
            trial.encoding.embeddings, trial.bank.retrieve(trial.encoding.descriptors)
        )

    def _truth(self, trials: Sequence[FoldPrediction]) -> Tensor:
        """Cells×classes: the held-out area of each class that the trial's model knew."""
        parts = []
        for trial in trials:
            labels = by_cell(trial.mask).long()
            areas = torch.zeros(len(labels), len(self.shares), device=self.device)
            areas.scatter_add_(1, labels.clamp_min(0), (labels >= 0) * trial.weight)
            parts.append(areas * trial.seen)
        return torch.cat(parts)

    def _mark(self, trial: FoldPrediction, belief: Tensor) -> tuple[Tensor, Tensor]:
        """The confusion on the trial's points, and by how much the confidence exceeds the truth.

        A class that the model did not know is left out of the first. It counts in the second,
        since new images will have such classes too.
        """
        confidence, labels = refine(belief[0], trial.picture).max(dim=0)
        held, size = trial.mask >= 0, len(self.shares)
        truth, labels = trial.mask[held].long(), labels[held]
        excess = (confidence[held].sum() - (labels == truth).sum()) * trial.weight
        pairs = (truth * size + labels)[trial.seen[truth]]
        return pairs.bincount(minlength=size**2).view(size, size) * trial.weight, excess


def _in_a_row(beliefs: list[Tensor]) -> Tensor:
    """The cells of many views as one belief, 1×classes×cells×1."""
    return torch.cat([belief.flatten(2) for belief in beliefs], dim=2)[..., None]


def _ious(confusion: Tensor) -> Tensor:
    right, true = confusion.diagonal(), confusion.sum(dim=1)
    return (right / (true + confusion.sum(dim=0) - right)).where(true > 0, torch.nan)


def _merit(confusion: Tensor) -> float:
    """The sum of mean IoU and pixel accuracy, so that neither is bought with the other."""
    return float((_ious(confusion).nanmean() + confusion.trace() / confusion.sum()).nan_to_num(0))
