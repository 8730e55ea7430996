"""The values in one mask file, as ids or as colours."""

import json
from collections.abc import Collection
from typing import Any

import numpy as np
from PIL import Image

from pyscene.data.colors import Color, pack
from pyscene.data.images import open_picture
from pyscene.data.names import IGNORE
from pyscene.data.tables import Row, Table
from pyscene.data.tree import File
from pyscene.errors import InputError

METADATA_KEY = "pyscene"
# Two values beyond 0xRRGGBB.
CLEAR = 1 << 24  # the untouched part of a transparent layer
SMUDGED = CLEAR + 1  # a JPEG pixel that is near no colour of the table
GREY = 0x010101
_DESCRIPTION_TAG = 270
_JPEG_TOLERANCE = 48  # a distance in RGB


def open_mask(file: File) -> Image.Image:
    picture = open_picture(file)
    if picture.format == "TIFF" and getattr(picture, "is_animated", False):
        raise InputError(f"{file}: has several pages, but a mask is one picture of class ids")
    if picture.mode == "F":
        values = np.asarray(picture)
        if not (np.isfinite(values) & (values == np.rint(values))).all():
            raise InputError(f"{file}: holds fractions, but a mask holds class ids")
        return picture.convert("I")
    return picture


def is_lossy(mask: Image.Image) -> bool:
    return mask.format in ("JPEG", "MPO")


def has_ids(mask: Image.Image) -> bool:
    return mask.getbands()[0] in "1LPI" and not is_lossy(mask)


def ids_of(mask: Image.Image) -> np.ndarray:
    """Palette indices or grey values. A 1-bit mask gives 0 and 255."""
    values = np.asarray(mask.convert("L") if mask.mode == "1" else mask)
    return values[..., 0] if values.ndim == 3 else values


def colors_of(mask: Image.Image, table_colors: Collection[Color] = ()) -> np.ndarray:
    """Each pixel as 0xRRGGBB. A JPEG's pixels are first moved to the table's nearest colour."""
    words = np.frombuffer(mask.convert("RGBA").tobytes(), ">u4").reshape(mask.size[::-1])
    values = (words >> 8).astype(np.int32)
    if mask.mode == "RGBA":
        values[words == 0] = CLEAR
    return _snapped(values, list(table_colors)) if is_lossy(mask) else values


def channels(values: np.ndarray) -> np.ndarray:
    """N packed colours as N×3 floats."""
    return (values[:, None] >> [16, 8, 0] & 255).astype(float)


def metadata_of(mask: Image.Image) -> Any:
    """What pyscene wrote into a PNG's text or a TIFF's description, or None."""
    description = getattr(mask, "tag_v2", {}).get(_DESCRIPTION_TAG, "")
    if str(description).startswith(f'{{"{METADATA_KEY}":'):
        return json.loads(description)[METADATA_KEY]
    return json.loads(mask.info.get(METADATA_KEY, "null"))


def embedded_table(mask: Image.Image, file: File) -> Table | None:
    """The class table in a mask that pyscene wrote."""
    with file.expecting("pyscene metadata"):
        if (metadata := metadata_of(mask)) is None:
            return None
        named = enumerate(zip(metadata["classes"], metadata["colors"], strict=True))
        rows = [Row(str(name), i, tuple(bytes([r, g, b]))) for i, (name, (r, g, b)) in named]  # type: ignore[arg-type]
    return Table((Row(IGNORE, 255 if len(rows) <= 255 else 0xFFFF), *rows), str(file))


def _snapped(values: np.ndarray, colors: list[Color]) -> np.ndarray:
    from scipy.spatial import KDTree

    seen, places = np.unique(values, return_inverse=True)
    distances, nearest = KDTree(colors).query(channels(seen), k=2)
    sure = distances[:, 0] <= np.minimum(_JPEG_TOLERANCE, distances[:, 1] / 2)
    packed = np.array([pack(color) for color in colors], np.int32)
    return np.where(sure, packed[nearest[:, 0]], SMUDGED)[places].reshape(values.shape)
