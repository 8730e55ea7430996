"""The one way from a batch of images to beliefs: section 4 of Shuai et al."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pyscene.backbones import Backbone
from pyscene.backbones.convnet import folded
from pyscene.model.bank import MemoryBank
from pyscene.model.fusion import Fusion
from pyscene.model.heads import Encoding, Heads
from pyscene.model.propagation import neighbour_graph
from pyscene.model.resize import resize_image, working_size
from pyscene.model.state import ModelState


class Beliefs(NamedTuple):
    """Class probabilities on the grid of cells, each B×classes×rows×columns."""

    local: Tensor
    global_: Tensor
    fused: Tensor
    exemplars: Tensor
    """B×E: the remembered images that voted, nearest first."""


class Segmenter(nn.Module):
    """A fitted model as a torch module. ``Model.segmenter`` makes one.

    Nothing in it is trained further, and it gives no gradients.
    """

    def __init__(
        self, state: ModelState, device: torch.device, previous: "Segmenter | None" = None
    ) -> None:
        """``previous`` is the same model before images were added. They share their parts."""
        super().__init__()
        self.state, self.settings = state, state.settings
        self.backbone: Backbone = previous.backbone if previous else state.backbone.on(device)
        self.heads: Heads = previous.heads if previous else folded(state.heads, device)
        bank = previous.bank if previous else None
        self.bank: MemoryBank = MemoryBank(
            state.memory, state.priors > 0, state.settings, device, bank
        )
        self.fusion = Fusion(state.settings, state.priors).to(device)
        self.eval()

    def forward(self, images: Tensor) -> Beliefs:
        """The beliefs of B×C×H×W images in their own units, such as 0 to 255 for photos."""
        with float32_inference(self.device):
            images = self.state.scaling(images)
            size = working_size(images.shape[2:], self.settings, self.backbone.multiple)
            images = resize_image(images, size, self.settings.resampling)
            return self.believe(self.encode(images))

    def encode(self, images: Tensor, features: Tensor | None = None) -> Encoding:
        """Of images at the working scale, whose backbone ``features`` may be known already."""
        features = self.backbone(images) if features is None else features
        return self.heads(features, images, self.settings.levels)

    def believe(self, encoding: Encoding) -> Beliefs:
        logits, embeddings, descriptors, affinity = encoding
        graph = neighbour_graph(affinity, self.settings) if self.settings.spread else None
        local = self.fusion.local_belief(self.fusion.smooth_logits(logits, graph))
        exemplars = self.bank.retrieve(descriptors)
        votes = self.bank.vote(embeddings, exemplars)
        global_, fused = self.fusion(local, votes) if len(self.bank.names) else (votes, local)
        return Beliefs(local, global_, fused, exemplars)

    @property
    def device(self) -> torch.device:
        return self.fusion.bias.device

    def train(self, mode: bool = True) -> "Segmenter":
        return super().train(False)  # it stays frozen inside a module that is trained


@contextmanager
def float32_inference(device: torch.device) -> Iterator[None]:
    """Labels do not depend on the caller's autocast."""
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield
