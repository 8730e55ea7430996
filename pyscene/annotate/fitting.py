"""Fit, save and apply a model in another process, which yields to strokes and can be stopped."""

import dataclasses
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import pyscene
from pyscene.annotate.project import Project
from pyscene.data.colors import from_hex
from pyscene.errors import InputError
from pyscene.files import describe

NICENESS = 10
# Ctrl+C is for the server. In a session of its own, Linux would disregard the process's niceness.
PROGRAM = f"import signal as s; s.signal(s.SIGINT, s.SIG_IGN); import {__name__} as m; m.work()"


class Job:
    """A running process. `task` is "fit", "save" (fit, then save) or "label" (save, then label).

    Attributes:
        progress: What it last reported, for the page.
        model: The file of the fit, which is made unless it exists.
    """

    def __init__(self, task: str, model: Path, order: dict[str, Any]) -> None:
        self.task, self.model, self.started, self.seconds = task, model, time.monotonic(), 0.0
        self.progress: dict[str, Any] = {"stage": "fitting"}
        self._process = subprocess.Popen(
            [sys.executable, "-c", PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OMP_WAIT_POLICY": "passive", "PYTHONSAFEPATH": "1"},
        )
        line = json.dumps(order | {"task": task, "fitted": model}, default=os.fspath)
        self._reader = threading.Thread(target=self._follow, args=[line], daemon=True)
        self._reader.start()

    @property
    def is_running(self) -> bool:
        return self._reader.is_alive()

    def stop(self) -> None:
        if self.is_running:
            self._process.kill()
            self._reader.join()
            self.progress |= {"stage": "stopped"}

    def _follow(self, order: str) -> None:
        try:
            with self._process as process:
                assert process.stdin
                assert process.stdout
                os.setpriority(os.PRIO_PROCESS, process.pid, max(NICENESS, os.nice(0)))
                process.stdin.write(order.encode() + b"\n")
                process.stdin.flush()
                for line in process.stdout:
                    self.progress = self.progress | json.loads(line)
        except OSError:  # it was stopped before it had read the order
            pass
        self.seconds = time.monotonic() - self.started
        if self.progress["stage"] not in ("done", "failed"):
            self.progress |= {"stage": "failed", "error": "It ended early; see the terminal."}


def work() -> None:
    """The process: an order comes on standard input, and progress goes to standard output."""
    order, reports = json.loads(sys.stdin.readline()), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints

    def report(**progress: Any) -> None:
        print(json.dumps(progress), file=reports, flush=True)

    def end_with_the_server() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=end_with_the_server, daemon=True).start()
    try:
        base = pyscene.load(order["model"], order["device"]) if order["model"] else None
        project = Project(Path(order["folder"]), Path(order["output"]), base)
        if not (fitted := Path(order["fitted"])).exists():
            _fit(project, base, order).save(fitted)
        if order["task"] != "fit":
            model = pyscene.load(fitted, order["device"])
            classes = [project.classes[index] for index in class_ids(model)]
            colors = [from_hex(one.color) for one in classes]
            model = _renamed(model, [one.name for one in classes], colors=tuple(colors))
            model.save(order["target"])
            report(model=order["target"])
        if order["task"] == "label":
            paths, failed = list(map(Path, order["images"])), 0
            report(stage="labelling", done=0, total=len(paths), folder=str(project.predictions))
            outcomes = pyscene.label_files(
                project.folder, project.predictions, model, only=paths, progress=False
            )
            seen = set()
            with closing(outcomes):
                for outcome in outcomes:
                    seen.add(outcome.image)
                    failed += bool(outcome.error)
                    problem = {"error": outcome.error} if outcome.error else {}
                    report(done=min(len(seen), len(paths)), failed=failed, **problem)
        report(stage="done")
    except (InputError, OSError) as error:
        report(stage="failed", error=describe(error))


def class_ids(model: "pyscene.Model") -> list[int]:
    """A fit names its classes by their ids, so that a new name needs no new fit."""
    return [int(name.removeprefix("class ")) for name in model.classes]


def _fit(project: Project, base: "pyscene.Model | None", order: dict[str, Any]) -> "pyscene.Model":
    """A model that the user brought keeps what it knows, and remembers the masks as well."""
    names = [f"class {index}" for index in range(len(project.classes))]
    data = project.dataset(names)
    if not base:
        return pyscene.fit(
            data, **order["settings"] | {"device": order["device"], "progress": False}
        )
    model = _renamed(base, [names[index] for index in project.model_ids])
    if len(data):
        model.add(data)
    return model


def _renamed(model: "pyscene.Model", names: list[str], **more: Any) -> "pyscene.Model":
    new, record = dict(zip(model.classes, names, strict=True)), dict(model.state.training)
    if model.held_out:
        record["held_out"] = {new[name]: iou for name, iou in model.held_out.items()}
    state = dataclasses.replace(model.state, classes=tuple(names), training=record, **more)
    return pyscene.Model(state, model.device)
