"""Find models by name or path, and edit their files safely."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyscene.devices import Device
from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.model.model import Model
from pyscene.model.serialization import BUNDLED_FOLDER, read_model

BUNDLED = ("outdoor", "outdoor-dinov2")


def load(model: StrPath, device: Device = None) -> Model:
    """Open a model file, or a bundled model by name."""
    return Model(read_model(_locate(model)), device)


def label(image: Any, model: StrPath | Model = "outdoor", device: Device = None) -> Any:
    """Give every pixel of an image a class.

    Args:
        image: A path, a PIL image, an H×W(×C) NumPy or CuPy array, or a C×H×W tensor. A list of
            them is labelled in batches; their sizes may differ.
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
        status = path.stat()
        model = _cached(path, status.st_ino, status.st_mtime_ns, status.st_size)
    return model.label(image, device)


@contextmanager
def editing(model: StrPath, output: StrPath | None = None) -> Iterator[Model]:
    """Load a model, and save it after the block. Two edits of one file take turns."""
    from filelock import FileLock

    if output is None and model in BUNDLED:
        raise InputError(f"The bundled model {model} never changes in place. Name an output file.")
    source = _locate(model)
    target = Path(source if output is None else output).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name(f".{target.name}.lock")):
        edited = load(source)
        yield edited
        edited.save(target)


def _locate(model: StrPath) -> Path:
    path = BUNDLED_FOLDER / f"{model}.safetensors" if model in BUNDLED else Path(model)
    if not path.is_file():
        raise InputError(f"{model} is neither a model file nor one of: {', '.join(BUNDLED)}.")
    return path


@functools.lru_cache(maxsize=2)
def _cached(path: Path, *version: int) -> Model:
    """``version`` changes with the file, so a model that was saved again is read again."""
    return load(path)
