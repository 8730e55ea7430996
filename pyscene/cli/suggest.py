"""pyscene suggest"""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import pyscene
from pyscene.cli.options import Device, Model
from pyscene.cli.terminal import complain, report, say
from pyscene.errors import InputError


def suggest(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Images that have no labels yet.")],
    model: Model,
    count: Annotated[int, Option("-n", metavar="N", min=1, help="How many to name.")] = 10,
    device: Device = None,
) -> None:
    """Name the images that are most worth labelling next, one a line and the best first."""
    errors: list[InputError] = []
    paths = pyscene.suggest(folder, model, count, device=device, on_error=errors.append)
    for error in errors:
        complain(error)
    for path in paths:
        if sys.stdout.isatty():
            report(path)
        elif len((name := os.fsencode(path)).splitlines()) == 1:
            sys.stdout.buffer.write(name + b"\n")  # the very bytes, for `label --only -`
        else:
            errors.append(InputError(f"{str(path)!r}: a name with a line break cannot be listed"))
            complain(errors[-1])
    if not paths and not errors:
        say(f"The model already remembers every image in {folder}.")
    if errors:
        raise Exit(1)
