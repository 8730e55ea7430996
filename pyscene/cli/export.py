"""pyscene export"""

from pathlib import Path
from typing import Annotated

from typer import Option

import pyscene
from pyscene.cli.options import Model
from pyscene.cli.terminal import say
from pyscene.files import check_writable


def export(
    model: Model,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Such as model.onnx.")],
) -> None:
    """Write a model as one ONNX file, which runs without pyscene or torch."""
    check_writable(output)
    loaded = pyscene.load(model, "cpu")
    loaded.export(output)
    say(f"Wrote {output}." + " It labels one tile at a time: see its metadata." * loaded.tiled)
