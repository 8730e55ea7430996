"""One batch from files to files. The same function runs in this process and on a cluster."""

import errno
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from pyscene.batch.jobs import Job, Outcome
from pyscene.batch.tasks import RunConfig, Task, open_task
from pyscene.batch.worker import Worker
from pyscene.data import read_image
from pyscene.data.parallel import in_batches
from pyscene.errors import InputError
from pyscene.files import describe

_HOPELESS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)  # every later image would fail as well


def label_batch(worker: Worker, config: RunConfig, jobs: list[Job]) -> list[Outcome]:
    """Write what is missing for each job. A fault in one leaves the others to be done."""
    tasks: dict[Job, Task] = {}
    errors: dict[Job, str] = {}

    @contextmanager
    def attempt(job: Job) -> Iterator[None]:
        worker.check()
        try:
            yield
        except (InputError, OSError) as error:
            if getattr(error, "errno", None) in _HOPELESS:
                raise
            errors[job] = describe(error, job.image)
        except CancelledError:
            raise
        except Exception as error:  # decoders raise all kinds, and one file must not cost a night
            errors[job] = f"{job.image}: {error!r}"

    def label_together(group: list[Task]) -> None:
        images = {}
        for task in group:
            with attempt(task.job):
                images[task] = read_image(task.job.image)
        for task, result in zip(images, worker.label(list(images.values())), strict=True):
            with attempt(task.job):
                task.finish(images[task], result)

    together = []
    for job in jobs:
        with attempt(job):
            task = tasks[job] = open_task(job, config, worker)
            if task.joins_batch():
                together.append(task)
            elif not task.reused or config.overlay:
                with worker.turn(task.pixels):
                    task.finish()
    for group in in_batches(together, lambda task: task.pixels, worker.together):
        with worker.turn(sum(task.pixels for task in group)):
            label_together(group)
    return [
        tasks[job].outcome(errors.get(job)) if job in tasks else Outcome(job.image, errors[job])
        for job in jobs
    ]
