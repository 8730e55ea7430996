"""What a model is made of and how it votes. Every field is stored in the model's file."""

import json
from dataclasses import dataclass
from typing import Any

from pyscene.checks import check_ranges

VOTE_SETTINGS = ("exemplars", "auxiliary", "rare", "neighbours", "alpha", "gamma", "vote_weight")
"""The settings that neither the weights nor the memory depend on."""


@dataclass(frozen=True)
class Settings:
    network: str
    """A key of ``pyscene.networks.NETWORKS``."""
    architecture: dict[str, Any]
    """That network's arguments."""
    short_side: int = 0
    """Photos are resized until their short side has this many pixels. ``fit`` replaces 0."""

    metric_size: int = 32
    """Dimensions of Wx. With 0 there is no metric, and the unit features vote."""
    metric_layers: int = 2
    """How many of the network's last layers the metric branch has its own copy of."""

    cells: int = 0
    """The most cells that are remembered of one image. ``fit`` replaces 0."""
    levels: int = 2
    """Levels of the pyramid in an image's descriptor."""
    exemplars: int = 5
    """Remembered images that vote on a photo."""
    auxiliary: int = 10
    """Each rare class is topped up to this many candidates."""
    rare: float = 0.01
    """A class is rare if it has less than this share of the memory."""
    neighbours: int = 100
    alpha: float = 5.0
    gamma: float = 5.0
    vote_weight: float = 0.5
    """The global belief's share of the join: 0 is the network alone, and 1 the vote alone."""

    def __post_init__(self) -> None:
        # As the file will hold it, and known to be writable before any training is spent.
        object.__setattr__(self, "architecture", json.loads(json.dumps(self.architecture)))
        check_ranges(
            self,
            short_side=(0, 4096),
            metric_size=(0, 4096),
            levels=(1, 5),
            exemplars=(1, 100_000),
            auxiliary=(0, 100_000),
            neighbours=(1, 1024),
            rare=(0, 1),
            vote_weight=(0, 1),
        )
