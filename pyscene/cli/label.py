"""pyscene label"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from rich.progress import track
from typer import Argument, Exit, Option

import pyscene
from pyscene.cli.options import Device, Model, check_writable, save_picture
from pyscene.cli.terminal import complain, err, say
from pyscene.data import read_image
from pyscene.data.names import plural
from pyscene.data.parallel import in_batches
from pyscene.data.writers import FORMATS, Job, plan
from pyscene.errors import InputError

Format = Literal["png", "cvat", "coco", "labelme"]


def label(
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Images, or folders of them.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where results go.")],
    model: Model = "outdoor",
    overlay: Annotated[
        bool, Option("--overlay", help="Also write NAME.overlay.jpg, with a legend.")
    ] = False,
    kind: Annotated[
        Format, Option("--format", help="Palette masks, or files to correct in another tool.")
    ] = "png",
    device: Device = None,
) -> None:
    """Label images with a model."""
    problems: list[str] = []
    jobs = plan(inputs, output, problems)
    for problem in problems:
        complain(problem)
    if not jobs:
        raise Exit(1)
    if output.is_file():
        raise InputError(f"{output}: is a file; name a folder for the results")
    check_writable(output / f"{jobs[0].name}.png")
    labeller = pyscene.load(model, device=device)
    sources = {_identity(job.image) for job in jobs}
    suffixes = [".png"] * (kind == "png") + [".overlay.jpg"] * overlay

    def decoded() -> Iterator[tuple[Job, np.ndarray]]:
        for job in track(
            jobs, "Labelling", console=err, transient=True, disable=not err.is_terminal
        ):
            try:
                for target in (output / f"{job.name}{suffix}" for suffix in suffixes):
                    if target.exists() and _identity(target) in sources:
                        raise InputError(f"{target}: is an input; choose another output folder")
                yield job, read_image(job.image)
            except InputError as error:
                complain(error)

    done = 0
    with FORMATS[kind](output, labeller.classes, labeller.colors) as write:
        for batch in in_batches(decoded(), lambda item: item[1].size // 3):
            results = labeller.label([image for _, image in batch])
            for (job, _), result in zip(batch, results, strict=True):
                try:
                    write(job, result.labels)
                    if overlay:
                        save_picture(result.overlay(), output / f"{job.name}.overlay.jpg")
                    done += 1
                except (InputError, OSError) as error:
                    complain(error)
        if not done:
            raise Exit(1)  # from inside the block, so that no empty export replaces a full one
    failed = len(jobs) - done + len(problems)
    say(
        f"Labelled {plural(done, 'image')} into {output}"
        + (f"; {failed} failed." if failed else ".")
    )
    if failed:
        raise Exit(1)


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of one file."""
    status = path.stat() if path.exists() else None
    return status and (status.st_dev, status.st_ino)
