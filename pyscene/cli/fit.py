"""pyscene fit, add and remove"""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pyscene
from pyscene.catalog import DEFAULT_BACKBONE, check_model_path
from pyscene.cli import options
from pyscene.cli.terminal import report, say
from pyscene.data.names import plural
from pyscene.data.opening import open_for
from pyscene.errors import InputError

PRESETS = (
    f"dinov2 learns from a few images on {DEFAULT_BACKBONE} (--set backbone=NAME for another). "
    "dinov2-fast labels sooner, and dinov2-best trains a larger model for longer. "
    "paper, paper-2015, context and context-multiscale train from scratch."
)
Copy = Annotated[
    Path | None,
    Option("--output", "-o", metavar="MODEL", help="Write here, and leave --model as it is."),
]


@options.reads_data
def fit(
    paths: Annotated[
        list[Path],
        Argument(
            metavar="DATA...",
            help="Folders or zips of labelled images. Classes are joined by name, and for the same "
            "image the later mask wins.",
        ),
    ],
    reading: options.Reading,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    preset: Annotated[str, Option(metavar="P", help=PRESETS)] = "dinov2",
    bands: Annotated[
        str | None,
        Option(metavar="LIST", help="Indices from 0, or names, as in 3,2,1,nir. [default: all]"),
    ] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="[default: the preset's]")] = None,
    scale: Annotated[
        float | None,
        Option(
            metavar="X",
            help="Enlarge images by X (1 keeps their pixels) and work in tiles; 0 sees each scene "
            "whole. [default: by the sizes of the objects]",
        ),
    ] = None,
    seed: Annotated[int, Option(metavar="N")] = 0,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=JSON", help="Change one of the preset's settings."),
    ] = None,
    device: options.Device = None,
) -> None:
    """Train a model on labelled images. Run it again to resume."""
    check_model_path(output)
    arguments = dict(map(_setting, settings or []))
    if bands is not None:
        names = [band.strip() for band in bands.split(",")]
        arguments["bands"] = [int(band) if band.isdecimal() else band for band in names]
    if scale is not None:
        arguments["scale"] = scale
    data = open_for("train", paths, **reading)
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    if checkpoint.exists():
        say(f"Resuming from {checkpoint}.")
    model = pyscene.fit(
        data,
        preset=preset,
        epochs=epochs,
        seed=seed,
        device=device,
        checkpoint=checkpoint,
        **arguments,
    )
    model.save(output)
    checkpoint.unlink(missing_ok=True)
    say(f"Wrote {output}.")


@options.reads_data
def add(
    path: options.Data,
    reading: options.Reading,
    model: options.Model,
    output: Copy = None,
) -> None:
    """Add images to a model's memory, without training."""
    if output:
        check_model_path(output)
    data = open_for("train", path, **reading)
    from pyscene.inference import editing

    with editing(model, output) as edited:
        changes = edited.add(data)
    report("\n".join(changes))
    counts = {
        "added": changes.added,
        "corrected": changes.corrected,
        "unchanged": changes.unchanged,
    }
    done = (f"{plural(len(names), 'image')} {what}" for what, names in counts.items() if names)
    say(f"{output or model}: {', '.join(done)}.")
    say(f"New classes: {', '.join(changes.new_classes) or 'none'}.")


def remove(
    names: Annotated[list[str], Argument(metavar="NAME...", help="`info --names` lists them.")],
    model: options.Model,
    output: Copy = None,
) -> None:
    """Take images or corrections out of a model's memory."""
    from pyscene.inference import editing

    with editing(model, output) as edited:
        edited.remove(names)
    say(f"Removed {plural(len(set(names)), 'image')} from {output or model}.")
    if restored := sorted(edited.fingerprints.keys() & set(names)):
        say(f"These were corrections, and have their earlier masks again: {', '.join(restored)}.")


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise InputError(f"--set {text}: expected NAME=JSON, such as neighbours=100")
    if name in ("data", "preset", "classes", "epochs", "seed", "device", "checkpoint", "progress"):
        raise InputError(f"--set {text}: {name} is not a setting; see `pyscene fit --help`")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value  # a bare word needs no quotes
