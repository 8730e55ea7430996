"""What the decoders of images and masks share: limits, errors, orientation and nodata."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image

from pyscene.data.limits import MAX_PIXELS
from pyscene.errors import InputError

TOO_LARGE = (
    f"is over the limit of {MAX_PIXELS // 10**6} megapixels; only a TIFF may be larger, when "
    "`pyscene label` makes its mask with a fixed-scale model (see `pyscene fit --scale`)"
)


def check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{name}: {width}×{height} {TOO_LARGE}")


def check_page(page: int | None, count: int, name: str) -> int:
    if page is None and count > 1:
        raise InputError(
            f"{name}: is a stack of {count} pages, where one picture is needed; "
            "`pyscene label` takes stacks, and so does a dataset with a mask for each page. If the "
            "pages are bands, save them as channels (in tifffile, planarconfig='separate')"
        )
    if not 0 <= (page or 0) < count:
        raise InputError(f"{name}: has no page {page}; its pages run from 0 to {count - 1}")
    return page or 0


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Report a decoder's failure as a fault of the file."""
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: {TOO_LARGE}") from error
    except MemoryError:
        raise
    except Exception as e:  # decoders fail in every way on a damaged file
        raise InputError(f"{name}: the image is damaged or cut off ({e.__cause__ or e})") from e


def upright(pixels: np.ndarray, orientation: Any) -> np.ndarray:
    """Turn and mirror stored pixels as their EXIF orientation says."""
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    down, across = (-1 if orientation in turned else 1 for turned in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return pixels[::down, ::across]


def masked(values: np.ndarray, empty: Any) -> np.ndarray:
    """A masked array only if something is missing."""
    if not np.any(empty):
        return values
    return np.ma.MaskedArray(values, np.broadcast_to(empty, values.shape).copy())


def without_data(pixels: np.ndarray) -> np.ndarray:
    """Which of H×W×C pixels are nodata in every band."""
    if not np.ma.is_masked(pixels):
        return np.zeros(pixels.shape[:2], bool)
    return np.asarray(np.ma.getmaskarray(pixels).all(2))
