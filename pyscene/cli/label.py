"""pyscene label"""

import os
import sys
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Annotated, BinaryIO

from typer import Argument, Exit, FileBinaryRead, Option

from pyscene.batch import Format, label_files
from pyscene.catalog import BUNDLED
from pyscene.cli.options import Device, Model
from pyscene.cli.terminal import complain, err, say
from pyscene.data.names import plural
from pyscene.errors import InputError
from pyscene.export import cvat


def label(
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...",
            help="Images, videos or folders. - takes their paths from standard input, one a line.",
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where results go.")],
    model: Model = "outdoor",
    only: Annotated[
        FileBinaryRead | None,
        Option(
            metavar="LIST", help="Only the images whose paths this file lists; - is standard input."
        ),
    ] = None,
    overlay: Annotated[
        bool, Option("--overlay", help="Also write NAME.overlay.jpg or .mp4, with a legend.")
    ] = False,
    objects: Annotated[
        bool, Option("--objects", help="Also write objects.csv, with a row for each region.")
    ] = False,
    confidence: Annotated[
        bool, Option("--confidence", help="Also write NAME.confidence.png, where 255 is certain.")
    ] = False,
    min_area: Annotated[
        int, Option(metavar="PIXELS", min=0, help="Smaller regions join their largest neighbour.")
    ] = 0,
    kind: Annotated[
        Format, Option("--format", help="Palette masks, or the files of another tool.")
    ] = "png",
    device: Device = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Do the work on this Dask scheduler's workers.")
    ] = None,
) -> None:
    """Label images with a model. Run again, it does only what is missing."""
    outcomes = label_files(
        _paths(inputs),
        output,
        model,
        only=_listed(only) if only else None,
        format=kind,
        overlay=overlay,
        objects=objects,
        confidence=confidence,
        min_area=min_area,
        device=device,
        scheduler=scheduler,
        progress=err,
    )
    done = reused = failed = 0
    unfamiliar: Counter[Path] = Counter()
    try:
        with closing(outcomes):
            for outcome in outcomes:
                if outcome.error:
                    complain(outcome.error)
                failed += bool(outcome.error)
                done += bool(outcome.output)
                reused += outcome.reused
                if outcome.familiar is False:
                    unfamiliar[outcome.image] += 1
    except KeyboardInterrupt:
        say("Interrupted. The same command does what is missing.")
        raise Exit(130) from None
    if not done and not failed:
        raise InputError("There are no images to label.")
    if done:
        say(
            f"Labelled {plural(done, 'image')} into {output}"
            + f" ({reused:,} already done)" * bool(reused)
            + (f"; {failed:,} failed." if failed else ".")
        )
    if unfamiliar:
        _warn_of(unfamiliar, model)
    if done and kind == "cvat" and (latest := output / cvat.LATEST).exists():
        say(f"{cvat.NAME} holds earlier images too. For a task of only these, upload {latest}.")
    if failed:
        raise Exit(1)


def _warn_of(unfamiliar: Counter[Path], model: str) -> None:
    count, names = unfamiliar.total(), [str(path) for path in islice(unfamiliar, 3)]
    say(
        f"{plural(count, 'image')} {'is' if count == 1 else 'are'} unfamiliar to the model, so the "
        f"labels may be wrong: {', '.join(names)}{', …' * (len(unfamiliar) > 3)} "
        "(see `familiar` in images.csv)."
    )
    if model in BUNDLED:
        say("The bundled models are for outdoor photos. `pyscene fit` makes one for other images.")


def _paths(inputs: list[str]) -> Iterator[str]:
    for text in inputs:
        yield from _listed(sys.stdin.buffer) if text == "-" else filter(None, [text])


def _listed(file: BinaryIO) -> list[str]:
    """One path a line. Spaces around it count only if a file has them in its name."""
    lines = map(os.fsdecode, file.read().removeprefix(BOM_UTF8).splitlines())
    return [line if os.path.lexists(line) else line.strip() for line in lines if line.strip()]
