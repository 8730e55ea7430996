"""From an image to a grid of features."""

from collections.abc import Callable

from pyscene.backbones.backbone import Backbone
from pyscene.backbones.base import CELL, Network
from pyscene.backbones.branches import Branches, Metric
from pyscene.backbones.context import ContextNetwork
from pyscene.backbones.encoder import Encoder, Encoding
from pyscene.backbones.patch import PatchNetwork
from pyscene.backbones.pretrained import PretrainedEncoder

NETWORKS: dict[str, Callable[..., Network]] = {"patch": PatchNetwork, "context": ContextNetwork}
"""Those that are trained from scratch."""
PRETRAINED = "pretrained"

__all__ = [
    "CELL",
    "NETWORKS",
    "PRETRAINED",
    "Backbone",
    "Branches",
    "ContextNetwork",
    "Encoder",
    "Encoding",
    "Metric",
    "Network",
    "PatchNetwork",
    "PretrainedEncoder",
]
