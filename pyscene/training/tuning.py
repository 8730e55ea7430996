"""Tune the vote and the fusion on held-out views, and calibrate the confidence."""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyscene.model import Segmenter, Settings
from pyscene.model.bank import MemoryBank
from pyscene.model.bilateral import bilateral_upsample
from pyscene.model.fusion import Fusion
from pyscene.model.heads import Encoding
from pyscene.model.propagation import NeighbourGraph, neighbour_graph
from pyscene.training.cross_validation import POINTS, ValidationSample, by_cell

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
"""The most that a search which must vote or upsample again looks at."""
UNSEEN_LOGIT = -1e4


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
    held: Tensor
    """Rows×columns: the cells that are held out."""

    @classmethod
    def of(
        cls, segmenter: Segmenter, sample: ValidationSample, held: Tensor
    ) -> list["FoldPrediction"]:
        """One prediction, or none if no labelled cell is ``held`` out."""
        held = held.view(sample.features.shape[:2])
        mask = sample.mask.where(held.repeat_interleave(POINTS, 0).repeat_interleave(POINTS, 1), -1)
        if mask.max() < 0:
            return []
        parts = sample.features, mask, sample.picture, segmenter.state.priors > 0
        features, mask, picture, seen = (part.to(segmenter.device) for part in parts)
        encoding = segmenter.encode(picture[None], features.permute(2, 0, 1)[None])
        encoding.logits[:, ~seen] = UNSEEN_LOGIT
        graph = neighbour_graph(encoding.affinity, segmenter.settings)
        encoding = encoding._replace(affinity=None, cells=None)
        return [
            cls(encoding, graph, segmenter.bank, seen, mask, picture, float(sample.weight), held)
        ]


class FusionTuner:
    """Coordinate descent: one setting at a time. Those that the user has ``given`` stay."""

    def __init__(
        self,
        views: Sequence[FoldPrediction],
        settings: Settings,
        priors: Tensor,
        given: Collection[str],
    ) -> None:
        self.views, self.settings, self.priors = views, settings, priors
        self.fixed = {*given, *(("spread", "gamma") if settings.scale else ("smoothing",))}
        self.some, self.device = views[:: -(-len(views) // SLOW_VIEWS)], views[0].mask.device

    def has_whole_masks(self) -> bool:
        """Strokes avoid boundaries and doubtful places, so a score on them estimates nothing."""
        labelled = outlined = open_ = 0.0
        for view in self.views:
            differs, known = view.mask.diff() != 0, view.mask[:, 1:].minimum(view.mask[:, :-1]) >= 0
            labelled += float((view.mask >= 0).float().mean())
            outlined += int((differs & known).sum())
            open_ += int((differs & ~known).sum())
        return labelled > 0.8 * len(self.views) or 3 * outlined > open_

    def fit(self) -> tuple[Settings, Tensor]:
        """The settings, and each class's IoU with them, which is NaN where it cannot be told."""
        margin = NOISE / math.sqrt(len(self.views)) + LUCK / len(self.views)
        self._fit_beliefs(margin)

        votes = [self._votes(self.settings, view) for view in self.views]
        truth, all_votes = self._truth(self.views), _in_a_row(votes)
        logits = self._logits(self.settings, self.views)
        all_logits, size = _in_a_row(logits), len(self.priors)
        # A class of one image can only ever be wrong here, which would turn us against rare ones.
        testable = (truth.sum(dim=0) > 0)[:, None, None]

        def score(settings: Settings) -> float:
            fusion = self._fusion(settings, sharpness=1)
            fused = fusion(fusion.local_belief(all_logits), all_votes)[1]
            labels = (fused * testable).max(dim=1).indices.flatten()
            return confusion_score(truth.new_zeros(size, size).index_add_(0, labels, truth).T)

        bias = BIAS / len(self.views) ** 2
        self._choose("balance", BALANCES, score, margin + bias)
        self._choose("vote_balance", VOTE_BALANCES, score, margin + bias)
        self._choose("vote_weight", VOTE_WEIGHTS, score, margin)
        self._choose("balance", BALANCES, score, margin + bias)
        return self._calibrated(logits, votes)

    def belief(self, view: FoldPrediction) -> Tensor:
        """Classes×rows×columns: any view's fused belief, with the tuned settings."""
        fusion, (logits,) = self._fusion(self.settings), self._logits(self.settings, [view])
        return fusion(fusion.local_belief(logits), self._votes(self.settings, view))[1][0]

    def _fit_beliefs(self, margin: float) -> None:
        """Each belief by itself: by the likelihood of the truth, and its smoothing by the score."""
        truth = self._truth(self.some)

        def likelihood(beliefs: list[Tensor]) -> float:
            logs = (_in_a_row(beliefs)[0, :, :, 0].T + 0.01).log()
            return float((logs * truth).sum() / truth.sum().clamp_min(1e-9))

        def local(settings: Settings) -> list[Tensor]:
            return list(map(self._fusion(settings).local_belief, self._logits(settings, self.some)))

        def score(settings: Settings) -> float:
            pairs = zip(self.some, local(settings), strict=True)
            confusions = torch.stack([self._compare(*pair)[0] for pair in pairs])
            return confusion_score(confusions.sum(dim=0))

        def local_likelihood(settings: Settings) -> float:
            """Propagation blurs a belief, which the temperature should not make up for."""
            return likelihood(local(dataclasses.replace(settings, spread=0)))

        def vote_likelihood(settings: Settings) -> float:
            return likelihood([self._votes(settings, view) for view in self.some])

        self._choose("temperature", TEMPERATURES, local_likelihood, 0)
        self._choose("smoothing", SMOOTHINGS, score, margin)
        self._choose("spread", SPREADS, score, margin)
        self._choose("alpha", ALPHAS, vote_likelihood, margin)
        self._choose("gamma", GAMMAS, vote_likelihood, margin)

    def _calibrated(self, logits: list[Tensor], votes: list[Tensor]) -> tuple[Settings, Tensor]:
        """Find the sharpness at which the mean confidence is the pixel accuracy."""

        def totals(sharpness: float, step: int) -> list[Tensor]:
            fusion = self._fusion(self.settings, sharpness=sharpness)
            found = [
                self._compare(self.views[i], fusion(fusion.local_belief(logits[i]), votes[i])[1])
                for i in range(0, len(self.views), step)
            ]
            return [torch.stack(part).sum(dim=0) for part in zip(*found, strict=True)]

        if "sharpness" not in self.fixed:
            step = -(-len(self.views) // (2 * SLOW_VIEWS))
            sharpness = bisect(lambda power: float(totals(power, step)[1]), *SHARPNESSES)
            self.settings = dataclasses.replace(self.settings, sharpness=sharpness)
        return self.settings, class_ious(totals(self.settings.sharpness, 1)[0])

    def _choose(
        self, name: str, values: Sequence[Any], score: Callable[[Settings], float], margin: float
    ) -> None:
        """Each step away from the present value must gain ``margin``."""
        if name in self.fixed:
            return
        values = sorted({now := getattr(self.settings, name), *values})
        options = [dataclasses.replace(self.settings, **{name: v}) for v in values]
        here = values.index(now)
        scores = [
            score(option) - margin * abs(index - here) for index, option in enumerate(options)
        ]
        self.settings = options[max(range(len(options)), key=lambda i: (scores[i], i == here))]

    def _fusion(self, settings: Settings, **changes: Any) -> Fusion:
        return Fusion(dataclasses.replace(settings, **changes), self.priors).to(self.device)

    def _logits(self, settings: Settings, views: Sequence[FoldPrediction]) -> list[Tensor]:
        fusion = self._fusion(settings)
        return [fusion.smooth_logits(view.encoding.logits, view.graph) for view in views]

    def _votes(self, settings: Settings, view: FoldPrediction) -> Tensor:
        view.bank.settings = settings
        exemplars = view.bank.retrieve(view.encoding.descriptors)
        return view.bank.vote(view.encoding.embeddings, exemplars)

    def _truth(self, views: Sequence[FoldPrediction]) -> Tensor:
        """Cells×classes: the held-out area of each class that the view's model knew."""
        parts = []
        for view in views:
            labels = by_cell(view.mask).long()
            areas = torch.zeros(len(labels), len(self.priors), device=self.device)
            areas.scatter_add_(1, labels.clamp_min(0), (labels >= 0) * view.weight)
            parts.append(areas * view.seen)
        return torch.cat(parts)

    def _compare(self, view: FoldPrediction, belief: Tensor) -> tuple[Tensor, Tensor]:
        """The confusion on the view's points, and by how much the confidence exceeds the accuracy.

        A class that the model did not know is left out of the first. It counts in the second,
        since new images will have such classes too.
        """
        confidence, labels = bilateral_upsample(belief[0], view.picture, self.settings).max(dim=0)
        held, size = view.mask >= 0, len(self.priors)
        truth, labels = view.mask[held].long(), labels[held]
        excess = (confidence[held].sum() - (labels == truth).sum()) * view.weight
        pairs = (truth * size + labels)[view.seen[truth]]
        return pairs.bincount(minlength=size**2).view(size, size) * view.weight, excess


def bisect(excess: Callable[[float], float], low: float, high: float) -> float:
    """Where a rising function of a positive number crosses 0."""
    for _ in range(6):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if excess(middle) > 0 else (middle, high)
    return round(math.sqrt(low * high), 3)


def _in_a_row(beliefs: list[Tensor]) -> Tensor:
    """The cells of many views as one belief, 1×classes×cells×1."""
    return torch.cat([belief.flatten(2) for belief in beliefs], dim=2)[..., None]


def class_ious(confusion: Tensor) -> Tensor:
    right, true = confusion.diagonal(), confusion.sum(dim=1)
    return (right / (true + confusion.sum(dim=0) - right)).where(true > 0, torch.nan)


def confusion_score(confusion: Tensor) -> float:
    """The sum of mean IoU and pixel accuracy, so that neither is bought with the other."""
    accuracy = confusion.trace() / confusion.sum()
    return float((class_ious(confusion).nanmean() + accuracy).nan_to_num(0))
