"""The two branches of Shuai et al. on a backbone's features: the classifier and the metric."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene import ops
from pyscene.backbones import ConvNet, Trunk


class Encoding(NamedTuple):
    logits: Tensor
    """B×classes×rows×columns."""
    embeddings: Tensor
    """B×D×rows×columns: the queries of the vote."""
    descriptors: Tensor
    """B×E at unit length, by which similar images are retrieved."""
    affinity: Tensor | None = None
    """B×cells×T. Two cells of one image that are about 1 apart here tend to share a class."""
    cells: Tensor | None = None
    """B×rows×columns×F: the standardised features, for a decoder."""


class Heads(nn.Module, ABC):
    @abstractmethod
    def forward(self, features: Tensor, images: Tensor, levels: int) -> Encoding:
        """``images`` are those that gave the features, at any size."""

    @abstractmethod
    def bank_features(self, features: Tensor, levels: int) -> tuple[Tensor, Tensor]:
        """What ``embed`` takes: B×F×rows×columns, and B×parts×F pooled over a pyramid."""

    @abstractmethod
    def embed(self, cells: Tensor, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """The keys of N×F cells, and the descriptor of one image's parts×F."""


class Metric(nn.Module):
    """Copies of a network's last layers, with W in the place of the softmax (section 4.3).

    x has unit length. Wx is left free, since at most five unit vectors can keep the margin.
    """

    def __init__(self, network: ConvNet, layers: int, size: int) -> None:
        super().__init__()
        tuned = list(network.layers)[len(network.layers) - min(layers, network.tunable) :]
        self.layers = nn.Sequential(*copy.deepcopy(tuned))
        features = network.classifier.in_channels
        self.projection = nn.Conv2d(features, min(size, features), 1, bias=False)

    def forward(self, shared: Tensor) -> Tensor:
        return self.projection(F.normalize(self.layers(shared)))


class ConvNetHeads(Heads):
    """A ConvNet's last layers and its metric. The layers before those are the ``trunk``."""

    def __init__(self, network: ConvNet, metric: Metric | None = None) -> None:
        super().__init__()
        self.network, self.metric = network, metric
        self.depth = len(network.layers) - (len(metric.layers) if metric else 0)

    def trunk(self) -> Trunk:
        return Trunk(self.network, self.depth)

    def forward(self, features: Tensor, images: Tensor, levels: int) -> Encoding:
        hidden, embeddings, pooled = self._branches(features, levels)
        return Encoding(self.network.classifier(hidden), embeddings, F.normalize(pooled.flatten(1)))

    def bank_features(self, features: Tensor, levels: int) -> tuple[Tensor, Tensor]:
        return self._branches(features, levels)[1:]

    def embed(self, cells: Tensor, pooled: Tensor) -> tuple[Tensor, Tensor]:
        return cells.float(), F.normalize(pooled.flatten(), dim=0)

    def _branches(self, features: Tensor, levels: int) -> tuple[Tensor, Tensor, Tensor]:
        hidden = self.network.layers[self.depth :](features)
        units = F.normalize(hidden.float())
        return hidden, self.metric(features) if self.metric else units, pool(units, levels)


class Classifier(nn.Module):
    """A linear layer, which few images can train, beside a hidden one for when there are many."""

    def __init__(self, features: int, hidden: int, num_classes: int) -> None:
        super().__init__()
        self.direct = nn.Linear(features, num_classes)
        self.hidden = nn.Linear(features, hidden)
        self.output = nn.Linear(hidden, num_classes, bias=False)
        nn.init.zeros_(self.direct.weight)
        nn.init.zeros_(self.output.weight)

    def forward(self, features: Tensor) -> Tensor:
        return self.direct(features) + self.output(F.gelu(self.hidden(features)))


class PretrainedHeads(Heads):
    """A small classifier and a linear metric, on the standardised layers of a frozen backbone."""

    mean: Tensor
    gain: Tensor

    def __init__(
        self, channels: Sequence[int], num_classes: int, size: int, architecture: dict[str, Any]
    ) -> None:
        """``channels`` has the width of each layer, and then the count of any further bands."""
        super().__init__()
        self.channels, self.architecture = list(channels), architecture
        self.register_buffer("mean", torch.zeros(sum(channels)))
        self.register_buffer("gain", torch.ones(sum(channels)))
        self.head = Classifier(sum(channels), architecture["hidden"], num_classes)
        self.metric = nn.Linear(sum(channels), size, bias=False)

    def standardise(self, features: Tensor) -> Tensor:
        return (features - self.mean).mul_(self.gain)

    def forward(self, features: Tensor, images: Tensor, levels: int) -> Encoding:
        cells = self.standardise(features.permute(0, 2, 3, 1))
        logits, projected = (part(cells).permute(0, 3, 1, 2) for part in (self.head, self.metric))
        descriptors = self._describe(pool(projected, levels))
        return Encoding(
            logits, F.normalize(projected), descriptors, self._affinity(cells, images), cells
        )

    def bank_features(self, features: Tensor, levels: int) -> tuple[Tensor, Tensor]:
        return features, pool(features, levels)

    def embed(self, cells: Tensor, pooled: Tensor) -> tuple[Tensor, Tensor]:
        keys, parts = (self.metric(self.standardise(rows)) for rows in (cells, pooled))
        return F.normalize(keys), self._describe(parts[None])[0]

    def _describe(self, pooled: Tensor) -> Tensor:
        return F.normalize(pooled[..., : self.architecture["descriptor_size"]].flatten(1))

    def _affinity(self, cells: Tensor, images: Tensor) -> Tensor:
        """The earliest layer counts most, since its errors are not the classifier's."""
        batch, rows, columns, _ = cells.shape
        early, late, colour, place = self.architecture["affinity"]
        layers = cells.flatten(1, 2).split(self.channels, dim=2)
        down, across = (torch.arange(count, device=cells.device) for count in (rows, columns))
        parts = [
            F.normalize(layers[0], dim=2).mul_(early),
            F.normalize(layers[len(self.architecture["depths"]) - 1], dim=2).mul_(late),
            F.adaptive_avg_pool2d(images.float(), (rows, columns)).flatten(2).mT / colour,
            (torch.cartesian_prod(down, across) / place).expand(batch, -1, -1),
        ]
        return torch.cat(parts, dim=2)


def pool(features: Tensor, levels: int) -> Tensor:
    """B×F×rows×columns to B×parts×F: the mean of each part of a spatial pyramid."""
    return ops.pyramid_pool(features, levels).float().unflatten(1, (-1, features.shape[1]))
