"""The two branches on a frozen backbone: a small head, and a linear metric."""

import copy
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene import ops
from pyscene.backbones.backbone import Backbone
from pyscene.backbones.encoder import Encoder, Encoding

DEPTHS = {1 / 4: 0.4, 2 / 3: 0.5, 5 / 6: 0.5, 1: 1.0}
"""The layers that we read, as shares of the depth, and the spread that each one's features get.

Early layers know colour and edges. With few images they overfit, so they count for less.
"""
SCENE_SIZE = 32
"""How many of the metric's dimensions, the first ones, go into an image's descriptor."""
TEXTURE, MEANING = 2.3, 1.7
"""The lengths of the first and the last layer's features among a cell's affinity."""
TINT, REACH = 60.0, 6.0
"""The differences in colour, of 255, and in place, in cells, that count as 1 among them."""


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
        return self.from_features(self.features(images), images, levels)

    def from_features(self, features: Tensor, images: Tensor, levels: int) -> Encoding:
        """``images`` may be smaller than those that gave the features."""
        features = self.standardise(features)
        scores, projected = (
            part(features).permute(0, 3, 1, 2) for part in (self.head, self.metric)
        )
        pooled = ops.pyramid_pool(projected, levels).unflatten(1, (-1, projected.shape[1]))
        affinity = _traits(features, images)
        return Encoding(scores, F.normalize(projected), self.describe(pooled), affinity)

    def ready(self, device: torch.device) -> "PretrainedEncoder":
        self.backbone.on(device)
        return copy.deepcopy(self).to(device, torch.float32).eval().requires_grad_(False)

    def summary(self) -> str:
        return f"a head and a metric on {self.backbone.name}"


def _traits(features: Tensor, images: Tensor) -> Tensor:
    """The early layer counts most, since its errors are not the head's."""
    batch, rows, columns, _ = features.shape
    first, *_, last = features.flatten(1, 2).chunk(len(DEPTHS), dim=2)
    colours = F.adaptive_avg_pool2d(images.float(), (rows, columns)).flatten(2).mT
    places = torch.cartesian_prod(*(torch.arange(n, device=images.device) for n in (rows, columns)))
    parts = [
        F.normalize(first, dim=2).mul_(TEXTURE),
        F.normalize(last, dim=2).mul_(MEANING),
        colours / TINT,
        (places / REACH).expand(batch, -1, -1),
    ]
    return torch.cat(parts, dim=2)
