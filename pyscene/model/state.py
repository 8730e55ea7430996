"""Everything that a model is, as one immutable value."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyscene.backbones import Backbone
from pyscene.data import Color
from pyscene.errors import InputError
from pyscene.model.config import Settings
from pyscene.model.decoder import Decoder
from pyscene.model.heads import Heads
from pyscene.model.memory import Memory
from pyscene.model.scaling import BandScaling


@dataclass(frozen=True, eq=False)
class ModelState:
    """Edits replace it, so a failed edit changes nothing and earlier results stay valid."""

    settings: Settings
    classes: tuple[str, ...]
    colors: tuple[Color, ...]
    scaling: BandScaling
    backbone: Backbone
    heads: Heads
    priors: Tensor
    """Each class's share of the training pixels. 0 is a class that the heads never saw."""
    memory: Memory
    training: dict[str, Any]
    """How it was fitted, for the record."""
    decoder: Decoder | None = None

    def __post_init__(self) -> None:
        if self.settings.decode and not self.decoder:
            raise InputError("The setting decode needs a model that was fitted with a decoder.")
