"""TIFF images, read through GDAL a strip of rows at a time, so that they may be of any size."""

import io
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import numpy as np
from PIL import Image

from pyscene.data.depth import as_uint8
from pyscene.data.limits import MAX_SIDE
from pyscene.errors import InputError

STRIP_ROWS = 256
# GDAL's own cache is a twentieth of the machine's memory, and it lists each file's folder.
_GDAL = {"GDAL_CACHEMAX": 128 << 20, "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE"}
_PLAIN = (0, 1, 2, 3, 6)  # photometric interpretations: two of grey, RGB, palette and YCbCr
_OPENING = threading.Lock()  # warning filters are global


def is_tiff(start: bytes) -> bool:
    return start[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def strips(height: int, rows: int = STRIP_ROWS) -> Iterator[tuple[int, int]]:
    return ((top, min(top + rows, height)) for top in range(0, height, rows))


@contextmanager
def open_tiff(source: Path | bytes, mode: str = "r", **profile: Any) -> Iterator[Any]:
    """A rasterio dataset."""
    import rasterio

    with rasterio.Env(**_GDAL), ExitStack() as stack:
        with _OPENING, warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            if isinstance(source, bytes):
                dataset = stack.enter_context(rasterio.MemoryFile(source)).open(driver="GTiff")
            else:
                dataset = rasterio.open(**_place(source), mode=mode, driver="GTiff", **profile)
        with dataset:
            yield dataset


@contextmanager
def open_raster(source: Path | bytes, name: str) -> Iterator["Raster"]:
    from tifffile import TiffFile

    with ExitStack() as stack:
        with _reading(name):
            dataset = stack.enter_context(open_tiff(source))
            with TiffFile(io.BytesIO(source) if isinstance(source, bytes) else source) as tiff:
                raster = Raster(dataset, tiff.pages.first, name)
        yield raster


class Raster:
    """The first picture of a TIFF file, upright.

    Attributes:
        shape: Its height and width.
        georeference: What places it on the ground, as arguments for a new dataset. May be empty.
        nodata: The value of pixels that show nothing, or None.
        is_plain: Whether `read` gives its colours. Those of print formats are left to Pillow.
    """

    def __init__(self, dataset: Any, page: Any, name: str) -> None:
        if max(dataset.shape) > MAX_SIDE:
            raise InputError(f"{name}: has a side over the limit of {MAX_SIDE:,} pixels")
        self.name, self.is_tiled, self.georeference = name, page.is_tiled, _georeference(dataset)
        is_premultiplied = 1 in page.extrasamples and not self.georeference
        self.is_plain = page.photometric in _PLAIN and not is_premultiplied
        self.is_plain &= page.bitspersample not in (2, 4) or page.colormap is not None
        # A georeference describes the pixels as stored, and maps show them so.
        orientation = 1 if self.georeference else page.tags.valueof("Orientation", 1)
        self._transposed = orientation in (5, 6, 7, 8)
        self._upended, self._mirrored = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
        self.shape: tuple[int, int] = dataset.shape[:: -1 if self._transposed else 1]

        roles = [role.name for role in dataset.colorinterp]
        self._bands = [roles.index(role) + 1 for role in ("red", "green", "blue") if role in roles]
        if len(self._bands) < 3:
            self._bands = [1, 2, 3] if dataset.count >= 3 else [1]
        self.nodata, self._dataset, self._palette = dataset.nodata, dataset, _palette(dataset)

    def read(self, top: int, bottom: int) -> np.ndarray:
        """These rows as rows×width×3 bytes. All rows of an image are scaled alike."""
        values = self._values(top, bottom)
        if self._palette is not None:
            return self._palette[values[..., 0]]
        if values.dtype != np.uint8:
            values = as_uint8(self._blanked(values), self.name, self._span)
        return np.ascontiguousarray(values.repeat(3, 2) if len(self._bands) == 1 else values)

    def without_data(self, top: int, bottom: int) -> np.ndarray:
        """Which pixels of these rows hold the nodata value, or lie outside a map's own mask."""
        dataset = self._dataset
        empty = np.zeros((bottom - top, self.shape[1]), bool)
        if self.nodata is not None or "float" in dataset.dtypes[0]:
            empty |= self._is_nodata(self._values(top, bottom))
        if self.georeference and "per_dataset" in (f.name for f in dataset.mask_flag_enums[0]):
            with _reading(self.name):
                empty |= dataset.read_masks(1, window=((top, bottom), (0, dataset.width))) == 0
        return empty

    def preview(self, side: int) -> np.ndarray:
        """The image reduced by a whole factor, until neither side is longer than `side`."""
        factor = -(-max(self.shape) // side)
        parts = strips(self.shape[0], factor * max(STRIP_ROWS // factor, 1))
        reduced = (Image.fromarray(self.read(*rows)).reduce(factor) for rows in parts)
        return np.vstack([np.asarray(part) for part in reduced])

    @cached_property
    def _span(self) -> tuple[float, float]:
        parts = (self._blanked(self._values(*strip)) for strip in strips(self.shape[0]))
        lows, highs = zip(*((part.min(), part.max()) for part in parts), strict=True)
        return min(lows), max(highs)

    def _values(self, top: int, bottom: int) -> np.ndarray:
        height, width = self.shape
        rows = (height - bottom, height - top) if self._upended else (top, bottom)
        window = ((0, width), rows) if self._transposed else (rows, (0, width))
        with _reading(self.name):
            planes = self._dataset.read(self._bands, window=window)
        values = planes.T if self._transposed else planes.transpose(1, 2, 0)
        return values[:: -1 if self._upended else 1, :: -1 if self._mirrored else 1]

    def _is_nodata(self, values: np.ndarray) -> np.ndarray:
        empty = np.zeros(values.shape[:2], bool)
        if self.nodata is not None:
            empty |= (values == self.nodata).all(axis=2)
        if values.dtype.kind == "f":
            empty |= np.isnan(values).any(axis=2)
        return empty

    def _blanked(self, values: np.ndarray) -> np.ndarray:
        values[self._is_nodata(values)] = 0
        return values


def _place(path: Path) -> dict[str, Any]:
    """GDAL takes only UTF-8 names. Any other goes by its escaped form, and Python opens it."""

    def opener(name: str, mode: str = "rb") -> Any:
        return Path(os.fsdecode(unquote_to_bytes(name))).open(mode)

    if str(path := path.absolute()).isprintable():
        return {"fp": path}
    return {"fp": quote(bytes(path)), "opener": opener}


def _georeference(dataset: Any) -> dict[str, Any]:
    points, crs = dataset.gcps
    parts = {
        "crs": dataset.crs or crs,
        "transform": not dataset.transform.is_identity and dataset.transform,
        "gcps": points,
        "rpcs": dataset.rpcs,
    }
    return {name: part for name, part in parts.items() if part}


def _palette(dataset: Any) -> np.ndarray | None:
    """The colour of each value. GDAL also gives one for 1-bit and for white-is-zero images."""
    if dataset.colorinterp[0].name == "palette":
        return np.array([color[:3] for color in dataset.colormap(1).values()], np.uint8)
    return None


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError) as error:
        reason = error.__cause__ or error
        raise InputError(f"{name}: the image is damaged or cut off ({reason})") from error
