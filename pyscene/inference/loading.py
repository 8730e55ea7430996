"""Find models by name or path, and edit their files safely."""

import fcntl
import functools
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from pyscene.catalog import BUNDLED, BUNDLED_FOLDER, check_model_path
from pyscene.devices import Device
from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.inference.model import Model
from pyscene.model.serialization import read_model


def load(model: StrPath, device: Device = None) -> Model:
    """Open a model.

    Args:
        model: The path of a model's file, or a bundled name: "outdoor" or "outdoor-dinov2".
        device: By default a GPU that the kernels were built for, else the CPU.

    Returns:
        A ``Model``.

    Example:
        >>> import pyscene
        >>> pyscene.load("outdoor").classes[:3]
        ('awning', 'balcony', 'bird')
    """
    return Model(read_model(_locate(model)), device)


def label(image: Any, model: StrPath | Model = "outdoor", device: Device = None) -> Any:
    """Give every pixel of an image a class.

    Args:
        image: A path, a PIL image, an H×W(×C) NumPy or CuPy array, a C×H×W tensor, or
            ``Features``. A list of them is labelled in batches; their sizes may differ.
        model: A bundled name, a path or a model.
        device: By default the image's GPU, else a GPU that the kernels were built for, else the
            CPU.

    Returns:
        A ``Result``, or a list of them for a list.

    Example:
        >>> import pyscene, skimage.data
        >>> result = pyscene.label(skimage.data.rocket())
        >>> result.labels.shape, result.classes[result.labels[50, 200]]
        ((427, 640), 'sky')
    """
    if not isinstance(model, Model):
        path = _locate(model).resolve()
        model = _cached(path, _version(path))
    return model.label(image, device)


@contextmanager
def editing(model: StrPath, output: StrPath | None = None) -> Iterator[Model]:
    """Load a model, and save it after the block. Two edits of one file take turns."""
    if output is None and model in BUNDLED:
        raise InputError(f"The bundled model {model} never changes in place. Name an output file.")
    source = _locate(model)
    target = Path(source if output is None else output).resolve()
    check_model_path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with suppress(OSError):  # network file systems may have no locks, so we also look below
            stack.callback(os.close, folder := os.open(target.parent, os.O_RDONLY))
            fcntl.flock(folder, fcntl.LOCK_EX)
        version, edited = _version(target), load(source)
        yield edited
        if _version(target) != version:
            raise InputError(f"{target} was changed by another program meanwhile. Try again.")
        edited.save(target)


def _version(path: Path) -> tuple[int, ...]:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size
    return ()


def _locate(model: StrPath) -> Path:
    path = BUNDLED_FOLDER / f"{model}.safetensors" if model in BUNDLED else Path(model)
    if not path.is_file():
        raise InputError(f"{model} is neither a model file nor one of: {', '.join(BUNDLED)}.")
    return path


@functools.lru_cache(maxsize=2)
def _cached(path: Path, version: object) -> Model:
    """``version`` changes with the file, so a model that was saved again is read again."""
    return load(path)
