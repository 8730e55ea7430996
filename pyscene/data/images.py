"""Any picture that a user brings, as upright 8-bit RGB."""

import hashlib
import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from pyscene.data.depth import as_uint8
from pyscene.data.limits import MAX_PIXELS
from pyscene.data.rasters import is_tiff, open_raster
from pyscene.data.tree import File
from pyscene.errors import InputError
from pyscene.files import StrPath

ImageLike = StrPath | File | Image.Image | np.ndarray

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_TOO_LARGE = (
    f"is over the limit of {MAX_PIXELS // 10**6} megapixels; only a TIFF may be larger, when "
    "`pyscene label` makes its mask with a fixed-scale model (see `pyscene fit --scale`)"
)


def read_image(image: ImageLike) -> np.ndarray:
    """A path, PIL image or array (H×W or H×W×C) as H×W×3 uint8, upright as a viewer shows it."""
    if isinstance(image, np.ndarray):
        return _as_rgb(image, "the image")
    if isinstance(image, Image.Image):
        name = getattr(image, "filename", None) or "the image"
        with _decoding(name):
            check_size(*image.size, name)
            picture = ImageOps.exif_transpose(image)
    elif isinstance(image, str | os.PathLike | File):
        file = image if isinstance(image, File) else File.at(image)
        name, content = str(file), file.read_bytes()
        if is_tiff(content):  # Pillow reads neither four measured bands nor 16 bits of colour
            with open_raster(content, name) as raster:
                check_size(*raster.shape[::-1], name)
                if raster.is_plain:
                    return raster.read(0, raster.shape[0])
        picture = decode_picture(content, name)
    else:
        raise InputError(f"an image is a path, a PIL image or an array, not {type(image).__name__}")
    if picture.mode not in ("RGB", "RGBA", "L", "F") and not picture.mode.startswith("I"):
        picture = picture.convert("RGBA" if picture.mode == "P" else "RGB")
    return _as_rgb(np.array(picture), name)


def open_picture(file: File) -> Image.Image:
    """Decode a file in its own mode, upright."""
    return decode_picture(file.read_bytes(), str(file))


def decode_picture(content: bytes, name: str) -> Image.Image:
    with _decoding(name):
        picture = Image.open(io.BytesIO(content), formats=_FORMATS)
        check_size(*picture.size, name)
        ImageOps.exif_transpose(picture, in_place=True)
    return picture


def count_pixels(stream: BinaryIO, name: str) -> int:
    """How many pixels a file holds, from its header alone."""
    with _decoding(name):
        return math.prod(Image.open(stream, formats=_FORMATS).size)


def fingerprint(pixels: np.ndarray) -> str:
    """A short hash of an array's shape and values."""
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()[:16]


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: {_TOO_LARGE}") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name}: is not a readable image ({', '.join(_FORMATS)})") from error
    except (OSError, SyntaxError, ValueError, TypeError) as error:
        raise InputError(f"{name}: the image is damaged or cut off ({error})") from error


def check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{name}: {width}×{height} {_TOO_LARGE}")


def _as_rgb(array: np.ndarray, name: str) -> np.ndarray:
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] > 4 or pixels.size == 0:
        raise InputError(f"{name}: expected H×W, or H×W×C with 1 to 4 channels, not {array.shape}")
    check_size(pixels.shape[1], pixels.shape[0], name)
    pixels = as_uint8(pixels[..., : 3 if pixels.shape[2] >= 3 else 1], name)  # without alpha
    if pixels.shape[2] == 1:
        return pixels.repeat(3, axis=2)
    return np.require(pixels, requirements=("C", "W"))
