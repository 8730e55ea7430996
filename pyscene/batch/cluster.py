"""Batches on the workers of a Dask cluster, which see the same files as this machine."""

import ctypes
import dataclasses
import platform
import threading
import uuid
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyscene.batch.jobs import Job, Outcome
from pyscene.batch.local import hand_out
from pyscene.batch.progress import ProgressDisplay
from pyscene.batch.tasks import RunConfig
from pyscene.batch.work import label_batch
from pyscene.batch.worker import Worker
from pyscene.data.log import log
from pyscene.errors import InputError
from pyscene.files import scratch_path

if TYPE_CHECKING:
    from pyscene.model import Model

_LOADING = threading.Lock()
_workers: dict[tuple[str, str | None], Worker] = {}  # a worker's; it holds the latest model


@contextmanager
def connect(scheduler: Any) -> Iterator[Any]:
    """A client for a scheduler's address. A client that is given stays open."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError(
            "A scheduler needs Dask, here and on the workers: pip install distributed"
        ) from error
    if isinstance(scheduler, Client):
        yield scheduler
        return
    if not scheduler:  # Dask would start a cluster of its own
        raise InputError("The scheduler's address is empty.")
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{scheduler}: no Dask scheduler answers there ({error})") from error
    with client:
        yield client


def on_cluster(
    client: Any, model: "Model", device: str | None, config: RunConfig, jobs: list[Job]
) -> Generator[Outcome, None, None]:
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    # A copy, because the model's own file may be edited during the run, or out of workers' sight.
    remote = dataclasses.replace(config, output=config.output.absolute())
    copy = scratch_path(remote.output, config.owner) / "model.safetensors"

    def submit(batch: list[Job]) -> Any:
        placed = [job._replace(image=job.image.absolute()) for job in batch]
        call = partial(_on_worker, copy, device, remote, placed)
        return client.submit(call, key=f"label-{uuid.uuid4().hex}")

    def collect(batch: list[Job], future: Any) -> Iterator[Outcome]:
        try:
            outcomes = future.result()
        except KilledWorker:  # Dask has tried it on several workers
            if len(batch) == 1:
                yield Outcome(batch[0].image, f"{batch[0].image}: each worker that took it died")
            else:
                for job in batch:
                    yield from collect([job], submit([job]))
            return
        for job, outcome in zip(batch, outcomes, strict=True):
            path = outcome.output and config.output / outcome.output.relative_to(remote.output)
            yield dataclasses.replace(outcome, image=job.image, output=path)

    try:
        model.save(copy)
        if not client.nthreads():
            log.info("Waiting for a worker to join the cluster.")
            client.wait_for_workers(1)
        for batch, future in hand_out(jobs, submit, lambda: sum(client.nthreads().values()) or 1):
            yield from collect(batch, future)
    except (CancelledError, CommClosedError) as error:
        raise ConnectionError("The cluster is gone. The same command resumes.") from error


def _on_worker(
    model: Path, device: str | None, config: RunConfig, jobs: list[Job]
) -> list[Outcome]:
    from distributed import get_worker

    from pyscene.model import load

    with _LOADING:
        if (key := (config.digest, device)) not in _workers:
            if not model.exists():
                raise InputError(f"{config.output}: the workers must see this folder, at this path")
            _workers.clear()
            _reuse_freed_memory()
            _workers[key] = Worker(
                load(model, device), get_worker().state.nthreads, ProgressDisplay(None)
            )
        worker = _workers[key]
    return label_batch(worker, config, jobs)


def _reuse_freed_memory() -> None:
    """Dask has glibc return all freed memory at once, and new pages for each layer halve the rate.

    These are the limits that glibc grows to by itself in any other process.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 64 << 20)
