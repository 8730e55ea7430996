"""When to fit: on request, or in a pause. One process runs at a time, and fits are reused."""

import hashlib
import itertools
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pyscene.annotate.fitting import Job
from pyscene.annotate.project import Project
from pyscene.data.log import log
from pyscene.errors import InputError

FIT_AFTER_SECONDS = 15


class Scheduler:
    """`statuses` are always those of the labelled images.

    Args:
        project: The images and masks.
        order: The `model` to start from, the `device` and the `settings` of each job.
        identity: Whatever a fit depends on, besides the masks.
    """

    def __init__(self, project: Project, order: dict[str, Any], identity: object) -> None:
        names = itertools.chain(["model"], (f"model-{n}" for n in itertools.count(2)))
        paths = (project.output / f"{name}.safetensors" for name in names)
        target = next(path for path in paths if not path.exists())
        self._order = order | {"folder": project.folder, "output": project.output, "target": target}
        self._project, self._identity, self._lock = project, identity, threading.RLock()
        self._job: Job | None = None
        self._requested: Job | None = None
        self._waiting = ""  # a task that needs the very fit which is running
        self._offered: Path | None = None

    def state(self) -> dict[str, Any]:
        job, asked = self._job, self._requested
        shown = {"task": asked.task, **asked.progress} if asked else None
        return {
            "fitting": bool(job and job.is_running and job.task == "fit"),
            "job": {"task": self._waiting, "stage": "fitting"} if self._waiting else shown,
        }

    def request(self, task: str, statuses: Mapping[int, str]) -> None:
        if task not in ("save", "label"):
            raise InputError(f'A task is "save" or "label", not {task!r}.')
        if not (statuses or self._order["model"]):
            raise InputError("There is nothing to learn from yet. Paint a few strokes first.")
        if task == "label" and not self._rest(statuses):
            raise InputError("Every image is accepted, so there is none left to label.")
        with self._lock:
            job = self._job
            if job and job.is_running and (job.task, job.model) == ("fit", self._path(statuses)):
                self._waiting = task
            else:
                self.stop()
                self._requested = self._start(task, statuses)

    def stop(self) -> None:
        with self._lock:
            if self._job:
                self._job.stop()
            if self._waiting:
                self._waiting, self._requested = "", None

    def tend(self, statuses: Mapping[int, str], paused_since: float | None) -> Path | None:
        """Start what is due. In a pause, give each new fit once."""
        with self._lock:
            if (job := self._job) and job.is_running:
                return None
            if self._waiting:
                self._requested, self._waiting = self._start(self._waiting, statuses), ""
                return None
            if paused_since is None or self._order["model"] or not statuses:
                return None
            if job and job.task == "fit" and (error := job.progress.pop("error", None)):
                log.warning("The fit in the background failed: %s", error)
            wanted = self._path(statuses)
            last = job.model if job else wanted
            if last != self._offered and last.exists():
                self._offered = last
                return last
            # Fits rest for as long as the last one took, to leave a laptop some battery.
            rested = job.started + 2 * job.seconds if job else 0
            is_tried = wanted.exists() or (job and job.model == wanted)
            if time.monotonic() > max(paused_since + FIT_AFTER_SECONDS, rested) and not is_tried:
                self._start("fit", statuses)
            return None

    def _start(self, task: str, statuses: Mapping[int, str]) -> Job:
        path = self._path(statuses)
        for old in set(path.parent.glob("*.safetensors")) - {path, self._offered}:
            old.unlink()
        images = self._rest(statuses) if task == "label" else []
        self._job = Job(task, path, self._order | {"images": images})
        return self._job

    def _path(self, statuses: Mapping[int, str]) -> Path:
        """Named after all that a fit depends on."""
        project = self._project
        masks = [(project.names[index], project.stamp(index)) for index in sorted(statuses)]
        key = hashlib.sha256(ascii((masks, self._identity, self._order["settings"])).encode())
        return project.private / "fits" / f"{key.hexdigest()[:16]}.safetensors"

    def _rest(self, statuses: Mapping[int, str]) -> list[Path]:
        images = enumerate(self._project.images)
        return [path for index, path in images if statuses.get(index) != "accepted"]
