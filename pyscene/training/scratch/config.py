"""How a model is trained. A model's file records these, but labelling never reads them."""

from dataclasses import dataclass

from pyscene.checks import check_choices, check_ranges
from pyscene.training.optimizer import OPTIMIZERS, SCHEDULES


@dataclass(frozen=True)
class TrainConfig:
    epochs: int = 35
    epoch_patches: int = 0
    """Cells in an epoch; 0 is as many as the training images have."""
    crop: int = 80
    """The side of a training crop, in pixels. 8 is one cell, which trains patch by patch."""
    batch_size: int = 24
    eta: float = 0.01
    """The share of the loss that each class has at least."""
    zoom: float = 1.35
    flip: bool = True
    jitter: float = 0.1
    """The spread of random changes to brightness, contrast and colour."""
    optimizer: str = "muon"
    schedule: str = "linear"
    learning_rate: float = 0.005
    weight_decay: float = 0.1
    true_context: float = 0.1
    """In a context network's second stage, the share of crops that get the true context."""

    metric_epochs: int = 1
    """An epoch is one batch for each training image."""
    metric_exemplars: int = 20
    metric_patches: int = 200
    metric_optimizer: str = "adamw"
    metric_schedule: str = "linear"
    metric_learning_rate: float = 1e-4
    metric_lambda: float = 0.2
    metric_tau: float = 3.0

    def __post_init__(self) -> None:
        check_choices(
            self,
            optimizer=OPTIMIZERS,
            schedule=SCHEDULES,
            metric_optimizer=OPTIMIZERS,
            metric_schedule=SCHEDULES,
        )
        check_ranges(
            self,
            epochs=(1, 1_000_000),
            crop=(8, 4096),
            batch_size=(2, 65_536),
            eta=(0, 1),
            zoom=(1, 8),
            true_context=(0, 1),
            metric_exemplars=(1, 1000),
            metric_patches=(2, 65_536),
        )
