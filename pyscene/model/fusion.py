"""From the network's scores and the memory's votes to one belief (Shuai et al., equation 4)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.model.propagation import NeighbourGraph, spread
from pyscene.model.settings import Settings

TINY = 1e-30


class Fusion:
    """Beliefs are B×classes×rows×columns. A step whose setting is neutral costs nothing."""

    def __init__(self, settings: Settings, shares: Tensor, device: torch.device) -> None:
        """``shares`` are the classes' frequencies in training; 0 is a class never seen."""
        self.settings, self.num_classes = settings, len(shares)
        seen = (shares > 0)[:, None, None]
        rarity = -(shares.clamp_min(TINY) / shares.max()).log()[:, None, None] * seen
        self.unseen = None if seen.all() else (~seen).to(device)
        bias = settings.balance / settings.temperature * rarity
        self.bias = bias.masked_fill(~seen, -torch.inf).to(device)
        self.gain = (settings.vote_balance * rarity).exp().mul_(seen).to(device)
        self.emphasis = torch.where(seen, 1, settings.unseen_weight).to(device)

    def smooth_logits(self, scores: Tensor, graph: NeighbourGraph | None) -> Tensor:
        """The scores once each cell has heard from others of its image."""
        settings = self.settings
        if settings.smoothing:
            around = F.avg_pool2d(scores, 3, 1, padding=1, count_include_pad=False)
            scores = scores.lerp(around, settings.smoothing)
        if settings.spread and graph:
            belief = spread((scores / settings.temperature).softmax(dim=1), graph, settings.spread)
            scores = belief.clamp_min_(TINY).log_().mul_(settings.temperature)
        return scores

    def local(self, scores: Tensor) -> Tensor:
        if self.unseen is not None:
            scores = F.pad(scores, (0, 0, 0, 0, 0, self.num_classes - scores.shape[1]))
        if self.unseen is not None or self.settings.balance or self.settings.temperature != 1:
            scores = self.bias.add(scores, alpha=1 / self.settings.temperature)
        return scores.softmax(dim=1)

    def __call__(self, local: Tensor, votes: Tensor) -> tuple[Tensor, Tensor]:
        """The global and the joined belief.

        ``votes`` has a channel for each class, and may have a second set for the added images.
        The network knows nothing of those, nor of unseen classes, so their votes are kept.
        """
        settings = self.settings
        sources = votes.unflatten(1, (-1, self.num_classes))
        kept = None
        if self.unseen is not None:
            sources = _normalised((sources * self.emphasis).flatten(1, 2)).view(sources.shape)
            votes = sources.sum(dim=1)
            kept = votes * self.unseen
        elif sources.shape[1] > 1:
            votes = sources.sum(dim=1)
        if kept is not None or settings.vote_balance:
            votes = _normalised(votes * self.gain)
        global_ = _beside(kept, votes)

        if sources.shape[1] > 1:
            added = sources[:, 1] * settings.added_weight
            kept = added if kept is None else kept.maximum(added)
        joined = _beside(kept, local.lerp(votes, settings.vote_weight))
        if settings.sharpness != 1:
            joined = _normalised(joined**settings.sharpness)
        return global_, joined.clamp_(0, 1)


def _normalised(belief: Tensor) -> Tensor:
    return belief / belief.sum(dim=1, keepdim=True).clamp_min(TINY)


def _beside(kept: Tensor | None, belief: Tensor) -> Tensor:
    """``kept``, with ``belief`` in what it leaves."""
    if kept is None:
        return belief
    return torch.addcmul(kept, belief, (1 - kept.sum(dim=1, keepdim=True)).clamp_min(0))
