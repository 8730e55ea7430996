"""The two branches of Shuai et al.: the classifier, and the metric that is grown from it."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene import ops
from pyscene.backbones.base import CELL, Layer, Network
from pyscene.backbones.encoder import Encoder, Encoding
from pyscene.devices import move


class Metric(nn.Module):
    """Copies of a network's last layers, with W in the place of the softmax (section 4.3).

    x has unit length. Wx is left free, since at most five unit vectors can keep the margin.
    """

    def __init__(self, network: Network, layers: int, size: int) -> None:
        super().__init__()
        tuned = list(network.layers)[len(network.layers) - min(layers, network.tunable) :]
        self.layers = nn.Sequential(*copy.deepcopy(tuned))
        features = network.classifier.in_channels
        self.projection = nn.Conv2d(features, min(size, features), 1, bias=False)

    def forward(self, shared: Tensor) -> Tensor:
        return self.projection(F.normalize(self.layers(shared)))


class Branches(Encoder):
    """A network and its metric, which share the layers that the metric has no copy of."""

    cell = CELL
    max_aspect = 32  # or a 1×10,000 image would take gigabytes
    resampling = "bilinear"

    def __init__(self, network: Network, metric: Metric | None = None) -> None:
        super().__init__()
        self.network, self.metric, self.multiple = network, metric, network.multiple

    @property
    def split(self) -> int:
        """How many layers are shared."""
        return len(self.network.layers) - (len(self.metric.layers) if self.metric else 0)

    def shared(self, inputs: Tensor) -> Tensor:
        return self.network.layers[: self.split](inputs)

    def features(self, shared: Tensor) -> Tensor:
        return self.network.layers[self.split :](shared)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The classifier's features, and the embeddings that vote, each B×D×rows×columns."""
        shared = self.shared(self.network.inputs(images))
        features = self.features(shared)
        return features, self.metric(shared) if self.metric else F.normalize(features)

    def encode(self, images: Tensor, levels: int) -> Encoding:
        features, embeddings = self(images)
        return Encoding(self.network.classifier(features), embeddings, describe(features, levels))

    def ready(self, device: torch.device) -> "Branches":
        encoder = copy.deepcopy(self).eval().requires_grad_(False)
        for module in list(encoder.modules()):
            if isinstance(module, Layer):
                module.fold()
        move(encoder, device)
        return encoder

    def summary(self) -> str:
        return f"a {type(self.network).__name__.removesuffix('Network').lower()} network"


def describe(features: Tensor, levels: int) -> Tensor:
    """An image's descriptor: its unit features averaged over a spatial pyramid, at unit length."""
    return F.normalize(ops.pyramid_pool(F.normalize(features.float()), levels))
