"""One batch from files to files. The same function runs in this process and on a cluster."""

import errno
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from pyscene.batch.jobs import Entry, Job, Outcome
from pyscene.batch.outputs import RunConfig
from pyscene.batch.pages import finish_video, open_tasks
from pyscene.batch.tasks import Task
from pyscene.batch.worker import Worker
from pyscene.data.parallel import in_batches
from pyscene.errors import InputError
from pyscene.files import describe

_HOPELESS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)  # every later image would fail as well


def label_batch(worker: Worker, config: RunConfig, jobs: list[Job]) -> list[list[Entry]]:
    """Write what is missing for each page of each job. A fault leaves the others to be done."""
    tasks: dict[Job, list[Task]] = {job: [] for job in jobs}
    errors: dict[Job | Task, str] = {}

    @contextmanager
    def attempt(what: Job | Task) -> Iterator[None]:
        image = (what if isinstance(what, Job) else what.outputs.job).image
        worker.check()
        try:
            yield
        except (InputError, OSError) as error:
            if getattr(error, "errno", None) in _HOPELESS:
                raise
            message = describe(error, image)
            is_named = str(image) in message or message.startswith(str(config.output))
            errors[what] = message if is_named else f"{image}: {message}"
        except CancelledError:
            raise
        except Exception as error:  # decoders raise all kinds, and one file must not cost a night
            errors[what] = f"{image}: {error!r}"

    def reserve(group: list[Task]) -> AbstractContextManager[None]:
        cores = 1 if group[0].outputs.frame is None else worker.stack_cores
        return worker.reserve(sum(task.pixels for task in group), cores)

    def to_label_together() -> Iterator[Task]:
        """Any other task is done on the way."""
        for job in jobs:
            with attempt(job):
                for task in open_tasks(job, config, worker):
                    tasks[job].append(task)
                    with attempt(task):
                        task.look()
                        if task.joins_batch():
                            yield task
                            continue
                        if task.missing:
                            with reserve([task]):
                                task.finish()
                    task.read_bands = None

    def label_together(images: dict[Task, np.ndarray]) -> None:
        try:
            results = worker.label(list(images.values()))
        except InputError:  # one of them does not suit the model, so each goes alone
            results = [None] * len(images)  # type: ignore[list-item]
        for task, result in zip(images, results, strict=True):
            with attempt(task):
                task.finish(images[task], result)

    for group in in_batches(to_label_together(), lambda task: task.pixels, worker.together):
        with reserve(group):
            images = {}
            for task in group:
                with attempt(task):
                    images[task] = task.read()
            label_together(images)
            images.clear()

    for job in jobs:
        if job.is_video and errors.keys().isdisjoint([job, *tasks[job]]):
            with attempt(job):
                finish_video(tasks[job], worker)

    def entries(job: Job) -> list[Entry]:
        failure = [Entry(Outcome(job.image, errors[job]))] if job in errors else []
        return [task.entry(errors.get(task)) for task in tasks[job]] + failure

    return list(map(entries, jobs))
