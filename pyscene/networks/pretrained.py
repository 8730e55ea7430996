"""The two branches on a frozen backbone: a small head, and a linear metric."""

import copy
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene import ops
from pyscene.networks.backbone import Backbone
from pyscene.networks.encoder import Encoder, Encoding

DEPTHS = {1 / 4: 0.4, 2 / 3: 0.5, 5 / 6: 0.5, 1: 1.0}
"""The layers that we read, as shares of the depth, and the spread that each one's features get.

Early layers know colour and edges. With few images they overfit, so they count for less.
"""
SCENE_SIZE = 32
"""How many of the metric's dimensions, the first ones, go into an image's descriptor."""


class Head(nn.Module):
    """A linear classifier, which few images can train, beside a hidden layer for when there are
    many."""

    def __init__(self, features: int, hidden: int, num_classes: int) -> None:
        super().__init__()
        self.direct = nn.Linear(features, num_classes)
        self.hidden = nn.Linear(features, hidden)
        self.output = nn.Linear(hidden, num_classes, bias=False)
        nn.init.zeros_(self.direct.weight)
        nn.init.zeros_(self.output.weight)

    def forward(self, features: Tensor) -> Tensor:
        return self.direct(features) + self.output(F.gelu(self.hidden(features)))


class PretrainedEncoder(Encoder):
    max_aspect = 4  # attention costs the square of the cells
    resampling = "bicubic"
    mean: Tensor
    gain: Tensor

    def __init__(self, backbone: Backbone, num_classes: int, hidden: int, size: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.cell = self.multiple = backbone.cell
        self.layers = [math.ceil(share * backbone.depth) for share in DEPTHS]
        features = len(self.layers) * backbone.width
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("gain", torch.ones(features))
        self.head = Head(features, hidden, num_classes)
        self.metric = nn.Linear(features, size, bias=False)

    def features(self, images: Tensor) -> Tensor:
        """B×rows×columns×F, as the backbone gives them."""
        return self.backbone(images, self.layers).flatten(3)

    def standardise(self, features: Tensor) -> Tensor:
        return (features - self.mean).mul_(self.gain)

    def describe(self, pooled: Tensor) -> Tensor:
        """Descriptors, from the metric's output in each part of a pyramid, B×parts×D."""
        return F.normalize(pooled[..., :SCENE_SIZE].flatten(1).float())

    def encode(self, images: Tensor, levels: int) -> Encoding:
        return self.from_features(self.features(images), levels)

    def from_features(self, features: Tensor, levels: int) -> Encoding:
        features = self.standardise(features)
        scores, projected = (
            part(features).permute(0, 3, 1, 2) for part in (self.head, self.metric)
        )
        pooled = ops.pyramid_pool(projected, levels).unflatten(1, (-1, projected.shape[1]))
        return Encoding(scores, F.normalize(projected), self.describe(pooled))

    def ready(self, device: torch.device) -> "PretrainedEncoder":
        self.backbone.on(device)
        return copy.deepcopy(self).to(device, torch.float32).eval().requires_grad_(False)

    def summary(self) -> str:
        return f"a head and a metric on {self.backbone.name}"
