"""All that the page can do, as plain calls that any number of threads may make."""

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
from skimage.segmentation import flood

from pyscene.annotate import storage
from pyscene.annotate.annotation import Annotation
from pyscene.annotate.cache import Cache
from pyscene.annotate.fitting import class_ids
from pyscene.annotate.live import Live
from pyscene.annotate.picture import Crop
from pyscene.annotate.project import Project
from pyscene.annotate.scheduling import Scheduler
from pyscene.annotate.steps import Step
from pyscene.annotate.storage import UNLABELLED, Conflict
from pyscene.backbones import PretrainedBackbone
from pyscene.catalog import DEFAULT_BACKBONE
from pyscene.data.log import log
from pyscene.devices import Device, choose_device
from pyscene.errors import InputError
from pyscene.files import StrPath, check_writable
from pyscene.inference import load

PAINTED, DOUBT_LEVELS = 255, 15
QUIET_SECONDS = 0.3
MAX_VOTERS = 5


class Overlay(NamedTuple):
    labels: np.ndarray
    """H×W uint8: the mask where it has a label, elsewhere the prediction, and 255 for neither."""
    doubt: np.ndarray
    """H×W uint8: from 0 (sure) to 15 (a tie) where it is predicted, and 255 where painted."""
    serial: int
    """Names this prediction, for `fill` and `accept`."""


class Session:
    """Paint masks for a folder of images, with a prediction that follows each stroke.

    Images and classes go by their indices. An edit names the `revision` of the mask that it was
    made on, and raises `Conflict` if there is a later one. When it returns it is on the disk, and
    when it raises nothing has changed. It returns what `describe` does.

    Args:
        folder: The images, which are never changed.
        output: The folder of the masks. Those that it holds already are taken up.
        model: A model's path or bundled name, to start from.
        device: Where the backbone and the models compute.
        background: Whether a thread prepares images and starts fits. If not, call `work`.
        **settings: For `pyscene.fit`. The live predictor uses `backbone` too.
    """

    def __init__(
        self,
        folder: StrPath,
        output: StrPath,
        model: StrPath | None = None,
        *,
        device: Device = None,
        background: bool = True,
        **settings: Any,
    ) -> None:
        self._device = choose_device(device)
        base = load(model, self._device) if model else None
        self.project = project = Project(Path(folder), Path(output), base)
        check_writable(project.private / "lock")
        backbone = base.state.backbone if base else None
        if "backbone" in settings or not isinstance(backbone, PretrainedBackbone):
            backbone = PretrainedBackbone.named(str(settings.get("backbone", DEFAULT_BACKBONE)))
        self._live = Live(project, self._annotation, backbone, self._device, base)
        self._annotations: Cache[tuple[object, Annotation]] = Cache(self._load, 4)
        self._editing = threading.RLock()
        self._statuses = {index: self._first_status(index) for index in project.labelled()}
        self._recoloured: set[int] = set()
        self._classes_revision, self._current = 0, 0
        self._asked_at = self._edited_at = time.monotonic()
        order = {"model": model, "device": str(self._device), "settings": settings}
        identity = backbone.identity, base and base.digest, project.model_ids
        self._scheduler = Scheduler(project, order, identity)

        storage.make_folder(project.private)
        self._exclusive = filelock.FileLock(project.private / "lock", thread_local=False)
        try:
            self._exclusive.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"{output}: is open in another `pyscene annotate`") from None
        self._closing = threading.Event()
        self._worker = threading.Thread(target=self._keep_working, daemon=True)
        if background:
            self._worker.start()

    def close(self) -> None:
        self._closing.set()
        if self._worker.is_alive():
            self._worker.join()
        self.stop()
        self._exclusive.release()

    def state(self) -> dict[str, Any]:
        """All that changes, of the project as a whole."""
        return {
            "classes": [{"name": one.name, "color": one.color} for one in self.project.classes],
            "classes_revision": self._classes_revision,
            "statuses": self._statuses,
            "next": self._live.next,
            "epoch": self._live.epoch,
            "recalling": len(self._live.stale.copy() - {self._current}),
            **self._scheduler.state(),
        }

    def describe(self, index: int) -> dict[str, Any]:
        """An image's size and bands, and the state of its mask."""
        picture = self._live.pictures(self._checked(index))
        annotation, count = self._annotation(index, picture.shape), picture.bands.shape[2]
        return {
            "index": index,
            "size": picture.shape[::-1],
            "preview": picture.preview[::-1],
            "type": picture.bands.dtype.name,
            "bands": list(picture.band_names) or [""] * count,
            "revision": annotation.revision,
            "status": self._statuses.get(index, "untouched"),
            "can_undo": annotation.history.can_undo,
            "can_redo": bool(annotation.history.undone),
        }

    def picture(self, index: int, crop: Crop | None = None, **look: Any) -> tuple[bytes, str]:
        """The preview or a crop as a file, and its type. `look` is as for `Picture.encode`."""
        return self._live.pictures(self._checked(index)).encode(crop, **look)

    def surroundings(self, index: int, x: int, y: int, **look: Any) -> tuple[bytes, str]:
        """`picture` of a small square around a pixel."""
        picture = self._live.picture(self._checked(index))
        side = min(max(max(picture.shape) // 10, 1), *picture.shape)
        top, left = np.clip(np.subtract((y, x), side // 2), 0, np.subtract(picture.shape, side))
        return picture.encode((left, top, left + side, top + side), **look)

    def overlay(self, index: int, crop: Crop | None = None, doubt: bool = True) -> Overlay:
        """The prediction under the mask, at the size of the preview or for a crop."""
        self._current, self._asked_at = self._checked(index), time.monotonic()
        picture, shown = self._live.pictures(index), self._live.predict(index)
        mask = picture.view(self._annotation(index, picture.shape).mask, crop)
        if crop:
            labels, confidence = (picture.view(part, crop) for part in shown.prediction.whole)
        else:
            labels, confidence = shown.prediction.decide(picture.preview)
        levels = np.zeros_like(mask)
        if doubt:
            levels = (2 * DOUBT_LEVELS * (1 - confidence)).clip(0, DOUBT_LEVELS).astype(np.uint8)
        if picture.nodata is not None:
            is_empty = picture.view(picture.nodata, crop)
            labels, levels = np.where(is_empty, UNLABELLED, labels), levels * ~is_empty
        is_painted = mask != UNLABELLED
        levels[is_painted] = PAINTED
        self._asked_at = time.monotonic()
        return Overlay(np.where(is_painted, mask, labels), levels, shown.serial)

    def brush(self, index: int, revision: str, label: int, points: Any, radius: float) -> Any:
        """Paint along (x, y) points, in pixels. The label 255 erases."""
        return self._draw(index, revision, "brush", label, points, radius)

    def polygon(self, index: int, revision: str, label: int, points: Any) -> Any:
        """Fill a polygon of (x, y) points. The label 255 erases."""
        return self._draw(index, revision, "polygon", label, points, 0)

    def fill(self, index: int, revision: str, serial: int, label: int, x: int, y: int) -> Any:
        """Give a class to the connected region that an overlay shows at a pixel."""

        def change(annotation: Annotation, colors: Sequence[str]) -> Annotation:
            shown = self._as_shown(index, annotation, serial)
            if shown[self._pixel(index, x, y)] == UNLABELLED:
                raise InputError("Nothing is predicted there yet. Paint a stroke first.")
            region = flood(shown, (y, x))
            labels = np.where(region, np.uint8(self._class(label)), np.uint8(UNLABELLED))
            return annotation.lay("fill", labels, colors)

        return self._edit(index, revision, change)

    def accept(self, index: int, revision: str, serial: int) -> Any:
        """Make all that an overlay shows the image's mask."""

        def change(annotation: Annotation, colors: Sequence[str]) -> Annotation:
            if (shown := self._as_shown(index, annotation, serial)).min() == UNLABELLED:
                raise InputError("Nothing is predicted yet. Paint a stroke first.")
            if annotation.status == "accepted" and np.array_equal(shown, annotation.mask):
                return annotation
            return annotation.lay("accept", shown, colors)

        return self._edit(index, revision, change)

    def undo(self, index: int, revision: str) -> Any:
        return self._edit(index, revision, Annotation.undo)

    def redo(self, index: int, revision: str) -> Any:
        return self._edit(index, revision, Annotation.redo)

    def set_class(self, index: int, revision: int, name: str, color: str | None = None) -> None:
        """Rename or recolour a class, or add one at the end. `revision` is that of the classes."""
        with self._editing:
            if revision != self._classes_revision:
                raise Conflict("The classes were changed in another tab, so this was not saved.")
            before = self.project.colors
            if not 0 <= index <= len(before):
                raise InputError(f"There is no class {index}.")
            self.project.set_class(index, name, color)
            self._classes_revision += 1
            if self.project.colors[: len(before)] != before:
                self._recoloured = set(self._statuses)

    def explain(self, index: int, x: int, y: int) -> dict[str, Any]:
        """The steps that weigh most in the prediction at a pixel, and any model's part in it."""
        row, column = self._pixel(index, x, y)
        prediction = self._live.predict(index).prediction
        weights, samples = prediction.votes(row, column).numpy(), prediction.samples
        sources, labels = samples.sources.numpy(), samples.labels.numpy()
        steps, owners = np.unique(np.c_[sources[:, :2], labels], axis=0, return_inverse=True)
        totals, votes = np.bincount(owners := owners.ravel(), weights).clip(0), []
        for step in np.argsort(-totals)[: min(MAX_VOTERS, np.count_nonzero(totals))]:
            image, _, down, across = sources[np.where(owners == step, weights, -np.inf).argmax()]
            vote = {"image": image, "x": across, "y": down, "label": steps[step, 2]}
            share = float(totals[step] / totals.sum())
            votes.append({key: int(value) for key, value in vote.items()} | {"share": share})
        return {"votes": votes, "model": prediction.prior_at(row, column)}

    def start(self, task: str) -> None:
        """Begin to "save" a model of all that is labelled, or to "label" the rest with it."""
        self._scheduler.request(task, self._statuses)

    def stop(self) -> None:
        """Stop fitting or labelling. The images that are labelled by now stay so."""
        self._scheduler.stop()

    def work(self) -> bool:
        """Do one piece of what is done in the background. False if there is none."""
        if self._recoloured:
            self._recolour(self._recoloured.pop())
            return True
        untouched = [i for i in range(len(self.project.images)) if i not in self._statuses]
        return self._live.work(self._current, untouched)

    def _keep_working(self) -> None:
        if sys.platform == "linux":  # where a thread has a priority of its own
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), max(os.nice(0), 5))
        pause = 0.0
        while not self._closing.wait(pause):
            pause = QUIET_SECONDS
            try:
                is_quiet = time.monotonic() - self._asked_at >= QUIET_SECONDS
                if is_quiet and self.work():
                    pause = 0
                paused_since = self._edited_at if is_quiet and pause else None
                if fitted := self._scheduler.tend(self._statuses, paused_since):
                    self._live.teach(model := load(fitted, self._device), class_ids(model))
            except Exception:  # painting and saving do not depend on this thread
                log.exception("Work in the background failed.")
                pause = 30

    def _first_status(self, index: int) -> str:
        with suppress(InputError):  # it is reported when the image is opened
            return self.project.annotation(index).status
        return "painted"

    def _load(self, index: int, shape: tuple[int, int] | None = None) -> tuple[object, Annotation]:
        return self.project.stamp(index), self.project.annotation(index, shape)

    def _annotation(self, index: int, shape: tuple[int, int]) -> Annotation:
        """Read again if another program has changed the mask."""
        with self._editing:
            kept = self._annotations.peek(index)
            if not kept or kept[0] != self.project.stamp(index):
                is_changed, kept = bool(kept), self._load(index, shape)
                if is_changed or kept[1].status != self._statuses.get(index, "untouched"):
                    self._note(index, kept[1])
            return self._annotations.put(index, kept)[1]

    def _note(self, index: int, annotation: Annotation) -> None:
        statuses = self._statuses | {index: annotation.status}
        self._statuses = {i: status for i, status in statuses.items() if status != "untouched"}
        self._live.edited.add(index)
        self._asked_at = self._edited_at = time.monotonic()

    def _edit(
        self, index: int, revision: str, change: Callable[[Annotation, Sequence[str]], Annotation]
    ) -> dict[str, Any]:
        shape = self._live.pictures(self._checked(index)).shape
        with self._editing:
            annotation = self._annotation(index, shape)
            if revision != annotation.revision:
                raise Conflict("This mask was changed elsewhere, so your last edit was not saved.")
            self.project.save()
            annotation = change(annotation, self.project.colors)
            self._annotations.put(index, (self.project.stamp(index), annotation))
            self._note(index, annotation)
            return self.describe(index)

    def _draw(
        self, index: int, revision: str, kind: str, label: int, points: Any, radius: float
    ) -> Any:
        def change(annotation: Annotation, colors: Sequence[str]) -> Annotation:
            step = Step.drawn(kind, self._class(label), points, radius, annotation.mask.shape)
            return annotation.draw(step, colors)

        return self._edit(index, revision, change)

    def _recolour(self, index: int) -> None:
        """Give a mask that was painted here the new palette. Its ids stay as they are."""
        with self._editing, suppress(InputError, OSError):
            if (annotation := self.project.annotation(index)).is_recorded:
                storage.write_ids(annotation.path, annotation.mask, self.project.colors)

    def _as_shown(self, index: int, annotation: Annotation, serial: int) -> np.ndarray:
        shown = self._live.shown.peek(index)
        if not shown or (shown.serial, shown.revision) != (serial, annotation.revision):
            raise Conflict("The prediction has changed since you saw it. Look again.")
        labels, nodata = shown.prediction.whole[0], self._live.pictures(index).nodata
        labels = labels if nodata is None else np.where(nodata, UNLABELLED, labels)
        return np.where(annotation.mask == UNLABELLED, labels, annotation.mask)

    def _checked(self, index: int) -> int:
        if not 0 <= index < len(self.project.images):
            raise InputError(f"There is no image {index}.")
        return index

    def _class(self, label: int) -> int:
        if label != UNLABELLED and not 0 <= label < len(self.project.classes):
            raise InputError(f"There is no class {label}.")
        return label

    def _pixel(self, index: int, x: int, y: int) -> tuple[int, int]:
        height, width = self._live.pictures(self._checked(index)).shape
        if not (0 <= x < width and 0 <= y < height):
            raise InputError(f"({x}, {y}) lies outside the image.")
        return y, x
