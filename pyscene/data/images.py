"""Any image that a user brings, upright, in its own bands and values."""

import hashlib
import io
import math
import os
import struct
import threading
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from pyscene.data.decoding import check_page, check_size, decoding, masked, upright, without_data
from pyscene.data.rasters import open_raster
from pyscene.data.tiffs import MAX_BANDS, is_tiff, list_pages, open_tiff
from pyscene.data.tree import File
from pyscene.data.videos import VIDEO_SUFFIXES, read_frame
from pyscene.errors import InputError
from pyscene.files import StrPath

ImageLike = StrPath | File | Image.Image | np.ndarray

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")


def read_bands(image: ImageLike, page: int | None = None) -> np.ndarray:
    """Read an image in its own bands and values, upright as a viewer shows it.

    Args:
        image: A path, a PIL image, or an H×W or H×W×C array of up to 32 bands.
        page: Which picture of a stack, an animation or a video, from 0.

    Returns:
        H×W×C. An ordinary 8-bit picture, in grey or colour, is H×W×3 uint8. A file's alpha is no
        band. If any value is nodata or not finite, the result is a `numpy.ma.MaskedArray`.

    Examples:
        >>> image = read_bands(np.array([[0.25, np.nan]], np.float32))
        >>> image.shape, image.mask[..., 0].tolist()
        ((1, 2, 1), [[False, True]])
    """
    if isinstance(image, np.ndarray):
        return _checked(image, "the image")
    if isinstance(image, Image.Image):
        name = getattr(image, "filename", None) or "the image"
        with decoding(name):
            check_size(*image.size, name)
            return _bands_of(image, name)
    file = _as_file(image)
    page = page if file.page is None else file.page
    if page is not None and file.location.suffix.lower() in VIDEO_SUFFIXES:
        return read_frame(file, page)
    if is_tiff_file(file):
        with open_raster(file, str(file), page) as raster:
            check_size(*raster.shape[::-1], str(file))
            return raster.read_bands(0, raster.shape[0])
    picture, content = open_page(file, page)
    with decoding(str(file)):
        if is_deep_color_png(content):
            values = read_deep_color_png(content, picture)
            return _checked(values[..., : 3 if values.shape[2] > 2 else 1], str(file))
        return _bands_of(picture, str(file))


def read_pages(path: StrPath | File) -> Iterator[np.ndarray]:
    """`read_bands` of each page in turn."""
    return (read_bands(path, page) for page in range(count_pages(path)))


def band_names(image: ImageLike) -> tuple[str, ...]:
    """The names that a file gives its bands.

    Args:
        image: As for `read_bands`. Only TIFF files name their bands.

    Returns:
        A name for each band, which is "" if it has none, or nothing if no band has one.

    Examples:
        >>> band_names(np.zeros((2, 2, 5)))
        ()
    """
    if not isinstance(image, str | os.PathLike | File) or not is_tiff_file(file := _as_file(image)):
        return ()
    with open_raster(file, str(file), 0) as raster:
        return raster.band_names


def count_pages(path: StrPath | File) -> int:
    """How many pictures a stack or an animation has. Any other file has one."""
    if (file := _as_file(path)).page is not None:
        return 1
    with decoding(str(file)):
        if is_tiff_file(file):
            return len(list_pages(file.read_bytes() if file.member else file.location))
        with file.open() as stream:
            return _count_frames(_identify(stream, str(file)))


def count_pixels(stream: IO[bytes], name: str) -> int:
    """How many pixels a file holds, from its header alone."""
    return math.prod(_identify(stream, name).size)


def fingerprint(pixels: np.ndarray) -> str:
    """A short hash of an array's shape and stored values, masked or not."""
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()[:16]


def known_fingerprint(image: np.ndarray, known: Container[str]) -> str:
    """An image's fingerprint, or that of its 8-bit picture if only that is `known`.

    Model files up to format 3 hold those: of the first three bands, shifted down to 8 bits.
    """
    if (own := fingerprint(image)) in known or (image.dtype, image.shape[2]) == (np.uint8, 3):
        return own
    bands = image[..., :3] if image.shape[2] > 2 else image[..., [0, 0, 0]]
    values = np.where(without_data(bands)[..., None], 0, np.ma.getdata(bands))
    pictures: Iterable[np.ndarray] = (values >> bits for bits in (8, 4, 0))
    if image.dtype == np.uint8:
        pictures = [np.ma.getdata(bands)]
    elif image.dtype.kind == "f":
        pictures = [np.rint(np.nan_to_num(values).clip(0, 1).astype(np.float32) * 255)]
    keys = (fingerprint(picture.astype(np.uint8)) for picture in pictures)
    return next((key for key in keys if key in known), own)


def is_tiff_file(file: File) -> bool:
    try:
        with file.open() as stream:
            return is_tiff(stream.read(4))
    except Exception:  # reading it whole gives the reason
        return is_tiff(file.read_bytes())


def open_picture(file: File) -> Image.Image:
    return decode_picture(file.read_bytes(), str(file))


def decode_picture(content: bytes, name: str) -> Image.Image:
    """A picture in its own mode, as it is stored. `read_bands` turns it upright."""
    picture = _identify(io.BytesIO(content), name)
    with decoding(name):
        check_size(*picture.size, name)
        picture.load()
    return picture


def open_page(file: File, page: int | None) -> tuple[Image.Image, bytes]:
    """One picture of a file that is no TIFF, as it is stored, and the file's content."""
    name = str(file)
    with decoding(name):
        if page:
            picture, content = _open_animation(*file.version, threading.get_ident())
        else:
            picture = _identify(io.BytesIO(content := file.read_bytes()), name)
        check_size(*picture.size, name)
        picture.seek(check_page(page, _count_frames(picture), name))
    return picture, content


@lru_cache(maxsize=10)
def _open_animation(file: File, _stamp: object, _thread: int) -> tuple[Image.Image, bytes]:
    """Frames build on each other, so each thread goes on from the last one that it decoded."""
    return _identify(io.BytesIO(content := file.read_again()), str(file)), content


def orientation_of(picture: Image.Image) -> object:
    picture.load()  # which turns a TIFF, and drops its tag
    with suppress(SyntaxError, ValueError, struct.error):  # viewers ignore a broken EXIF block too
        return picture.getexif().get(ExifTags.Base.Orientation)
    return None


def is_deep_color_png(content: bytes) -> bool:
    """Whether it has several channels of 16 bits, of which Pillow keeps only 8."""
    return content.startswith(b"\x89PNG") and content[24] == 16 and content[25] != 0


def read_deep_color_png(content: bytes, picture: Image.Image) -> np.ndarray:
    with open_tiff(content, driver="PNG") as dataset:
        return upright(dataset.read().transpose(1, 2, 0), orientation_of(picture))


def _as_file(path: object) -> File:
    if not isinstance(path, str | os.PathLike | File):
        raise InputError(f"an image is a path, a PIL image or an array, not {type(path).__name__}")
    return path if isinstance(path, File) else File.at(path)


def _identify(stream: IO[bytes], name: str) -> Image.Image:
    with decoding(name):
        try:
            return Image.open(stream, formats=_FORMATS)
        except UnidentifiedImageError as error:
            raise InputError(f"{name}: is not a readable image ({', '.join(_FORMATS)})") from error


def _count_frames(picture: Image.Image) -> int:
    """The further pictures of a phone's JPEG are previews and depth maps."""
    return 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)


def _bands_of(picture: Image.Image, name: str) -> np.ndarray:
    orientation = orientation_of(picture)
    if picture.mode not in ("RGB", "RGBA", "L", "F") and not picture.mode.startswith("I"):
        picture = picture.convert("RGBA" if picture.mode == "P" else "RGB")
    return _checked(upright(np.atleast_3d(np.array(picture))[..., :3], orientation), name)


def _checked(array: np.ndarray, name: str) -> np.ndarray:
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] > MAX_BANDS or pixels.size == 0:
        raise InputError(
            f"{name}: expected H×W, or H×W×C with 1 to {MAX_BANDS} bands, not {array.shape}"
        )
    if pixels.dtype.kind not in "buif":
        raise InputError(f"{name}: pixels must be real numbers, not {pixels.dtype}")
    check_size(pixels.shape[1], pixels.shape[0], name)
    values, empty = np.asarray(pixels), np.ma.getmask(pixels)
    if values.dtype.kind == "f":
        empty = empty | ~np.isfinite(values)
    elif values.dtype == bool:
        values = values * np.uint8(255)
    if values.dtype == np.uint8 and values.shape[2] == 1:
        values = values.repeat(3, axis=2)
    return masked(np.require(values, values.dtype.newbyteorder("="), ("C", "W")), empty)
