"""The state of each stage of a fit, in one safetensors file."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from torch import Tensor

from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.tensorfile import read_tensors, select, write_tensors

KIND = "pyscene checkpoint"
VERSION = 1


@dataclass
class StageState:
    """How far a stage has come."""

    key: str
    """A digest of the data and the settings that bear on the stage."""
    step: int = 0
    cpu_seconds: float = 0.0


def other_fit(path: StrPath | None) -> InputError:
    return InputError(
        f"{path} is the checkpoint of a fit with other data or settings. "
        "Go back to those, or delete it to start again."
    )


class Checkpoint:
    """With no path it keeps nothing."""

    def __init__(self, path: StrPath | None) -> None:
        self.path = None if path is None else Path(path)
        self.marks: dict[str, StageState] = {}
        self._begun: list[str] = []
        self._tensors: dict[str, Tensor] = {}
        if self.path and self.path.exists():
            self._tensors, header = read_tensors(self.path, KIND, VERSION)
            self.marks = {stage: StageState(**mark) for stage, mark in json.loads(header).items()}

    def mark(self, stage: str, key: str) -> StageState:
        """The mark of the fit's next stage. Every fit goes through its stages in one order."""
        self._begun.append(stage)
        mark = self.marks.setdefault(stage, StageState(key))
        if mark.key != key or list(self.marks)[: len(self._begun)] != self._begun:
            raise other_fit(self.path)
        return mark

    def state(self, stage: str, part: str) -> dict[str, Tensor]:
        return select(self._tensors, f"{stage}/{part}/")

    def save(self, stage: str, **parts: dict[str, Tensor]) -> None:
        if self.path is None:
            return
        kept = {k: v for k, v in self._tensors.items() if not k.startswith(f"{stage}/")}
        self._tensors = kept | {
            f"{stage}/{part}/{name}": tensor.to("cpu", copy=True)
            for part, state in parts.items()
            for name, tensor in state.items()
        }
        header = json.dumps({name: asdict(mark) for name, mark in self.marks.items()})
        write_tensors(self.path, KIND, VERSION, self._tensors, header)
