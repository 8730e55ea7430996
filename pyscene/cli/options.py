"""Arguments that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

Data = Annotated[Path, Argument(metavar="DATA", help="A folder or a zip of labelled images.")]
Model = Annotated[str, Option("--model", "-m", metavar="M", help="A model file or a bundled name.")]
Device = Annotated[str | None, Option(metavar="D", help="cpu, cuda or cuda:N. [default: the best]")]
Reading = dict[str, Any]


def _reading_options(
    split: Annotated[
        str | None, Option(metavar="S", help="The split to take, such as val.")
    ] = None,
    images: Annotated[Path | None, Option(metavar="DIR", help="The folder of the images.")] = None,
    masks: Annotated[Path | None, Option(metavar="DIR", help="The folder of the masks.")] = None,
    classes: Annotated[
        str | None,
        Option(metavar="TABLE", help="A class table's file, or names from id 0: road,car,sky."),
    ] = None,
    unlabelled: Annotated[
        list[str] | None,
        Option(
            "--unlabelled",
            "--unlabeled",
            metavar="VALUE",
            help="An id, a colour or a class name that means no label. Can be repeated.",
        ),
    ] = None,
    undrawn: Annotated[
        Literal["background", "unlabelled"] | None,
        Option(
            help="What the pixels outside every drawn shape are. [default: background, but "
            "unlabelled for a model without that class]"
        ),
    ] = None,
    instances: Annotated[
        bool,
        Option(
            "--instances", help="Masks hold an id for each object: read objects against background."
        ),
    ] = False,
    layout: Annotated[
        str | None,
        Option(metavar="NAME", help="Which to read where images are labelled twice, such as coco."),
    ] = None,
    attribute: Annotated[
        str | None, Option(metavar="NAME", help="The attribute that holds a GIS polygon's class.")
    ] = None,
) -> Reading:
    return locals()


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `open_dataset`, which it receives together as `reading`."""
    own = [p for p in signature(command).parameters.values() if p.name != "reading"]
    shared = signature(_reading_options).parameters

    @wraps(command)
    def wrapper(**arguments: Any) -> None:
        reading = _reading_options(**{name: arguments.pop(name) for name in shared})
        command(**arguments, reading=reading)

    wrapper.__signature__ = Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    return wrapper
