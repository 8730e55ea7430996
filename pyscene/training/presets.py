"""Presets: a network, how it votes, and how it is trained."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from pyscene.backbones import PRETRAINED
from pyscene.catalog import DEFAULT_BACKBONE, LARGER_BACKBONE
from pyscene.errors import InputError
from pyscene.model import Settings
from pyscene.training.base import Training
from pyscene.training.pretrained.config import PretrainedConfig
from pyscene.training.pretrained.training import PretrainedTraining
from pyscene.training.scratch.config import TrainConfig
from pyscene.training.scratch.training import ScratchTraining


class Preset(NamedTuple):
    settings: Settings
    config: TrainConfig | PretrainedConfig
    training: Callable[..., Training] = ScratchTraining

    def changed(self, **changes: Any) -> "Preset":
        """Change fields of the settings, of their architecture and of the config, by name."""
        settings = {k: v for k, v in vars(self.settings).items() if k not in STRUCTURE}
        groups = [settings, dict(self.settings.architecture), dict(vars(self.config))]
        for name, value in changes.items():
            group = next((group for group in groups if name in group), None)
            if group is None:
                known = ", ".join(sorted(name for group in groups for name in group))
                raise InputError(f"This preset has no setting {name!r}. It has: {known}.")
            group[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
        config = type(self.config)(**groups[2])
        return Preset(Settings(self.settings.network, groups[1], **settings), config, self.training)


STRUCTURE = ("network", "architecture")

# 65×65 pixels to 64 features through three subsamplings, as in the paper, but with small filters.
LAYERS = [
    (5, 32, "stride"),
    (3, 64, "stride"),
    (3, 96, "stride"),
    (3, 128, "none"),
    (3, 128, "none"),
    (3, 128, "none"),
    (1, 64, "none"),
]
CONTRAST = (128, 64, 1)  # dividing by under one grey level would make texture of rounding
PAPER = Preset(Settings("patch", {"layers": LAYERS, "contrast": CONTRAST}), TrainConfig())

# Every figure that the paper gives. Its layers were in a picture; these fit what the text says.
PUBLISHED = PAPER.changed(
    layers=[(8, 32, "pool"), (6, 64, "pool"), (5, 128, "pool"), (4, 128, "none"), (1, 64, "none")],
    epoch_patches=200_000,
    crop=8,
    batch_size=100,
    zoom=1,
    flip=False,
    jitter=0,
    optimizer="sgd",
    schedule="step",
    learning_rate=0.001,
    weight_decay=0,
    metric_size=64,
    metric_layers=5,
    metric_epochs=25,
    metric_optimizer="sgd",
    metric_schedule="constant",
    metric_learning_rate=1e-5,
    metric_tau=1.5,
    cells=1_000_000,
    neighbours=200,
    auxiliary=100,
)

CONTEXT = Preset(
    Settings(
        "context",
        {
            "context": True,
            "shared_stage": True,
            "batch_norm": True,
            "scales": 1,
            "widths": (16, 64, 256),
            "features": 64,
            "contrast": CONTRAST,
        },
        metric_size=0,
    ),
    TrainConfig(crop=96, batch_size=16),
)

# The vote and the fusion start from these values, and fit moves them where held-out images agree.
DINOV2 = Preset(
    Settings(
        PRETRAINED,
        {
            "backbone": DEFAULT_BACKBONE,
            "hidden": 256,
            "descriptor_size": 32,
            "affinity": (2.3, 1.7, 60, 6),
        },
        max_aspect=4,  # attention costs the square of the cells
        resampling="bicubic",
        metric_size=96,
        metric_layers=0,
        added_cells=512,
        auxiliary=32,
        unseen_auxiliary=1024,
        neighbours=30,
        alpha=10,
        gamma=0,
        spread=0.9,
        balance=0.1,
        vote_balance=0.2,
        vote_weight=0.15,
        added_weight=1,
        unseen_weight=3,
        edges=4,
    ),
    PretrainedConfig(),
    PretrainedTraining,
)

PRESETS = {
    "dinov2": DINOV2,
    "dinov2-fast": DINOV2.changed(short_side=280, decoder_cell=16),
    "dinov2-best": DINOV2.changed(
        backbone=LARGER_BACKBONE, few_views=180, decoder_steps=8000, feature_megabytes=3000
    ),
    "paper": PAPER,
    "paper-2015": PUBLISHED,
    "context": CONTEXT,
    "context-multiscale": CONTEXT.changed(scales=3),
}
