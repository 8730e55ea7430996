"""From the classifier's logits and the memory's votes to one belief (Shuai et al., equation 4)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene.model.config import Settings
from pyscene.model.propagation import NeighbourGraph, propagate

TINY = 1e-30


class Fusion(nn.Module):
    """Beliefs are B×classes×rows×columns. A step whose setting is neutral costs nothing."""

    def __init__(self, settings: Settings, priors: Tensor) -> None:
        super().__init__()
        self.settings, self.num_classes, self.has_unseen = settings, len(priors), not priors.all()
        seen = (priors > 0)[:, None, None]
        rarity = -(priors.clamp_min(TINY) / priors.max()).log()[:, None, None] * seen
        bias = settings.balance / settings.temperature * rarity
        self.unseen = nn.Buffer(~seen)
        self.bias = nn.Buffer(bias.masked_fill(~seen, -torch.inf))
        self.gain = nn.Buffer((settings.vote_balance * rarity).exp().mul_(seen))
        self.emphasis = nn.Buffer(torch.where(seen, 1, settings.unseen_weight))

    def smooth_logits(self, logits: Tensor, graph: NeighbourGraph | None) -> Tensor:
        """Smooth over 3×3 cells, and by label propagation over the image's kNN graph."""
        settings = self.settings
        if settings.smoothing:
            around = F.avg_pool2d(logits, 3, 1, padding=1, count_include_pad=False)
            logits = logits.lerp(around, settings.smoothing)
        if settings.spread and graph:
            belief = propagate((logits / settings.temperature).softmax(dim=1), graph, settings)
            logits = belief.clamp_min_(TINY).log_().mul_(settings.temperature)
        return logits

    def local_belief(self, logits: Tensor) -> Tensor:
        if self.has_unseen:
            logits = F.pad(logits, (0, 0, 0, 0, 0, self.num_classes - logits.shape[1]))
        if self.has_unseen or self.settings.balance or self.settings.temperature != 1:
            logits = self.bias.add(logits, alpha=1 / self.settings.temperature)
        return logits.softmax(dim=1)

    def forward(self, local: Tensor, votes: Tensor) -> tuple[Tensor, Tensor]:
        """The global and the fused belief.

        ``votes`` has a channel for each class, and may have a second set for the added images.
        The classifier knows nothing of those, nor of unseen classes, so it cannot overrule them.
        With a decoder, ``Corrections`` sees to that instead.
        """
        settings, kept = self.settings, None
        sources = votes.unflatten(1, (-1, self.num_classes))
        if self.has_unseen:
            sources = _normalised((sources * self.emphasis).flatten(1, 2)).view(sources.shape)
            votes = sources.sum(dim=1)
            kept = votes * self.unseen
        elif sources.shape[1] > 1:
            votes = sources.sum(dim=1)
        if kept is not None or settings.vote_balance:
            votes = _normalised(votes * self.gain)
        global_ = _fill_up(kept, votes)

        if sources.shape[1] > 1:
            added = sources[:, 1] * settings.added_weight
            kept = added if kept is None else kept.maximum(added)
        fused = _fill_up(None if settings.decode else kept, local.lerp(votes, settings.vote_weight))
        if settings.sharpness != 1 or settings.decode:
            fused = _normalised(fused**settings.sharpness)
        return global_, fused.clamp_(0, 1)


def _normalised(belief: Tensor) -> Tensor:
    return belief / belief.sum(dim=1, keepdim=True).clamp_min(TINY)


def _fill_up(kept: Tensor | None, belief: Tensor) -> Tensor:
    """Return ``kept + (1 - kept.sum()) * belief``, so that kept votes cannot be overruled."""
    if kept is None:
        return belief
    return torch.addcmul(kept, belief, (1 - kept.sum(dim=1, keepdim=True)).clamp_min(0))
