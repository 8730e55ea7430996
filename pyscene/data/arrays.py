"""A dataset of (image, labels) pairs that the caller holds."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pyscene.data.colors import class_colors
from pyscene.data.dataset import Dataset, Entry, Sample
from pyscene.data.images import fingerprint, read_bands
from pyscene.data.limits import check_class_count
from pyscene.data.masks.pixels import NODATA, open_mask
from pyscene.data.names import tidy
from pyscene.data.tree import File
from pyscene.errors import InputError


def from_pairs(pairs: Iterable[Any], classes: Sequence[str] | None) -> Dataset:
    """Samples keep their names. A pair is named by a hash of its image."""
    if not isinstance(pairs, Iterable):
        raise InputError(
            f"data is a dataset, a path or (image, labels) pairs, not {type(pairs).__name__}"
        )
    if classes is None or isinstance(classes, str):
        raise InputError("(image, labels) pairs need their class names, as classes=[...]")
    names = tuple(map(tidy, classes))
    check_class_count(len(names), "classes")
    if len(set(names)) < len(names) or not all(names):
        raise InputError(f"class names must differ and not be empty: {list(classes)}")

    found, problems, has_ones = [], [], False
    for index, pair in enumerate(pairs):
        if not isinstance(pair, Sample) and not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InputError(f"item {index} is not (image, labels); give a list of such pairs")
        try:
            image = partial(_image, pair[-2])
            name = pair.name if isinstance(pair, Sample) else f"image-{fingerprint(image())}"
            given: Any = pair[-2]  # a file may name its bands
            source = File.at(given) if isinstance(given, str | os.PathLike) else image
            has_ones |= bool((_ids(pair[-1]) == 1).any())
            found.append((name, source, pair[-1], f"the mask of pair {index}"))
        except InputError as error:
            problems.append(f"pair {index}: {error}")
    # As in mask files, 255 is unlabelled unless two classes come as 0 and 255.
    meaning = 255 if len(names) > 255 else 1 if len(names) == 2 and not has_ones else -1
    entries = [
        Entry(name, image, partial(_labels, labels, where, len(names), meaning), where)
        for name, image, labels, where in found
    ]
    return Dataset("pairs", names, class_colors(names), entries, "-1", problems=problems)


def _image(given: Any) -> np.ndarray:
    if hasattr(given, "permute") and given.ndim == 3:  # a torch tensor is C×H×W
        given = given.permute(1, 2, 0)
    return read_bands(_on_host(given))


def _ids(given: Any) -> np.ndarray:
    if isinstance(given, str | os.PathLike):
        if (mask := open_mask(File.at(given))).kind == "colour":
            raise InputError(f"{given}: holds colours and not ids; read it with open_dataset")
        return np.where(mask.values == NODATA, np.int8(-1), mask.values)
    if np.ma.isMaskedArray(given) and given.dtype.kind in "biu":
        given = np.ma.filled(given.astype(np.int64), -1)
    ids = np.asarray(_on_host(given))
    if ids.dtype.kind not in "biu" or ids.ndim != 2:
        raise InputError(f"labels must be H×W integers, not {ids.shape} {ids.dtype}")
    return ids


def _on_host(given: Any) -> Any:
    if hasattr(given, "numpy"):
        return given.numpy(force=True)
    return given.get() if hasattr(given, "__cuda_array_interface__") else given


def _labels(given: Any, where: str, count: int, for_255: int, _size: tuple[int, int]) -> np.ndarray:
    labels = _ids(given).astype(np.int64)
    labels[labels == 255] = for_255
    if (wrong := labels[(labels < -1) | (labels >= count)]).size:
        raise InputError(
            f"{where} has label {wrong[0]}, but with {count} classes labels run from 0 to "
            f"{count - 1}, and -1 is unlabelled"
        )
    return labels
