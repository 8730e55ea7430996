"""Batches on the cores of this machine."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from pyscene.batch.jobs import Entry, Job
from pyscene.batch.outputs import RunConfig
from pyscene.batch.progress import ProgressDisplay
from pyscene.batch.work import label_batch
from pyscene.batch.worker import Worker
from pyscene.data.parallel import BATCH_IMAGES, in_batches

if TYPE_CHECKING:
    from pyscene import Model

AHEAD = 8
"""Batches that wait for each thread, so that a slow one does not leave the others idle."""


def on_threads(
    model: "Model", config: RunConfig, jobs: list[Job], display: ProgressDisplay
) -> Generator[list[Entry], None, None]:
    import torch

    threads = torch.get_num_threads()
    worker = Worker(model, threads, display, stack_cores=max(threads // len(jobs), 1))
    pool = ThreadPoolExecutor(threads, "pyscene")

    def submit(batch: list[Job]) -> Future[list[list[Entry]]]:
        return pool.submit(label_batch, worker, config, batch)

    try:
        for _, future in hand_out(jobs, submit, lambda: threads):
            yield from future.result()
    finally:
        worker.stopping.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def hand_out(
    jobs: list[Job], submit: Callable[[list[Job]], Any], threads: Callable[[], int]
) -> Iterator[tuple[list[Job], Any]]:
    """Each batch with its future, in order. Only a few more are under way at any time."""
    most = min(-(-len(jobs) // (2 * threads())), BATCH_IMAGES)
    pending: deque[tuple[list[Job], Any]] = deque()
    for batch in in_batches(jobs, lambda job: job.size, most):  # bytes stand in for pixels
        pending.append((batch, submit(batch)))
        for _ in range(len(pending) - AHEAD * threads()):
            yield pending.popleft()
    yield from pending
