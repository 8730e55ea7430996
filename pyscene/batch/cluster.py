"""Batches on the workers of a Dask cluster, which see the same files as this machine."""

import ctypes
import dataclasses
import hashlib
import pickle
import platform
import threading
import uuid
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyscene
from pyscene.batch.jobs import Entry, Job, Outcome
from pyscene.batch.local import hand_out
from pyscene.batch.outputs import RunConfig
from pyscene.batch.progress import ProgressDisplay
from pyscene.batch.work import label_batch
from pyscene.batch.worker import Worker
from pyscene.data.log import log
from pyscene.errors import InputError
from pyscene.files import scratch_path

if TYPE_CHECKING:
    from pyscene import Model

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
) -> Generator[list[Entry], None, None]:
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    # A copy, because the model's own file may be edited during the run, or out of workers' sight.
    remote = dataclasses.replace(config, output=config.output.absolute())
    copy = scratch_path(remote.output, config.owner) / "model.safetensors"

    # Nested, so that it is pickled by value. With bytes in and out, the scheduler needs no pyscene.
    def remote_call(code: str, arguments: bytes) -> bytes | None:
        try:
            from pyscene.batch.cluster import code_hash, run_pickled
        except ImportError:
            return None
        return run_pickled(arguments) if code_hash() == code else None

    def submit(batch: list[Job]) -> Any:
        placed = [job._replace(image=job.image.absolute()) for job in batch]
        arguments = pickle.dumps((copy, device, remote, placed))
        return client.submit(remote_call, code_hash(), arguments, key=f"label-{uuid.uuid4().hex}")

    def collect(batch: list[Job], future: Any) -> Iterator[list[Entry]]:
        try:
            answer = future.result()
        except KilledWorker:  # Dask has tried it on several workers
            if len(batch) == 1:
                image = batch[0].image
                yield [Entry(Outcome(image, f"{image}: each worker that took it died"))]
            else:
                for job in batch:
                    yield from collect([job], submit([job]))
            return
        if answer is None:
            raise InputError(
                "A worker has no pyscene, or another than this one. Install the same on every "
                "worker, and restart them."
            )
        if isinstance(entries := pickle.loads(answer), Exception):
            raise entries
        for job, pages in zip(batch, entries, strict=True):
            yield [entry._replace(outcome=as_given(job, entry.outcome)) for entry in pages]

    def as_given(job: Job, outcome: Outcome) -> Outcome:
        path = outcome.output and config.output / outcome.output.relative_to(remote.output)
        return dataclasses.replace(outcome, image=job.image, output=path)

    try:
        model.save(copy)
        if not client.nthreads():
            log.info("Waiting for a worker to join the cluster.")
            client.wait_for_workers(1)
        for batch, future in hand_out(jobs, submit, lambda: sum(client.nthreads().values()) or 1):
            yield from collect(batch, future)
    except (CancelledError, CommClosedError) as error:
        raise ConnectionError("The cluster is gone. The same command resumes.") from error


@cache
def code_hash() -> str:
    """Two checkouts of one version may label differently, so the source counts too."""
    digest = hashlib.sha256(version("pyscene-labeling").encode())
    for path in sorted(Path(pyscene.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def run_pickled(arguments: bytes) -> bytes:
    try:
        return pickle.dumps(_on_worker(*pickle.loads(arguments)))
    except (InputError, OSError) as error:
        return pickle.dumps(error)


def _on_worker(
    model: Path, device: str | None, config: RunConfig, jobs: list[Job]
) -> list[list[Entry]]:
    from distributed import get_worker

    with _LOADING:
        if (key := (config.digest, device)) not in _workers:
            if not model.exists():
                raise InputError(f"{config.output}: the workers must see this folder, at this path")
            _workers.clear()
            _reuse_freed_memory()
            _workers[key] = Worker(
                pyscene.load(model, device), get_worker().state.nthreads, ProgressDisplay(None)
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
