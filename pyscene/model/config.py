"""Every number that shapes a model's results. All are stored in its file."""

import json
from dataclasses import dataclass
from typing import Any

from pyscene.backbones import PRETRAINED
from pyscene.checks import check_choices, check_ranges
from pyscene.errors import InputError

VOTE_SETTINGS = (
    *("exemplars", "auxiliary", "rare", "neighbours", "alpha", "gamma"),
    *("vote_weight", "smoothing", "spread", "temperature", "balance", "vote_balance"),
    *("sharpness", "added_weight", "unseen_auxiliary", "unseen_weight", "edges", "decode"),
)
"""The settings that neither the weights nor the memory depend on."""
ALL_EXEMPLARS = 100_000


@dataclass(frozen=True)
class Settings:
    """docs/settings.md describes each field. The defaults are the system of Shuai et al."""

    network: str
    architecture: dict[str, Any]

    # The working scale
    short_side: int = 0
    scale: float = 0.0
    max_aspect: int = 32
    resampling: str = "bilinear"
    overlap: float = 0.2

    # The memory
    metric_size: int = 32
    metric_layers: int = 2
    cells: int = 0
    added_cells: int = 0
    added_tiles: int = 16
    thinning: float = 0.7
    levels: int = 2

    # Retrieval and the vote
    exemplars: int = 5
    auxiliary: int = 10
    rare: float = 0.01
    unseen_auxiliary: int = 0
    neighbours: int = 100
    alpha: float = 5.0
    gamma: float = 5.0

    # The local belief
    smoothing: float = 0.0
    spread: float = 0.0
    spread_cells: int = 25
    spread_steps: int = 4
    spread_self: float = 2.0
    temperature: float = 1.0
    balance: float = 0.0

    # Fusion
    vote_balance: float = 0.0
    vote_weight: float = 0.5
    added_weight: float = 0.0
    unseen_weight: float = 1.0
    sharpness: float = 1.0

    # The decoder, and what added images change in its result
    decode: bool = False
    decoder_weight: float = 1.0
    decoder_temperature: float = 1.0
    correction_cells: int = 4096
    correction_ridge: float = 0.05
    correction_rate: float = 2.0
    correction_gain: float = 2.0
    correction_power: float = 3.0

    # Joint bilateral upsampling
    edges: int = 0
    edge_reach: float = 0.7
    edge_contrast: float = 13.0

    def __post_init__(self) -> None:
        # As the file will hold it, and known to be writable before any training is spent.
        object.__setattr__(self, "architecture", json.loads(json.dumps(self.architecture)))
        check_choices(self, resampling=("bilinear", "bicubic"))
        check_ranges(self, **_RANGES)
        if self.spread and self.network != PRETRAINED:
            raise InputError("The setting spread needs a model on pretrained features.")


_RANGES: dict[str, tuple[float, float]] = {
    name: limits
    for names, limits in {
        "rare smoothing spread vote_weight added_weight decoder_weight thinning": (0, 1),
        "short_side metric_size": (0, 4096),
        "auxiliary unseen_auxiliary": (0, 100_000),
        "exemplars": (1, ALL_EXEMPLARS),
        "neighbours spread_cells added_tiles": (1, 1024),
        "temperature decoder_temperature unseen_weight edge_contrast correction_ridge": (0.01, 100),
        "balance vote_balance": (-2, 2),
        "sharpness edge_reach correction_rate": (0.1, 10),
        "scale correction_gain correction_power": (0, 8),
        "correction_cells": (1, 8192),
        "overlap": (0, 0.5),
        "max_aspect": (1, 64),
        "levels": (1, 5),
        "edges spread_steps": (0, 16),
    }.items()
    for name in names.split()
}
