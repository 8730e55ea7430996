"""From images at the working scale to beliefs: section 4 of Shuai et al."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene import ops
from pyscene.model.bank import Bank
from pyscene.model.devices import mixed_precision
from pyscene.model.memory import Memory, memorise
from pyscene.model.settings import Settings
from pyscene.networks import Encoder


class Beliefs(NamedTuple):
    """Class probabilities for each cell, and the remembered images that were consulted."""

    local: Tensor
    global_: Tensor
    joined: Tensor
    exemplars: Tensor


def describe(features: Tensor, levels: int) -> Tensor:
    """An image's descriptor: its unit features averaged over a spatial pyramid, at unit length."""
    return F.normalize(ops.pyramid_pool(F.normalize(features.float()), levels))


def remember(
    encoder: Encoder, settings: Settings, name: str, fingerprint: str, image: Tensor, mask: Tensor
) -> Memory:
    """The memory of one image at the working scale."""
    with torch.no_grad(), mixed_precision(image.device):  # the keys are rounded to int8 anyway
        features, embeddings = encoder(image[None])
    descriptor = describe(features, settings.levels)[0].cpu()
    return memorise(
        name, fingerprint, descriptor, embeddings[0].float().cpu(), mask, settings.cells
    )


class Labeller:
    """A model's parts, ready on one device. ``learned`` marks the classes that the network saw."""

    def __init__(self, encoder: Encoder, bank: Bank, learned: Tensor) -> None:
        self.encoder, self.bank = encoder, bank
        self.unseen = None if learned.all() else ~learned.to(bank.keys.device)[:, None, None]

    def __call__(self, images: Tensor) -> Beliefs:
        settings = self.bank.settings
        features, embeddings = self.encoder(images)
        local = self.classify(features)
        exemplars = self.bank.retrieve(describe(features, settings.levels))
        global_ = self.bank.vote(embeddings, exemplars)
        joined = self.join(local, global_) if len(self.bank.keys) else local
        return Beliefs(local, global_, joined, exemplars)

    def classify(self, features: Tensor) -> Tensor:
        scores = self.encoder.network.classifier(features)
        if self.unseen is not None:
            scores = F.pad(scores, (0, 0, 0, 0, 0, len(self.unseen) - scores.shape[1]))
            scores.masked_fill_(self.unseen, -torch.inf)
        return scores.softmax(dim=1)

    def join(self, local: Tensor, global_: Tensor) -> Tensor:
        """Equation 4. The network has no say on classes that it never saw: they keep their vote."""
        if self.unseen is not None:
            kept = global_ * self.unseen
            local = torch.addcmul(kept, local, 1 - kept.sum(dim=1, keepdim=True))
        return local.lerp(global_, self.bank.settings.vote_weight).clamp_(0, 1)
