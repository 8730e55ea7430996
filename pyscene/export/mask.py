"""Masks as pyscene writes them: PNG files that carry their own class table."""

import io
import json
import struct
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo, putchunk

from pyscene.data.colors import Color
from pyscene.data.images import fingerprint
from pyscene.data.masks.pixels import METADATA_KEY
from pyscene.export import png
from pyscene.export.sidecars import replacing_raster
from pyscene.files import StrPath

_FILTER_UP = 2


def write_mask(
    path: StrPath,
    labels: np.ndarray,
    classes: Sequence[str],
    colors: Sequence[Color],
    *,
    drawn: bool = False,
) -> None:
    """Write H×W labels as a palette PNG, or a 16-bit one above 255 classes.

    Unlabelled pixels take the highest value, 255 or 65,535. An existing file is replaced only if
    it is such a mask and is unchanged, so never a photo or a mask that somebody drew. One that
    is `drawn` is a person's work, which only another drawn mask replaces.
    """
    with replacing_raster(Path(path), partial(png.inspect, drawn=drawn)) as temporary:
        save_mask(temporary, labels, classes, colors, **({"drawn": True} if drawn else {}))


def save_mask(
    path: Path, labels: np.ndarray, classes: Sequence[str], colors: Sequence[Color], **more: Any
) -> None:
    """Write straight to `path`, with `more` in the metadata."""
    ids = np.asarray(labels).astype(id_type(classes))
    mask = with_palette(ids, colors) if ids.dtype == np.uint8 else Image.fromarray(ids)
    metadata = {**class_table(classes, colors), "labels": fingerprint(ids), **more}
    path.write_bytes(encode_png(mask, metadata))


def with_palette(ids: np.ndarray, colors: Sequence[Color]) -> Image.Image:
    picture = Image.fromarray(ids)
    picture.putpalette(np.asarray(colors, np.uint8).tobytes().ljust(768, b"\xff"))
    return picture


def confidence_bytes(labels: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """From 1 to 255 for certain, and 0 where the image has no data."""
    parts = np.array_split(confidence, min(len(confidence), 64))  # each stays in the cache
    values = np.vstack([(part * 255 + 0.5).clip(1, 255).astype(np.uint8) for part in parts])
    return values * (labels >= 0) if labels.min() < 0 else values


def save_confidence(path: Path, values: np.ndarray, record: dict[str, Any]) -> None:
    """A grey PNG. Pillow would try four filters on each row, which takes as long as labelling."""
    rows = np.insert(np.diff(values, axis=0, prepend=np.uint8(0)), 0, _FILTER_UP, axis=1)
    text = json.dumps({"labels": fingerprint(values), "record": record})
    with path.open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        putchunk(file, b"IHDR", struct.pack(">IIB4x", *values.shape[::-1], 8))
        putchunk(file, b"tEXt", f"{METADATA_KEY}\0{text}".encode())
        putchunk(file, b"IDAT", zlib.compress(rows.tobytes(), 1))
        putchunk(file, b"IEND")


def id_type(classes: Sequence[str]) -> np.dtype[Any]:
    return np.dtype(np.uint8 if len(classes) <= 255 else np.uint16)


def class_table(classes: Sequence[str], colors: Sequence[Color]) -> dict[str, Any]:
    return {"classes": list(classes), "colors": np.asarray(colors, np.uint8).tolist()}


def encode_png(picture: Image.Image, metadata: Any = None) -> bytes:
    info = PngInfo()
    if metadata:
        info.add_text(METADATA_KEY, json.dumps(metadata), zip=True)
    picture.save(stream := io.BytesIO(), "PNG", pnginfo=info, compress_type=zlib.Z_RLE)
    return stream.getvalue()
