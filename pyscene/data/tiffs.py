"""Open TIFF files: their pixels through GDAL, and the meaning of their pages through tifffile."""

import io
import logging
import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes
from uuid import uuid4
from xml.etree import ElementTree

import numpy as np

MAX_BANDS = 32
WHITE_IS_ZERO, RGB, PALETTE = 0, 2, 3  # photometric interpretations
_CACHE_BYTES = 128 << 20  # GDAL's own cache is a twentieth of the machine's memory
_FILTERING = threading.Lock()  # warning filters are global
# In vendors' formats, such as those of slide scanners, later series are labels and previews.
_GENERAL_FORMATS = ("generic", "uniform", "shaped", "ome")
# tifffile complains of ordinary files, such as those with GDAL's usual nodata value for floats.
_QUIET = ContextVar("quiet", default=False)
logging.getLogger("tifffile").addFilter(lambda _: not _QUIET.get())


class Page(NamedTuple):
    """One picture of a TIFF file. Microscopes give each of its channels a directory of its own."""

    directories: tuple[int, ...]  # offsets in the file, or 0 for the first
    names: tuple[str, ...]  # of those channels
    photometric: int
    bits: int
    orientation: int
    is_tiled: bool
    is_premultiplied: bool
    # Where the directories do not describe the picture: its index in tifffile's array.
    place: tuple[int | slice, ...] | None = None


def is_tiff(start: bytes) -> bool:
    return start[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@contextmanager
def without_map_warnings() -> Iterator[None]:
    """rasterio warns of all pixels that are no map's. Its own filters are not safe in threads."""
    from rasterio.errors import NotGeoreferencedWarning

    with _FILTERING, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield


@contextmanager
def open_tiff(
    source: Path | bytes, mode: str = "r", directory: int = 0, **profile: Any
) -> Iterator[Any]:
    """A rasterio dataset of the file alone, or of its directory at that offset.

    GDAL opens the masks and overviews beside a file in any format, and some formats name URLs. So
    it is shown no other file.
    """
    with _open(source, None, directory, mode=mode, **profile) as dataset:
        if dataset.tags(ns="OVERVIEWS"):
            raise OSError("it names another file as its overviews")
        yield dataset


def open_header(source: Path | bytes, sidecars: Mapping[str, bytes]) -> Any:
    """A dataset with what `.aux.xml` and world files add. Its pixels must not be read."""
    if isinstance(source, Path):
        # GDAL would try an ERDAS sidecar in every format. Text cannot follow a real one's tag.
        for stem, suffix in product((source, source.with_suffix("")), (".aux", ".AUX")):
            with suppress(OSError), Path(f"{stem}{suffix}").open("rb") as file:
                if (tag := file.read(16)).upper().startswith(b"EHFA") and not tag.endswith(b"\0"):
                    return _open(source, None)
    return _open(source, sidecars)


@contextmanager
def _open(
    source: Path | bytes, sidecars: Mapping[str, bytes] | None, directory: int = 0, **options: Any
) -> Iterator[Any]:
    import rasterio

    listing = "EMPTY_DIR" if sidecars is None else "TRUE"  # TRUE probes, and lists no folder
    with ExitStack() as stack:
        stack.enter_context(
            rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_DISABLE_READDIR_ON_OPEN=listing)
        )
        if isinstance(source, bytes):
            folder = uuid4().hex
            for suffix, content in {**(sidecars or {}), ".tif": source}.items():
                file = rasterio.MemoryFile(content, dirname=folder, filename=f"a{suffix}")
                place = {"fp": stack.enter_context(file).name}
        elif "opener" in (place := _place(source)) and directory:  # which takes no prefix
            place = {"fp": f"/dev/fd/{stack.enter_context(source.open('rb')).fileno()}"}
        if directory:
            place["fp"] = f"GTIFF_DIR:off:{directory}:{place['fp']}"
        with without_map_warnings():
            dataset = rasterio.open(**{"driver": "GTiff", **place, **options})
        with dataset:
            yield dataset


def _place(path: Path) -> dict[str, Any]:
    """GDAL takes only UTF-8 names. Any other goes by its escaped form, and Python opens it."""

    def opener(name: str, mode: str = "rb") -> Any:
        return Path(os.fsdecode(unquote_to_bytes(name))).open(mode)

    if str(path := path.absolute()).isprintable():
        return {"fp": path}
    return {"fp": quote(bytes(path)), "opener": opener}


def list_pages(source: Path | bytes, keep: bool = False) -> list[Page]:
    """The pictures of a file. Overviews, thumbnails and masks are none.

    `keep` remembers them, so that a stack is not scanned again for each of its pages.
    """
    if not keep:
        return _pages_in(source)
    status = None if isinstance(source, bytes) else source.stat()
    return _kept_pages(source, status and (status.st_ino, status.st_size, status.st_ctime_ns))


def read_array(source: Path | bytes, page: Page) -> np.ndarray:
    """The H×W×C samples of a page that has a `place`."""
    with _tiff_file(source) as tiff:
        series = tiff.series[0]
        array = series.asarray(out="memmap" if isinstance(source, Path) else None)[page.place]
        if slice(None) in (page.place or ()):
            array = np.moveaxis(array, 0, -1)
        return np.array(array, array.dtype.newbyteorder("="), ndmin=2)


@contextmanager
def _tiff_file(source: Path | bytes) -> Iterator[Any]:
    from tifffile import TiffFile

    stream, token = io.BytesIO(source) if isinstance(source, bytes) else source, _QUIET.set(True)
    try:
        with TiffFile(stream, _multifile=False) as tiff:  # an OME file may name others
            yield tiff
    finally:
        _QUIET.reset(token)


@lru_cache(maxsize=2)
def _kept_pages(source: Path | bytes, _version: object) -> list[Page]:
    return _pages_in(source)


def _pages_in(source: Path | bytes) -> list[Page]:
    with _tiff_file(source) as tiff:
        tiff.filehandle.seek(tiff.pages.next_page_offset)
        if any(tiff.filehandle.read(tiff.tiff.offsetsize)) and not tiff.is_ndpi:
            raise OSError("its last pages are missing")
        first, start = tiff.series[0], tiff.pages.first.offset
        found = tiff.series if first.kind in _GENERAL_FORMATS else [first]
        kept = [series for series in found if not _is_preview(series.keyframe, first.keyframe)]
        names = _channel_names(tiff)
        pages = [page for series in kept or [first] for page in _pages_of(series, names)]
    if first.kind == "generic":  # tifffile groups these by size
        pages.sort(key=lambda page: page.directories)
    if not pages:
        raise OSError("it holds no picture")
    return [
        page._replace(directories=tuple(offset * (offset != start) for offset in page.directories))
        for page in pages
    ]


def _is_preview(page: Any, first: Any) -> bool:
    """Some writers do not mark a thumbnail, which is a far smaller page of the same proportions."""
    factor = page.imagewidth / first.imagewidth
    is_thumbnail = factor <= 0.5 and abs(page.imagelength - factor * first.imagelength) <= 1
    return bool(page.is_reduced or page.is_mask or is_thumbnail)


def _pages_of(series: Any, names: tuple[str, ...]) -> list[Page]:
    key, shape = series.keyframe, series.shape
    tags = key.photometric, key.bitspersample, key.tags.valueof("Orientation", 1), key.is_tiled
    page = Page((key.offset,), (), *tags, 1 in key.extrasamples)
    # Unless told otherwise, tifffile writes an H×W×C array as H pages of W×C pixels.
    if series.axes == "QYX" and shape[2] < min(*shape[:2], MAX_BANDS + 1):
        return [page._replace(place=())]
    axes = series.axes[: len(shape) - len(key.shape)]
    if key.photometric == RGB:  # pages in colour are pictures, whatever their axis is called
        axes = axes.replace("C", "Q")
    if series.is_truncated:  # as ImageJ writes over 4 GB: one directory for all pages
        counts = [1 if axis == "C" else size for axis, size in zip(axes, shape, strict=False)]
        return [
            page._replace(
                place=tuple(slice(None) if a == "C" else i for a, i in zip(axes, at, strict=True))
            )
            for at in np.ndindex(*counts)
        ]
    offsets = np.array([frame.offset if frame else 0 for frame in series.pages])
    if "C" in axes:
        offsets = np.moveaxis(offsets.reshape(shape[: len(axes)]), axes.index("C"), -1)
    rows = offsets.reshape(-1, offsets.shape[-1] if "C" in axes else 1).tolist()
    # An OME image may have planes in other files, which have no offset here.
    return [page._replace(directories=tuple(filter(None, r)), names=names) for r in rows if any(r)]


def _channel_names(tiff: Any) -> tuple[str, ...]:
    if tiff.is_ome:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        channels = () if pixels is None else pixels.findall("{*}Channel")
        return tuple(channel.get("Name", "") for channel in channels)
    return ()
