"""What a model is made of and how it votes. Every field is stored in the model's file."""

import json
from dataclasses import dataclass
from typing import Any

from pyscene.backbones import PRETRAINED
from pyscene.checks import check_ranges
from pyscene.errors import InputError

VOTE_SETTINGS = (
    *("exemplars", "auxiliary", "rare", "neighbours", "alpha", "gamma"),
    *("vote_weight", "smoothing", "spread", "temperature", "balance", "vote_balance"),
    *("sharpness", "added_weight", "unseen_auxiliary", "unseen_weight", "edges"),
)
"""The settings that neither the weights nor the memory depend on."""


@dataclass(frozen=True)
class Settings:
    """The defaults are the system of Shuai et al."""

    network: str
    """A key of ``pyscene.backbones.NETWORKS``, or ``PRETRAINED``."""
    architecture: dict[str, Any]
    """That network's arguments."""
    short_side: int = 0
    """The short side of a whole scene, or the side of a tile. ``fit`` replaces 0."""
    scale: float = 0.0
    """A fixed-scale model enlarges every image by this, and works in tiles. 0 is whole scenes."""

    metric_size: int = 32
    """Dimensions of Wx. With 0 there is no metric, and the unit features vote."""
    metric_layers: int = 2
    """How many of the network's last layers the metric branch has its own copy of."""

    cells: int = 0
    """The most cells that are remembered of one image. ``fit`` replaces 0."""
    added_cells: int = 0
    """The same for an added image, if it is more."""
    levels: int = 2
    """Levels of the pyramid in an image's descriptor."""
    exemplars: int = 5
    """Remembered images that vote on a photo."""
    auxiliary: int = 10
    """Each rare class is topped up to this many candidates."""
    rare: float = 0.01
    """A class is rare if it has less than this share of the memory."""
    unseen_auxiliary: int = 0
    """If not 0, each class that the network never saw is topped up to this many instead."""
    neighbours: int = 100
    alpha: float = 5.0
    gamma: float = 5.0

    smoothing: float = 0.0
    """How far the network's scores move towards their mean over 3×3 cells."""
    spread: float = 0.0
    """How much of its local belief a cell takes from cells like it in the same image."""
    temperature: float = 1.0
    balance: float = 0.0
    """The local belief is divided by each class's frequency to this power."""
    vote_balance: float = 0.0
    """The same for the global belief."""
    vote_weight: float = 0.5
    """The global belief's share of the join: 0 is the network alone, and 1 the vote alone."""
    added_weight: float = 0.0
    """The share of an added image's votes that the network cannot overrule."""
    unseen_weight: float = 1.0
    """How many times a vote for a class that the network never saw counts."""
    sharpness: float = 1.0
    """The joined belief is raised to this power, which calibrates it."""
    edges: int = 0
    """Points along a cell's side at which beliefs follow the image's colours. 0 is bilinear."""

    def __post_init__(self) -> None:
        # As the file will hold it, and known to be writable before any training is spent.
        object.__setattr__(self, "architecture", json.loads(json.dumps(self.architecture)))
        check_ranges(
            self,
            short_side=(0, 4096),
            scale=(0, 8),
            metric_size=(0, 4096),
            levels=(1, 5),
            exemplars=(1, 100_000),
            auxiliary=(0, 100_000),
            unseen_auxiliary=(0, 100_000),
            neighbours=(1, 1024),
            rare=(0, 1),
            smoothing=(0, 1),
            spread=(0, 1),
            temperature=(0.01, 100),
            balance=(-2, 2),
            vote_balance=(-2, 2),
            vote_weight=(0, 1),
            added_weight=(0, 1),
            unseen_weight=(0.01, 100),
            sharpness=(0.1, 10),
            edges=(0, 16),
        )
        if self.spread and self.network != PRETRAINED:
            raise InputError("The setting spread needs a model on pretrained features.")
