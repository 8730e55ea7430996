"""A tiled TIFF of one band with its image's georeference, written a strip at a time."""

import errno
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from pyscene.checksums import append_checksum, file_has_checksum
from pyscene.data.colors import Color
from pyscene.data.masks.pixels import METADATA_KEY
from pyscene.data.rasters import strips
from pyscene.data.tiffs import open_tiff
from pyscene.export.mask import class_table, id_type
from pyscene.export.overwrite import Record

_DESCRIPTION = "TIFFTAG_IMAGEDESCRIPTION"
_LAYOUT: dict[str, Any] = {"count": 1, "tiled": True, "compress": "deflate", "bigtiff": "if_safer"}


@contextmanager
def writer(
    path: Path,
    shape: tuple[int, int],
    georeference: dict[str, Any],
    record: Callable[[], Record],
    classes: Sequence[str] = (),
    colors: Sequence[Color] = (),
) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Yield a function of a strip's top row and values, in order. `record` is called after them.

    With `classes` it is a mask, whose highest value is nodata. Without, it holds bytes and 0 is.
    """
    (height, width), dtype, written = shape, id_type(classes), hashlib.sha256()
    profile = {"height": height, "width": width, "dtype": dtype, **_LAYOUT, **georeference}
    profile |= {"nodata": np.iinfo(dtype).max} if classes else {"nodata": 0, "zlevel": 1}

    def write(top: int, values: np.ndarray) -> None:
        values = values.astype(dtype, order="C")
        file.write(values, 1, window=((top, top + len(values)), (0, width)))
        written.update(values.data)

    with suppress(OSError):  # GDAL does not say why a write failed, nor always that it did
        with open_tiff(path, "w", **profile) as file:
            if classes and dtype == np.uint8:
                file.write_colormap(1, dict(enumerate(colors)))
            yield write
            metadata = {**(class_table(classes, colors) if classes else {}), "record": record()}
            file.update_tags(**{_DESCRIPTION: json.dumps({METADATA_KEY: metadata})})
        if _hash_of_values(path) == written.digest() and _record_in(path) == metadata["record"]:
            append_checksum(path)
            return
    raise OSError(errno.EIO, "could not be written in full; is the disk full?")


def inspect(path: Path) -> Record | None:
    return _record_in(path) if file_has_checksum(path) else None


def read(path: Path, shape: tuple[int, int]) -> np.ndarray:
    """The labels, sampled down to a height and width."""
    with open_tiff(path) as mask:
        ids = mask.read(1, out_shape=shape).astype(np.int32)
        return np.where(ids == mask.nodata, -1, ids)


def _record_in(path: Path) -> Record | None:
    with open_tiff(path) as file:
        description = file.tags().get(_DESCRIPTION)
    return description and json.loads(description)[METADATA_KEY]["record"]


def _hash_of_values(path: Path) -> bytes:
    digest = hashlib.sha256()
    with open_tiff(path) as file:
        for rows in strips(file.height):
            digest.update(file.read(1, window=(rows, (0, file.width))).data)
    return digest.digest()
