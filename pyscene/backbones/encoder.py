"""What the segmenter asks of any network, trained from scratch or pretrained."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Encoding(NamedTuple):
    scores: Tensor
    """B×classes×rows×columns, before the softmax."""
    embeddings: Tensor
    """B×D×rows×columns: the queries and keys of the vote."""
    descriptors: Tensor
    """B×E at unit length, by which similar images are found."""
    affinity: Tensor | None = None
    """B×cells×T. Two cells of one image that are about 1 apart here tend to share a class."""


class Encoder(nn.Module, ABC):
    cell: int
    """The side, in pixels, of the square that one feature describes."""
    multiple: int
    """The sides of an image are multiples of this."""
    max_aspect: int
    """A thinner strip is shrunk until its long side is this many times the usual short side."""
    resampling: str

    @abstractmethod
    def encode(self, images: Tensor, levels: int) -> Encoding:
        """Of B×3×H×W bytes. A descriptor pools a pyramid of ``levels``."""

    @abstractmethod
    def ready(self, device: torch.device) -> "Encoder":
        """A copy that labels as fast as it can on ``device``."""

    @abstractmethod
    def summary(self) -> str:
        """A few words on what this is."""
