"""One image's mask, and the history of edits that led to it.

The mask is what counts. An edit is first appended to the history, with the hash of the mask that it
gives, and is done once that mask has replaced the old one. So a last line without its mask was
never acknowledged, and any other mask that the history does not explain came from another program.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from pyscene.annotate import storage
from pyscene.annotate.steps import Step
from pyscene.annotate.storage import UNLABELLED
from pyscene.data import fingerprint

HISTORY = "history.jsonl"


@dataclass(frozen=True)
class History:
    steps: tuple[Step, ...] = ()
    undone: tuple[Step, ...] = ()
    mask: str = ""
    """The hash of the mask that the steps give, or "" if nothing is labelled."""
    size: int = 0
    """The bytes of the file that led here."""

    @classmethod
    def read(cls, folder: Path) -> tuple["History", "History"]:
        """As of the last sound line, and of the one before."""
        last = before = cls()
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            for line in (folder / HISTORY).read_bytes().split(b"\n")[:-1]:
                last, before = last.after(json.loads(line), len(line) + 1), last
        return last, before

    def after(self, record: dict[str, Any], size: int = 0) -> "History":
        steps, undone = self.steps, self.undone
        if record["kind"] == "undo":
            steps, undone = steps[:-1], (*undone, steps[-1])
        elif record["kind"] == "redo":
            steps, undone = (*steps, undone[-1]), undone[:-1]
        else:
            step = Step(**{f.name: record[f.name] for f in fields(Step) if f.name in record})
            steps, undone = (*(() if step.kind == "import" else steps), step), ()
        return History(steps, undone, record.get("mask", ""), self.size + size)

    @property
    def can_undo(self) -> bool:
        """A mask that came from elsewhere is never undone."""
        return bool(self.steps) and self.steps[-1].kind != "import"


@dataclass(frozen=True, eq=False)
class Annotation:
    """It never changes: an edit gives a new one, and one that fails leaves this as it was."""

    path: Path
    folder: Path
    """Holds the history, and the files of its steps."""
    mask: np.ndarray
    """H×W uint8."""
    history: History
    is_recorded: bool = True
    """False until an imported mask has been copied into the history."""

    @classmethod
    def of(cls, path: Path, folder: Path, mask: np.ndarray) -> "Annotation":
        histories, found = History.read(folder), _hash(mask)
        for history in histories:
            if history.mask == found:
                return cls(path, folder, mask, history)
        history = histories[0].after({"kind": "import", "mask": found})
        return cls(path, folder, mask, history, is_recorded=False)

    @property
    def revision(self) -> str:
        return f"{self.history.size}-{self.history.mask}"

    @property
    def status(self) -> str:
        """A mask from elsewhere counts as accepted if it covers most of its image."""
        kinds = {step.kind for step in self.history.steps}
        if not self.history.mask:
            return "untouched"
        if "accept" in kinds or ("import" in kinds and (self.mask != UNLABELLED).mean() > 0.5):
            return "accepted"
        return "painted"

    def pixels(self, step: Step) -> tuple[tuple[slice, slice], np.ndarray, np.ndarray]:
        """`Step.pixels`, also for a mask that is not yet recorded."""
        if self.is_recorded:
            return step.pixels(self.mask.shape, self.folder)
        return np.s_[0:, 0:], self.mask != UNLABELLED, self.mask

    def draw(self, step: Step, colors: Sequence[str]) -> "Annotation":
        mask = self.mask.copy()
        step.draw(mask, self.folder)
        record = {key: value for key, value in vars(step).items() if value or key == "label"}
        return self._recorded(colors)._commit(record, mask, colors)

    def lay(self, kind: str, labels: np.ndarray, colors: Sequence[str]) -> "Annotation":
        """Lay H×W labels over the mask."""
        recorded, mask = self._recorded(colors), np.where(labels == UNLABELLED, self.mask, labels)
        return recorded._commit(recorded._stored(kind, labels, colors), mask, colors)

    def undo(self, colors: Sequence[str]) -> "Annotation":
        if not self.history.can_undo:
            return self
        return self._commit({"kind": "undo"}, self._replay(self.history.steps[:-1]), colors)

    def redo(self, colors: Sequence[str]) -> "Annotation":
        if not self.history.undone:
            return self
        mask = self.mask.copy()
        self.history.undone[-1].draw(mask, self.folder)
        return self._commit({"kind": "redo"}, mask, colors)

    def _replay(self, steps: Sequence[Step]) -> np.ndarray:
        mask = np.full_like(self.mask, UNLABELLED)
        for step in steps:
            step.draw(mask, self.folder)
        return mask

    def _recorded(self, colors: Sequence[str]) -> "Annotation":
        if self.is_recorded:
            return self
        record = self._stored("import", self.mask, colors) | {"mask": self.history.mask}
        return replace(self, history=self._append(record), is_recorded=True)

    def _stored(self, kind: str, labels: np.ndarray, colors: Sequence[str]) -> dict[str, Any]:
        file = f"{fingerprint(labels)}.png"
        storage.write_ids(self.folder / file, labels, colors)
        return {"kind": kind, "file": file}

    def _commit(
        self, record: dict[str, Any], mask: np.ndarray, colors: Sequence[str]
    ) -> "Annotation":
        history = self._append(record | {"mask": _hash(mask)})
        if history.mask:
            storage.write_ids(self.path, mask, colors)
        else:
            self.path.unlink(missing_ok=True)
            storage.sync_folder(self.path.parent)
        return replace(self, mask=mask, history=history)

    def _append(self, record: dict[str, Any]) -> History:
        line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
        storage.make_folder(self.folder)
        storage.write_at(self.folder / HISTORY, self.history.size, line)
        if not self.history.size:
            storage.sync_folder(self.folder)
        return self.history.after(record, len(line))


def _hash(mask: np.ndarray) -> str:
    return "" if mask.min() == UNLABELLED else fingerprint(mask)
