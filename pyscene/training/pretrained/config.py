"""How the head and the metric are trained on a backbone's features."""

from dataclasses import dataclass

from pyscene.checks import check_ranges


@dataclass(frozen=True)
class PretrainedConfig:
    epochs: int = 15
    """An epoch has a tenth as many steps as the square root of the labelled cells."""
    batch_size: int = 512
    learning_rate: float = 0.003
    weight_decay: float = 4.0
    """In all: each step takes an equal part of it, so few images are held back the most."""
    mixup: float = 0.4
    """The most that a cell and its labels are blended with another."""
    discriminant: float = 0.6
    """How much of a closed-form classifier is added to the head of a small set."""

    views: int = 0
    """How often the backbone sees each image, plain or augmented. 0 depends on their number."""
    few_views: int = 90
    """With ``views=0``, a small set is augmented up to so many in all."""
    zoom: float = 1.35
    flip: bool = True
    feature_megabytes: int = 1000
    """The most that the cells to train on take in memory."""

    metric_steps: int = 120
    metric_learning_rate: float = 0.015
    metric_tau: float = 1.5

    decoder_steps: int = 2000
    """For 30 images of 512×512; more labelled pixels get more. 0 fits no decoder."""
    decoder_cell: int = 24
    """The most pixels to a cell's side that it reads, rounded up to a multiple of 8."""
    decoder_learning_rate: float = 0.006

    def __post_init__(self) -> None:
        check_ranges(
            self,
            epochs=(1, 1_000_000),
            batch_size=(2, 65_536),
            mixup=(0, 1),
            views=(0, 1000),
            decoder_cell=(1, 24),
            zoom=(1, 8),
            feature_megabytes=(1, 10**9),
        )
