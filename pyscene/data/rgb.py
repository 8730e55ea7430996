"""Show any bands as 8-bit RGB, for display and for models that were fitted on photos."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_SAMPLED_PIXELS = 1 << 18
_OPAQUE = (1, 255, 32767, 65535)  # what writers put into an alpha band, by its type
_COLOR_NAMES = (  # red, green and blue: in words, then as Sentinel-2 and Landsat 8 number them
    [rf"(.*[ _(])?{color}\)?( band)?|{color[0]}" for color in ("red", "green", "blue")],
    [rf"(.*[ _])?b0?{number}" for number in (4, 3, 2)],
)


def to_rgb(pixels: np.ndarray, names: Sequence[str] = (), as_photo: bool = False) -> np.ndarray:
    """Show an image of any bands and type as an 8-bit colour picture.

    Bands named red, green and blue are shown as such. Other bands all take part, a third of them
    in each colour. A photo keeps its brightness, whether it is stored from 0 to 1 or in 8, 12 or 16
    bits, and anything else is stretched between percentiles. Nodata is black.

    Args:
        pixels: H×W or H×W×C numbers, which may be a masked array.
        names: The name of each band, if they have any.
        as_photo: Show only the first band or the first three, and leave a dark image dark.

    Returns:
        H×W×3 uint8.

    Examples:
        >>> to_rgb(np.array([[0.0, 0.2, 1.0]]))[0, :, 0].tolist()
        [0, 51, 255]
    """
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    step, names = sampling_step(pixels.shape), names if len(names) == pixels.shape[2] else ()
    return Stretch.fit(pixels[::step, ::step], names, as_photo).apply(pixels)


def sampling_step(shape: Sequence[int]) -> int:
    """Every so many rows and columns are enough to find an image's range."""
    return math.ceil(math.sqrt(shape[0] * shape[1] / _SAMPLED_PIXELS))


def is_opacity(values: np.ndarray) -> bool:
    """Whether a band is alpha, which is mostly clear or opaque, and not a measurement."""
    shown = values[values != 0]
    return bool(2 * np.isin(shown, _OPAQUE).sum() >= shown.size)


class Stretch(NamedTuple):
    """Which bands are shown, and the linear map of each onto 0 to 255."""

    bands: list[int]
    low: np.ndarray
    gain: np.ndarray

    @classmethod
    def fit(cls, sample: np.ndarray, names: Sequence[str], as_photo: bool = False) -> "Stretch":
        """From h×w×C pixels that are spread evenly over the image."""
        count = sample.shape[2]
        bands = _color_bands(names) or list(range(count))
        if as_photo and not {"red", "green", "blue"} <= set(names):
            bands = [0, 1, 2] if count > 2 else [0]
        if len(bands) in (2, 4) and not any(names) and is_opacity(np.ma.getdata(sample)[..., -1]):
            bands.pop()
        if sample.dtype == np.uint8:
            limits = [(0.0, 256.0)] * len(bands)
        else:
            values = np.ma.masked_invalid(sample[..., bands].astype(float)).reshape(-1, len(bands))
            if len(bands) in (1, 3):  # one range for all, which keeps the colour balance
                depth = _photo_range(values, sample.dtype, as_photo)
                limits = [depth or _stretched(values)] * len(bands)
            else:
                limits = [_stretched(band[:, None]) for band in values.T]
        low, high = np.array(limits).T
        return cls(bands, low, 256 / (high - low))

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        values = np.ma.getdata(pixels)
        if values.dtype == np.uint8 and self.bands == [0, 1, 2]:
            return np.require(values[..., :3], requirements=("C", "W"))
        planes = []
        for band, low, gain in zip(self.bands, self.low, self.gain, strict=True):
            with np.errstate(over="ignore"):  # nodata is often the lowest float
                plane = (values[..., band] - low) * gain
            plane[np.ma.getmaskarray(pixels[..., band]) | ~np.isfinite(plane)] = 0
            planes.append(plane.clip(0, 255, out=plane).astype(np.uint8))
        if len(planes) < 3:  # grey, or magenta and green as microscopists show two channels
            planes = [planes[0], planes[-1], planes[0]]
        thirds = np.array_split(planes, 3)
        return np.dstack([(t.sum(0, np.uint16) // len(t)).astype(np.uint8) for t in thirds])


def _color_bands(names: Sequence[str]) -> list[int] | None:
    for patterns in _COLOR_NAMES:
        found = [[i for i, n in enumerate(names) if re.fullmatch(p, n, re.I)] for p in patterns]
        if all(found):
            return [min(indices, key=lambda i: len(names[i])) for indices in found]
    return None


def _extremes(values: np.ma.MaskedArray) -> tuple[float, float, float]:
    """The low end, 98th percentile and high end of N×C values. Stray pixels count in none."""
    lows, highs = np.sort(values.min(1).compressed()), np.sort(values.max(1).compressed())
    if not (count := len(lows)):
        return 0, 0, 0
    strays = max(count // 1000, min(count // 50, 100))
    return lows[strays], highs[-1 - count // 50], highs[-1 - strays]


def _photo_range(
    values: np.ma.MaskedArray, dtype: np.dtype, may_be_dark: bool
) -> tuple[float, float] | None:
    """The range of the bit depth that the values fill, if they fill one."""
    low, _, high = _extremes(values)
    is_float = dtype.kind in "bf"
    for white in (1, 255, 4095, 65535)[not is_float :]:
        # Resampling leaves floats a little outside their range.
        if -white / 20 * is_float <= low and high <= white * (1 + is_float / 20):
            if high < white / 3 and (is_float or white > 255) and not may_be_dark:
                return None
            half = white / 510 if is_float and white <= 255 else 0  # to round, not truncate
            return (-half, white + half) if half else (0, white + 1)
    return None


def _stretched(values: np.ma.MaskedArray) -> tuple[float, float]:
    low, most, high = _extremes(values)
    if most > low:  # clouds and glints may saturate
        high = min(high, low + 1.5 * (most - low))
    if high == low:
        return low - (abs(low) or 1), low + (abs(low) or 1)
    # On a coarse grid, so that the limits stay put when a few pixels change.
    step = 2.0 ** math.floor(math.log2(high - low) - 2)
    return math.floor(low / step) * step, math.ceil(high / step) * step
