"""Writes that have reached the disk when they return, and masks as bytes."""

import io
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from pyscene.data.colors import from_hex
from pyscene.data.images import open_picture
from pyscene.data.tree import File
from pyscene.errors import InputError
from pyscene.files import atomic_write

UNLABELLED = 255


class Conflict(InputError):
    """An edit was made to a version that is no longer the latest, so it is refused."""


def write(path: Path, content: bytes) -> None:
    make_folder(path.parent)
    with atomic_write(path) as temporary:
        write_at(temporary, 0, content)
    sync_folder(path.parent)


def write_at(path: Path, offset: int, content: bytes) -> None:
    """Replace all that follows `offset`, such as the part of a line that a full disk left."""
    with path.open("ab") as stream:
        stream.truncate(offset)
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    """A new name survives a power cut only once its folder is written."""
    with suppress(OSError):  # some network file systems cannot, and need not
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_ids(path: Path, ids: np.ndarray, colors: Sequence[str]) -> None:
    """A palette PNG without the mark of a prediction, so that `label` never overwrites it."""
    picture, stream = Image.fromarray(ids), io.BytesIO()
    picture.putpalette(b"".join(bytes(from_hex(color)) for color in colors).ljust(768, b"\xff"))
    picture.save(stream, "PNG", compress_level=1)
    write(path, stream.getvalue())


def read_ids(path: Path) -> np.ndarray:
    picture = open_picture(File.at(path))
    if picture.mode not in ("P", "L"):
        raise InputError(f"{path}: holds no class ids; save it as a palette or 8-bit grey PNG")
    return np.asarray(picture)
