"""From an image to a grid of features."""

from collections.abc import Callable

from pyscene.networks.backbone import Backbone
from pyscene.networks.base import CELL, Network
from pyscene.networks.branches import Branches, Metric
from pyscene.networks.context import ContextNetwork
from pyscene.networks.encoder import Encoder, Encoding
from pyscene.networks.patch import PatchNetwork
from pyscene.networks.pretrained import PretrainedEncoder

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
