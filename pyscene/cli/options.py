"""Arguments that several commands share."""

import tempfile
from enum import Enum
from pathlib import Path
from typing import Annotated

from PIL import Image
from typer import Argument, Option

from pyscene.errors import InputError
from pyscene.files import atomic_write


class UndrawnAs(str, Enum):
    background = "background"
    unlabelled = "unlabelled"


Data = Annotated[Path, Argument(metavar="DATA", help="A folder or a zip of labelled images.")]
Model = Annotated[str, Option("--model", "-m", metavar="M", help="A model file or a bundled name.")]
Device = Annotated[str | None, Option(metavar="D", help="cpu, cuda or cuda:N. [default: the best]")]
Split = Annotated[str | None, Option(metavar="S", help="The split to take, such as train or val.")]
Images = Annotated[Path | None, Option(metavar="DIR", help="The folder of the images.")]
Masks = Annotated[Path | None, Option(metavar="DIR", help="The folder of the masks.")]
Classes = Annotated[
    str | None,
    Option(metavar="TABLE", help="A class table's file, or names from id 0 such as road,car,sky."),
]
Unlabelled = Annotated[
    list[str] | None,
    Option(
        "--unlabelled",
        "--unlabeled",
        metavar="VALUE",
        help="An id, a colour or a class name that means no label. Can be repeated.",
    ),
]
Undrawn = Annotated[UndrawnAs, Option(help="What the pixels outside every drawn shape are.")]


def check_writable(path: Path) -> None:
    """Find out before the work, and not after it, that a file cannot be written."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name a file to write")
    try:
        existing = next(folder for folder in path.absolute().parents if folder.exists())
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror})") from error


def check_picture_path(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"{path}: a picture's name must end in .png or .jpg")
    check_writable(path)


def save_picture(picture: Image.Image, path: Path) -> None:
    with atomic_write(path) as temporary:
        picture.save(temporary, quality=92, subsampling=0)
