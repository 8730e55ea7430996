"""The step of a fit that differs between presets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from pyscene.backbones import Backbone
from pyscene.inference.inputs import FeatureMaps
from pyscene.inference.strategies import View
from pyscene.model import ModelState, Settings
from pyscene.model.heads import Heads
from pyscene.model.memory import BankFeatures
from pyscene.training.cross_validation import Folds
from pyscene.training.trainer import Trainer
from pyscene.training.tuning import FoldPrediction, FusionTuner

Predictions = dict[tuple[int, int], list[FoldPrediction]]
"""By the number of a view and its image: what each fold that holds some of it makes of it."""


class Training(ABC):
    """Its constructor completes the settings from the data.

    Attributes:
        tiles: The most views of one image to learn from.
        folds: Those to cross-validate on. They may be none.
        key: All that a record depends on, besides the data and the working scale.
    """

    settings: Settings
    backbone: Backbone
    tiles: int
    folds: Folds
    key: object

    @abstractmethod
    def record(
        self,
        index: int,
        views: Callable[..., list[View]],
        kept: FeatureMaps | None,
        rng: np.random.Generator,
    ) -> dict[str, Tensor]:
        """What to cache of one image. ``views`` may be given the pixels to a cell's side."""

    @abstractmethod
    def prepare(self, trainer: Trainer, images: Sequence[int]) -> None:
        """Read what training needs from the records of these images."""

    @abstractmethod
    def train(self, trainer: Trainer, fold: int | None) -> tuple[Heads, Tensor] | None:
        """The heads and the class priors, without a fold. None if that leaves nothing to learn."""

    @abstractmethod
    def bank_features(self, image: int) -> BankFeatures:
        """For the heads that were trained last."""

    def add_decoder(
        self, trainer: Trainer, state: ModelState, tuner: FusionTuner, predictions: Predictions
    ) -> tuple[ModelState, Tensor | None]:
        """The model with a decoder, and each class's held-out IoU with it. By default, neither."""
        return state, None
