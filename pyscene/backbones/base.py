"""What the model asks of any backbone."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn


class Backbone(nn.Module, ABC):
    """A frozen network from B×C×H×W bytes to B×F×rows×columns features.

    Attributes:
        channels: The width of each layer that it reads. Their features are concatenated.
        strides: Each layer's stride, in pixels. An image's sides are multiples of the largest.
        cell: The stride of the model's grid: the side of the square that gets one belief.
        mean, std: The normalisation of its input, on the scale of 0 to 1.
    """

    channels: Sequence[int]
    strides: Sequence[int]
    cell: int
    mean: Sequence[float]
    std: Sequence[float]

    @property
    def multiple(self) -> int:
        return max(*self.strides, self.cell)

    @property
    @abstractmethod
    def identity(self) -> str:
        """A string that two backbones share only if they give the same features."""

    @abstractmethod
    def on(self, device: torch.device) -> "Backbone":
        """A copy for inference on ``device``, in the form that is fastest there."""

    def train(self, mode: bool = True) -> "Backbone":
        return super().train(False)  # it stays frozen inside a module that is trained


def fingerprint_weights(network: nn.Module) -> str:
    """A sum over the weights' bits, since releases of transformers rename and split tensors."""
    total = 0
    for weights in network.parameters():
        bits = weights.flatten().view(torch.int32).cpu().numpy()
        total += int(np.einsum("i,i", bits, bits, dtype=np.int64))  # wraps alike in any order
    return f"{total % 2**64:016x}"
