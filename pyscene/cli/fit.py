"""pyscene fit, add and remove"""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pyscene
from pyscene.cli import options
from pyscene.cli.terminal import report, say
from pyscene.data.names import plural
from pyscene.data.opening import open_for
from pyscene.errors import InputError

Copy = Annotated[
    Path | None,
    Option("--output", "-o", metavar="MODEL", help="Write here, and leave --model as it is."),
]


@options.reads_data
def fit(
    path: options.Data,
    reading: options.Reading,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    preset: Annotated[str | None, Option(metavar="P", help="`pyscene info` lists them.")] = None,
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
    _check_output(output)
    arguments = dict(map(_setting, settings or []))
    if preset:
        arguments["preset"] = preset
    if scale is not None:
        arguments["scale"] = scale
    data = open_for("train", path, **reading)
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    if checkpoint.exists():
        say(f"Resuming from {checkpoint}.")
    model = pyscene.fit(
        data, epochs=epochs, seed=seed, device=device, checkpoint=checkpoint, **arguments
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
    _check_output(output)
    data = open_for("train", path, **reading)
    from pyscene.model import editing

    with editing(model, output) as edited:
        known = len(edited.classes)
        names = edited.add(data)
    report("\n".join(names))
    say(f"Added {plural(len(names), 'image')} to {output or model}.")
    if new := edited.classes[known:]:
        say(f"New classes: {', '.join(new)}.")


def remove(
    names: Annotated[list[str], Argument(metavar="NAME...", help="`info --names` lists them.")],
    model: options.Model,
    output: Copy = None,
) -> None:
    """Remove images from a model's memory."""
    _check_output(output)
    from pyscene.model import editing

    with editing(model, output) as edited:
        edited.remove(names)
    say(f"Removed {plural(len(set(names)), 'image')} from {output or model}.")


def _check_output(output: Path | None) -> None:
    if output:
        options.check_writable(output)
        if output.exists() and output.stat().st_size:
            with output.open("rb") as file:  # safetensors: eight bytes of length, then JSON
                if file.read(9)[8:] != b"{":
                    raise InputError(f"{output}: exists and is not a model; name another file")


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise InputError(f"--set {text}: expected NAME=JSON, such as neighbours=100")
    if name in ("data", "preset", "classes", "epochs", "seed", "device", "checkpoint"):
        raise InputError(f"--set {text}: {name} is not a setting; see `pyscene fit --help`")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value  # a bare word needs no quotes
