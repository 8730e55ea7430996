"""Backbones: from an image to a grid of features."""

from collections.abc import Callable

from pyscene.backbones.base import Backbone
from pyscene.backbones.context import ContextNetwork
from pyscene.backbones.convnet import CELL, ConvNet, Trunk
from pyscene.backbones.patch import PatchNetwork
from pyscene.backbones.pretrained import PretrainedBackbone

NETWORKS: dict[str, Callable[..., ConvNet]] = {"patch": PatchNetwork, "context": ContextNetwork}
"""Those that are trained from scratch."""
PRETRAINED = "pretrained"

__all__ = [
    "CELL",
    "NETWORKS",
    "PRETRAINED",
    "Backbone",
    "ContextNetwork",
    "ConvNet",
    "PatchNetwork",
    "PretrainedBackbone",
    "Trunk",
]
