"""A whole run: plan, hand out, write down."""

import copy
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from rich.console import Console

import pyscene
from pyscene.batch.backups import back_up_summaries, backup_name
from pyscene.batch.cluster import connect, on_cluster
from pyscene.batch.jobs import Entry, Job, Outcome, chosen, plan
from pyscene.batch.local import on_threads
from pyscene.batch.outputs import RunConfig
from pyscene.batch.progress import ProgressDisplay
from pyscene.batch.summaries import summarise
from pyscene.batch.tables import with_history
from pyscene.errors import InputError
from pyscene.export import yolo
from pyscene.export.regions import check_min_area
from pyscene.files import StrPath, check_writable, claim, sweep

if TYPE_CHECKING:
    from pyscene import Model

Format = Literal["png", "cvat", "coco", "labelme", "yolo", "geojson"]


def label_files(
    inputs: StrPath | Iterable[StrPath],
    output: StrPath,
    model: "StrPath | Model" = "outdoor",
    *,
    only: Iterable[StrPath] | None = None,
    format: Format = "png",
    overlay: bool = False,
    objects: bool = False,
    confidence: bool = False,
    min_area: int = 0,
    device: str | None = None,
    scheduler: Any = None,
    progress: bool | Console = True,
) -> Generator[Outcome, None, None]:
    """Label images into a folder, as ``pyscene label`` does, and yield what came of each.

    The work goes on while you iterate, a bounded way ahead. Outputs that are up to date are reused.
    A bad file gives an outcome with an ``error``, and the rest are done. The tables are written
    when the iteration ends.

    Args:
        inputs: Images and videos, or folders that are searched with their subfolders.
        output: The folder for the results.
        model: A bundled name, a path or a model.
        only: The paths of those among the inputs' images to label, such as ``suggest`` gives.
        format: Masks (``png``), or the files of ``cvat``, ``coco``, ``labelme``, ``yolo`` or
            ``geojson``.
        overlay: Whether to write ``NAME.overlay.jpg`` too, or ``NAME.overlay.mp4`` for a video.
        objects: Whether to write ``objects.csv``, with a row for each connected region.
        confidence: Whether to write ``NAME.confidence.png``, in which 255 is certain.
        min_area: In every output, a region of fewer pixels joins its largest neighbour.
        device: Where a model that is given by name or path computes; on a cluster, any model.
        scheduler: A Dask scheduler's address, a cluster or a client. Its workers do the work.
        progress: Whether to show progress on standard error, or a console to show it on.

    Yields:
        An ``Outcome`` for each image, page of a stack and frame of a video, in a fixed order.

    Example:
        >>> import pyscene, skimage.data, tempfile
        >>> from PIL import Image
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Image.fromarray(skimage.data.rocket()).save(f"{folder}/rocket.jpg")
        ...     (outcome,) = pyscene.label_files(folder, f"{folder}/out", progress=False)
        >>> outcome.output.name, outcome.shares["sky"] > 0.3
        ('rocket.png', True)
    """
    if format not in get_args(Format):
        raise InputError(f"The format is one of {', '.join(get_args(Format))}, not {format!r}.")
    check_min_area(min_area)
    folder, problems = Path(output), dict[Path, str]()
    paths = map(Path, [inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    jobs = plan(paths, folder, problems, videos=True)
    if only is not None:
        jobs = chosen(jobs, map(Path, only), problems)
    refused = [Outcome(path, message) for path, message in problems.items()]
    if not jobs:
        yield from refused
        return
    if folder.is_file():
        raise InputError(f"{folder}: is a file; name a folder for the results")
    check_writable(folder / "images.csv")
    backup = backup_name(folder)
    jobs = [job._replace(backup=backup) for job in with_history(jobs, folder / "images.csv")]
    display = ProgressDisplay(Console(stderr=True) if progress is True else progress or None)

    with ExitStack() as stack:
        client = None if scheduler is None else stack.enter_context(connect(scheduler))
        if isinstance(model, str | os.PathLike):
            model = pyscene.load(model, "cpu" if client else device)
        # The caller may edit theirs between two outcomes. The copy shares what it has prepared.
        given, model = model, copy.copy(model)
        vars(model).update(vars(given))
        owner = stack.enter_context(claim(folder))
        ids = yolo.list_classes(folder, model.classes, owner) if format == "yolo" else ()
        options = format, overlay, objects, confidence, int(min_area)
        config = RunConfig(folder, *options, model.digest, owner, ids)
        stack.enter_context(display.shown())
        advance = stack.enter_context(display.counting("Labelling", len(jobs), "images"))
        if client:
            stack.callback(sweep, folder, config.owner)  # the model's copy; what dead workers left
            work = on_cluster(client, model, device, config, jobs)
        else:
            work = on_threads(model, config, jobs, display)
        stack.enter_context(closing(work))

        def entries() -> Iterator[tuple[Job | None, Entry]]:
            yield from ((None, Entry(outcome)) for outcome in refused)
            changed = False  # an export's images may have no file of their own to show it
            for job, pages in zip(jobs, work, strict=True):
                advance(1)
                changed |= any(e.source and not e.source.endswith(job.earlier) for e in pages)
                yield from ((job, entry) for entry in pages)
            if changed or (folder / backup).exists():
                back_up_summaries(folder, backup, owner)

        yield from summarise(config, model.classes, model.colors, entries())
