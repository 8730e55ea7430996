"""A tiled TIFF mask with its image's georeference, written a strip at a time."""

import errno
import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from pyscene.checksums import append_checksum, file_has_checksum
from pyscene.data.colors import Color
from pyscene.data.masks.pixels import METADATA_KEY
from pyscene.data.rasters import Raster, open_tiff, strips
from pyscene.export.mask import class_table, id_type
from pyscene.export.overwrite import Record

_DESCRIPTION = "TIFFTAG_IMAGEDESCRIPTION"
_LAYOUT = {"count": 1, "tiled": True, "compress": "deflate", "bigtiff": "if_safer"}


def save(
    path: Path,
    image: Raster,
    parts: Iterable[tuple[int, np.ndarray]],
    classes: Sequence[str],
    colors: Sequence[Color],
    record: Callable[[], Record],
) -> None:
    """`parts` are each strip's top row and labels, in order. `record` is called after them."""
    (height, width), dtype = image.shape, id_type(classes)
    profile = {"height": height, "width": width, "dtype": dtype, "nodata": np.iinfo(dtype).max}
    written = hashlib.sha256()
    with suppress(OSError):  # GDAL does not say why a write failed, nor always that it did
        with open_tiff(path, "w", **profile, **_LAYOUT, **image.georeference) as mask:
            if dtype == np.uint8:
                mask.write_colormap(1, dict(enumerate(colors)))
            for top, labels in parts:
                ids = labels.astype(dtype, order="C")
                mask.write(ids, 1, window=((top, top + len(ids)), (0, width)))
                written.update(ids.data)
            metadata = {**class_table(classes, colors), "record": record()}
            mask.update_tags(**{_DESCRIPTION: json.dumps({METADATA_KEY: metadata})})
        if _hash_of_labels(path) == written.digest() and _record_in(path) == metadata["record"]:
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
    with open_tiff(path) as mask:
        description = mask.tags().get(_DESCRIPTION)
    return description and json.loads(description)[METADATA_KEY]["record"]


def _hash_of_labels(path: Path) -> bytes:
    digest = hashlib.sha256()
    with open_tiff(path) as mask:
        for rows in strips(mask.height):
            digest.update(mask.read(1, window=(rows, (0, mask.width))).data)
    return digest.digest()
