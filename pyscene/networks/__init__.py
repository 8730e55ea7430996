"""From an image to a grid of features."""

from collections.abc import Callable

from pyscene.networks.base import CELL, Network
from pyscene.networks.context import ContextNetwork
from pyscene.networks.encoder import Encoder, Metric
from pyscene.networks.patch import PatchNetwork

NETWORKS: dict[str, Callable[..., Network]] = {"patch": PatchNetwork, "context": ContextNetwork}

__all__ = ["CELL", "NETWORKS", "ContextNetwork", "Encoder", "Metric", "Network", "PatchNetwork"]
