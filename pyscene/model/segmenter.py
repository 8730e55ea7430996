"""From images at the working scale to beliefs: section 4 of Shuai et al."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from pyscene.backbones import Encoding
from pyscene.model.bank import MemoryBank
from pyscene.model.fusion import Fusion
from pyscene.model.propagation import neighbour_graph
from pyscene.model.resize import resize_image
from pyscene.model.serialization import ModelState

BATCH_PIXELS = {"cpu": 2 * 256**2, "cuda": 128 * 256**2}


class Beliefs(NamedTuple):
    """Class probabilities for each cell, and the remembered images that were consulted."""

    local: Tensor
    global_: Tensor
    joined: Tensor
    exemplars: Tensor


class Segmenter:
    """A model's parts, ready on one device. It never changes, so threads and results share it."""

    def __init__(self, contents: ModelState, device: torch.device) -> None:
        self.contents, self.settings, self.device = contents, contents.settings, device
        self.num_classes = len(contents.classes)
        self.encoder = contents.encoder.ready(device)
        self.bank = MemoryBank(contents.memory, contents.shares > 0, self.settings, device)
        self.join = Fusion(self.settings, contents.shares, device)

    def __call__(self, images: Tensor) -> Beliefs:
        with float32_inference(self.device):
            return self.believe(self.encoder.encode(images, self.settings.levels))

    def believe(self, encoding: Encoding) -> Beliefs:
        affinity = encoding.affinity if self.settings.spread else None
        graph = None if affinity is None else neighbour_graph(affinity)
        local = self.join.local(self.join.smooth_logits(encoding.scores, graph))
        exemplars = self.bank.retrieve(encoding.descriptors)
        votes = self.bank.vote(encoding.embeddings, exemplars)
        if not len(self.bank.keys):
            return Beliefs(local, votes, local, exemplars)
        return Beliefs(local, *self.join(local, votes), exemplars)

    def guide(self, image: Tensor, grid: tuple[int, int]) -> Tensor | None:
        """The picture that the beliefs of a grid of cells are to follow, if any."""
        if not (side := self.settings.edges):
            return None
        return resize_image(image, (grid[0] * side, grid[1] * side)).to(self.device)

    def batch_size(self, height: int, width: int) -> int:
        return max(BATCH_PIXELS[self.device.type] // (height * width), 1)


@contextmanager
def float32_inference(device: torch.device) -> Iterator[None]:
    """Labels do not depend on the caller's autocast."""
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield
