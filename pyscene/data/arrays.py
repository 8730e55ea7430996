"""A dataset of (image, labels) pairs that are already in memory."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pyscene.data.colors import class_colors
from pyscene.data.dataset import Dataset, Entry, Sample
from pyscene.data.images import fingerprint, read_image
from pyscene.data.limits import MAX_CLASSES
from pyscene.data.names import tidy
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
    if len(names) > MAX_CLASSES:
        raise InputError(f"{len(names):,} classes is over the limit of {MAX_CLASSES:,}")
    if len(set(names)) < len(names) or not all(names):
        raise InputError(f"class names must differ and not be empty: {list(classes)}")
    data = Dataset("arrays", names, class_colors(names), [], "-1")
    for index, pair in enumerate(pairs):
        where = f"pair {index}"
        if not isinstance(pair, Sample) and not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InputError(f"{where} is not (image, labels); give a list of such pairs")
        image, labels = partial(read_image, pair[-2]), partial(_labels, pair[-1], where, len(names))
        try:
            name = pair.name if isinstance(pair, Sample) else f"image-{fingerprint(image())}"
            data.entries.append(Entry(name, image, labels, f"the mask of {where}"))
        except InputError as error:
            data.problems.append(f"{where}: {error}")
    return data


def _labels(given: Any, where: str, count: int, _size: tuple[int, int]) -> np.ndarray:
    labels = np.asarray(given)
    if labels.dtype.kind not in "biu" or labels.ndim != 2:
        raise InputError(f"{where}: labels must be H×W integers, not {labels.shape} {labels.dtype}")
    labels = labels.astype(np.int64)
    if (wrong := labels[(labels < -1) | (labels >= count)]).size:
        raise InputError(
            f"{where}: has label {wrong[0]}, but with {count} classes labels run from 0 to "
            f"{count - 1}, and -1 is unlabelled"
        )
    return labels
