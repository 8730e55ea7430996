"""TIFF images and masks, read a strip of rows at a time, so that they may be of any size."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pyscene.data.decoding import check_page, check_size, decoding, masked, upright, without_data
from pyscene.data.limits import MAX_SIDE
from pyscene.data.rgb import Stretch, is_opacity, sampling_step
from pyscene.data.tiffs import (
    MAX_BANDS,
    PALETTE,
    WHITE_IS_ZERO,
    Page,
    is_tiff,
    list_pages,
    open_header,
    open_tiff,
    read_array,
)
from pyscene.data.tree import File
from pyscene.errors import InputError

__all__ = ["Raster", "check_size", "masked", "open_raster", "open_tiff", "strips", "without_data"]

STRIP_ROWS = 256
_PRINT_FORMATS = (5, 8, 9, 10)  # the photometric interpretations of CMYK and three kinds of Lab
_RGB = ("red", "green", "blue")
_SIDECARS = (".tif.aux.xml", ".tif.msk", ".tfw", ".tifw", ".wld")


def strips(height: int, rows: int = STRIP_ROWS) -> Iterator[tuple[int, int]]:
    return ((top, min(top + rows, height)) for top in range(0, height, rows))


@contextmanager
def open_raster(
    source: File | Path | bytes, name: str, page: int | None = None
) -> Iterator["Raster"]:
    """Open a TIFF file. A stack needs a `page`, from 0."""
    with ExitStack() as stack:
        with decoding(name):
            raster = Raster(stack, *_with_sidecars(source, page), name, page)
        yield raster


class Raster:
    """One picture of a TIFF file, upright.

    Attributes:
        shape: Its height and width.
        pages: How many pictures the file has.
        georeference: What places it on the ground, as arguments for a new dataset. May be empty.
        nodata: Each stored band's value for pixels that show nothing, or None.
        palette: The N×3 colours of an indexed picture, or None.
        lossy: The name of its compression if that changes values, else "".
        is_plain: Whether it is decoded by strips. Print formats are decoded whole.
    """

    def __init__(
        self,
        stack: ExitStack,
        source: Path | bytes,
        sidecars: dict[str, bytes],
        name: str,
        page: int | None,
    ) -> None:
        pages = list_pages(source, keep=bool(page))
        self.name, self.pages, self._source = name, len(pages), source
        self._number = check_page(page, len(pages), name)
        self.page: Page = pages[self._number]
        if len(self.page.directories) > MAX_BANDS:
            raise InputError(
                f"{name}: {len(self.page.directories)} channels is over the limit of {MAX_BANDS}; "
                "if they are slices or frames, mark them so (in ImageJ, under Image > Properties)"
            )
        is_simple = len(pages) == 1 and self.page.directories == (0,)
        self._datasets = [
            stack.enter_context(open_tiff(source, directory=offset))
            for offset in self.page.directories
        ]
        first = self._datasets[0]
        with open_header(source, sidecars) as header:
            self.georeference = _georeference(header)
            header = header if is_simple else first
            self.nodata: tuple[float | None, ...] = header.nodatavals * len(self._datasets)
            self._roles = [role.name for role in header.colorinterp] * len(self._datasets)
            self._names = self.page.names or tuple(text or "" for text in header.descriptions)
            self.palette = None
            if self._roles[0] == "palette" and self.page.photometric == PALETTE:
                self.palette = np.array(list(header.colormap(1).values()), np.uint8)[:, :3]
        if "complex" in first.dtypes[0]:
            raise InputError(f"{name}: holds complex numbers; save their amplitude")
        if max(first.shape) > MAX_SIDE:
            raise InputError(f"{name}: has a side over the limit of {MAX_SIDE:,} pixels")
        self.is_tiled, self.lossy = self.page.is_tiled, _lossy_codec(first)
        self.description: str = first.tags().get("TIFFTAG_IMAGEDESCRIPTION", "")
        self._mask = self._find_mask(stack, sidecars.get(".tif.msk", b""))

        # A georeference describes the pixels as stored, and maps show them so.
        self._orientation = 1 if self.georeference else self.page.orientation
        self.shape: tuple[int, int] = first.shape
        self._whole = self._decode_whole()
        self.is_plain = self._whole is None
        if self._whole is not None:
            self.shape, count = (len(self._whole), self._whole.shape[1]), self._whole.shape[2]
            self._roles, self.nodata, self._mask = ["undefined"] * count, (None,) * count, None
        if self._orientation in (5, 6, 7, 8):
            self.shape = self.shape[::-1]
        if len(self._roles) - ("alpha" in self._roles) > MAX_BANDS:
            raise InputError(
                f"{name}: {len(self._roles)} bands is over the limit of {MAX_BANDS}; "
                "keep some, as with `gdal_translate -b`"
            )

    @cached_property
    def band_names(self) -> tuple[str, ...]:
        """The name of each band of `read_bands`, or nothing if none has one."""
        roles, bands = self._roles, self._bands
        if any(self._names) and len(self._names) == len(roles):
            is_picture = len(bands) == 1 and self._datasets[0].dtypes[0] == "uint8"
            return () if is_picture else tuple(self._names[band] for band in bands)
        # A writer that took a measured band for alpha has only guessed at the colours too.
        if len(bands) > 3 and set(_RGB) <= set(roles) and all(roles[b] != "alpha" for b in bands):
            return tuple(roles[band] if roles[band] in _RGB else "" for band in bands)
        return ()

    def read_bands(self, top: int, bottom: int) -> np.ndarray:
        """These rows as `pyscene.data.read_bands` gives them: rows×width×C."""
        samples, alpha = self.read_samples(top, bottom)
        values, empty = np.ma.getdata(samples), np.ma.getmask(samples)
        if self.palette is not None and values.dtype == np.uint8 and values.shape[2] == 1:
            values = self.palette[values[..., 0]]
        elif values.dtype.kind == "u" and self.is_plain:
            white = (1 << self.page.bits) - 1
            if self.page.photometric == WHITE_IS_ZERO and len(self._datasets) == 1:
                values = white - values
            if self.page.bits < 8:
                values = values * np.uint8(255 // white)
        if values.dtype == np.uint8 and values.shape[2] == 1:
            values = values.repeat(3, 2)
        if alpha is not None and self.georeference:
            empty = empty | (alpha == 0)[..., None]
        return masked(np.ascontiguousarray(values), empty)

    def read_samples(self, top: int, bottom: int) -> tuple[np.ndarray, np.ndarray | None]:
        """These rows' stored samples, masked where they are nodata, and their alpha if any."""
        stored = self._stored(top, bottom)
        values = stored if self._bands == list(range(stored.shape[2])) else stored[..., self._bands]
        empty = ~np.isfinite(values) if values.dtype.kind == "f" else np.zeros(values.shape, bool)
        for index, band in enumerate(self._bands):
            if (nodata := self.nodata[band]) is not None:
                with np.errstate(over="ignore"):
                    empty[..., index] |= values[..., index] == nodata
        if values.dtype == np.uint8 and values.shape[2] == 3 and empty.any():
            empty[:] = empty.all(2, keepdims=True)  # in a photo, pure red is not partly missing
        if self._mask:
            empty |= self._upright(self._mask, top, bottom) == 0
        return masked(values, empty), None if self._alpha is None else stored[..., self._alpha]

    def read(self, top: int, bottom: int) -> np.ndarray:
        """These rows of the whole image's `to_rgb`: rows×width×3 bytes."""
        return self._stretch.apply(self.read_bands(top, bottom))

    def preview(self, side: int) -> np.ndarray:
        """The image reduced by a whole factor, until neither side is longer than `side`."""
        factor = -(-max(self.shape) // side)
        parts = strips(self.shape[0], factor * max(STRIP_ROWS // factor, 1))
        reduced = (Image.fromarray(self.read(*rows)).reduce(factor) for rows in parts)
        return np.vstack([np.asarray(part) for part in reduced])

    def stretch(self, as_photo: bool = False) -> Stretch:
        """What `to_rgb` does to the whole image."""
        sample, step = self.read_bands(0, 1), sampling_step(self.shape)
        if sample.dtype != np.uint8 or sample.shape[2] != 3:
            parts = strips(self.shape[0])
            sample = np.ma.vstack(
                [self.read_bands(a, b)[-a % step :: step, ::step].copy() for a, b in parts]
            )
        return Stretch.fit(sample, self.band_names, as_photo)

    @cached_property
    def _stretch(self) -> Stretch:
        return self.stretch()

    @cached_property
    def _alpha(self) -> int | None:
        """GDAL and tifffile mark any fourth band as alpha by default, so its values decide."""
        if "alpha" not in self._roles or len(self._datasets) > 1:
            return None
        band, parts = self._roles.index("alpha"), list(strips(self.shape[0], 64))
        step = sampling_step(self.shape)  # a large map is not read twice
        values = np.vstack(
            [self._stored(*rows)[::step, ::step, band].copy() for rows in parts[::step]]
        )
        return band if self.page.is_premultiplied or is_opacity(values) else None

    @cached_property
    def _bands(self) -> list[int]:
        bands = [band for band in range(len(self._roles)) if band != self._alpha]
        if sorted(self._roles[band] for band in bands) == sorted(_RGB):
            return [self._roles.index(color) for color in _RGB]
        return bands

    def _stored(self, top: int, bottom: int) -> np.ndarray:
        def read(window: Any) -> np.ndarray:
            if self._whole is not None:
                return self._whole[slice(*window[0]), slice(*window[1])].transpose(2, 0, 1)
            planes = [dataset.read(window=window) for dataset in self._datasets]
            return planes[0] if len(planes) == 1 else np.concatenate(planes)

        return self._upright(read, top, bottom)

    def _upright(self, read: Any, top: int, bottom: int) -> np.ndarray:
        (height, width), orientation = self.shape, self._orientation
        rows = (height - bottom, height - top) if orientation in (3, 4, 7, 8) else (top, bottom)
        with decoding(self.name):
            planes = read(window=(rows, (0, width))[:: -1 if orientation in (5, 6, 7, 8) else 1])
        return upright(planes.transpose(1, 2, 0), orientation)

    def _find_mask(self, stack: ExitStack, sidecar: bytes) -> Any:
        """How to read the validity mask, which lies inside the file or in `NAME.tif.msk`."""
        first = self._datasets[0]
        flags = [flag.name for flag in first.mask_flag_enums[0]]
        if flags == ["per_dataset"]:
            return partial(first.read_masks, [1])
        mask: Any = is_tiff(sidecar) and stack.enter_context(open_tiff(sidecar))
        return partial(mask.read, [1]) if mask and mask.shape == first.shape else None

    def _decode_whole(self) -> np.ndarray | None:
        page, source = self.page, self._source
        if page.place is not None:
            check_size(*self.shape[::-1], self.name)
            return np.atleast_3d(read_array(source, page))
        is_faded = page.is_premultiplied and not self.georeference and len(self._roles) == 4
        if page.photometric not in _PRINT_FORMATS and not (is_faded and page.bits == 8):
            return None
        check_size(*self.shape[::-1], self.name)
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as picture:
            picture.seek(self._number)
            self._orientation = 1  # Pillow turns it
            return np.array(picture.convert("RGB"))


def _with_sidecars(
    source: File | Path | bytes, page: int | None
) -> tuple[Path | bytes, dict[str, bytes]]:
    """A file's path or content, and the sidecars that GDAL is not to find by itself."""
    if isinstance(source, bytes):
        return source, {}
    file = source if isinstance(source, File) else File.at(source)
    if not file.member:
        mask = File.at(f"{file.location}.msk")
        return file.location, {".tif.msk": mask.read_bytes()} if mask.location.is_file() else {}
    archive, info = file.member
    stem, _, ending = info.filename.rpartition(".")
    names = {suffix: stem + suffix.replace(".tif.", f".{ending}.") for suffix in _SIDECARS}
    return file.read_again() if page else file.read_bytes(), {
        suffix: File(file.path, file.location, (archive, archive.getinfo(name))).read_bytes()
        for suffix, name in names.items()
        if name in archive.NameToInfo
    }


def _lossy_codec(dataset: Any) -> str:
    tags = dataset.tags(ns="IMAGE_STRUCTURE")
    codec = tags.get("COMPRESSION", "").removeprefix("YCbCr ")
    is_lossless = tags.get("COMPRESSION_REVERSIBILITY", "").startswith("LOSSLESS")
    is_lossy = codec in ("JPEG", "OJPEG", "WEBP", "JXL") or float(tags.get("MAX_Z_ERROR", 0)) > 0.5
    return codec if is_lossy and not is_lossless else ""


def _georeference(dataset: Any) -> dict[str, Any]:
    from rasterio.crs import CRS

    points, crs = dataset.gcps
    parts = {
        "crs": dataset.crs or crs,
        "transform": not dataset.transform.is_identity and dataset.transform,
        "gcps": points,
        "rpcs": dataset.rpcs,
    }
    found = {name: part for name, part in parts.items() if part}
    return {"crs": CRS(), **found} if points else found  # rasterio writes no points without one
