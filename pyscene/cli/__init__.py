"""The `pyscene` command: arguments in, a library call, a report out.

Commands import torch only once their arguments have been found good.
"""

import atexit
import gc
import io
import sys
import warnings

import typer

from pyscene.catalog import BUNDLED
from pyscene.cli.annotate import annotate
from pyscene.cli.check import check
from pyscene.cli.evaluate import evaluate
from pyscene.cli.export import export
from pyscene.cli.fit import PRESETS, add, fit, remove
from pyscene.cli.info import info
from pyscene.cli.label import label
from pyscene.cli.suggest import suggest
from pyscene.cli.terminal import complain
from pyscene.errors import InputError

app = typer.Typer(
    help="Few-shot semantic segmentation: a few masks in, thousands out.\n\n"
    f"The bundled models {' and '.join(BUNDLED)} know 33 classes of outdoor scenes. For anything "
    f"else, annotate a few images or bring masks, and fit a model. Its presets: {PRESETS}",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (label, annotate, check, fit, add, remove, suggest, evaluate, export, info):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    warnings.filterwarnings("ignore", "Image size .* decompression bomb")  # we have our own limit
    atexit.register(gc.freeze)  # collecting torch's modules at the exit takes a third of a second
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # class names may not fit its encoding
    try:
        app(arguments, prog_name="pyscene")
    except (InputError, OSError) as error:
        complain(error)
        sys.exit(1)
