"""An image in its own values, and what the page shows of it."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from pyscene.data import band_names, read_bands
from pyscene.data.rgb import Stretch, sampling_step
from pyscene.errors import InputError
from pyscene.model.resize import resize_image

PREVIEW_PIXELS, MAX_CROP_PIXELS, LOSSLESS_PIXELS = 2_200_000, 16_000_000, 600_000
Crop = tuple[int, int, int, int]
"""Left, top, right and bottom, in the image's pixels."""


def stretches(paths: Sequence[Path]) -> dict[tuple[int, str], Stretch]:
    """One stretch for all images of each band count and type, so that equal values look alike."""
    samples: dict[tuple[int, str], list[np.ndarray]] = {}
    names = {}
    for path in paths:
        try:
            bands = read_bands(path)
        except InputError:  # it is reported when it is opened
            continue
        step, form = 2 * sampling_step(bands.shape), (bands.shape[2], bands.dtype.name)
        if form == (3, "uint8"):
            break
        samples.setdefault(form, []).append(bands[::step, ::step].reshape(-1, 1, form[0]))
        names[form] = band_names(path)
    return {f: Stretch.fit(np.ma.concatenate(parts), names[f]) for f, parts in samples.items()}


class Picture:
    """
    Attributes:
        bands: H×W×C, as in the file.
        preview: The height and width at which the whole image is sent to the page.
        nodata: H×W, or None if every pixel has a value.
    """

    def __init__(self, path: Path, shared: dict[tuple[int, str], Stretch]) -> None:
        self.bands, self.band_names = read_bands(path), band_names(path)
        height, width, count = self.bands.shape
        self.shape, step = (height, width), sampling_step(self.bands.shape)
        self.sample = self.bands[::step, ::step]
        self.stretch = shared.get((count, self.bands.dtype.name)) or Stretch.fit(self.sample, ())
        self.rgb = np.asarray(self.stretch.apply(self.bands))
        is_masked = np.ma.is_masked(self.bands)
        self.nodata = np.asarray(np.ma.getmaskarray(self.bands).all(2)) if is_masked else None
        zoom = min(math.sqrt(PREVIEW_PIXELS / (height * width)), 1)
        self.preview = max(round(height * zoom), 1), max(round(width * zoom), 1)

    def resized(self, size: tuple[int, int], mode: str = "bilinear") -> torch.Tensor:
        """The picture as 3×h×w bytes."""
        return resize_image(torch.from_numpy(self.rgb).permute(2, 0, 1), size, mode)

    def view(self, array: np.ndarray, crop: Crop | None) -> np.ndarray:
        """An H×W(×C) array's crop, or else its pixels that are nearest to the preview's."""
        if crop is None:
            return nearest(array, self.preview)
        (left, top, right, bottom), (height, width) = crop, self.shape
        is_inside = 0 <= left < right <= width and 0 <= top < bottom <= height
        if not is_inside or (right - left) * (bottom - top) > MAX_CROP_PIXELS:
            raise InputError(f"The crop {crop} is too large, or lies outside the image.")
        return array[top:bottom, left:right]

    def encode(
        self,
        crop: Crop | None = None,
        bands: Sequence[int] = (),
        brightness: float = 0,
        contrast: float = 0,
    ) -> tuple[bytes, str]:
        """A file for the page, and its media type. Both adjustments run from -1 to 1.

        They apply to the file's own values, so they bring back what the stretch had clipped.
        """
        if len(bands) > 3 or not all(0 <= band < self.bands.shape[2] for band in bands):
            raise InputError(f"Show up to three bands from 0 to {self.bands.shape[2] - 1}.")
        if not (abs(brightness) <= 1 and abs(contrast) <= 1):
            raise InputError("Brightness and contrast run from -1 to 1.")
        if bands or brightness or contrast:
            shown, low, gain = self.stretch_of(bands) if bands else self.stretch
            centre, gain = low + 128 / gain * (1 - 1.5 * brightness), gain * 8**contrast
            stretch = Stretch(list(range(len(shown))), centre - 128 / gain, gain)
            rgb = stretch.apply(self.view(self.bands, crop)[..., shown].astype(np.float32))
        elif crop:
            rgb = self.view(self.rgb, crop)
        else:
            rgb = self.resized(self.preview).permute(1, 2, 0).numpy()
        picture, stream = Image.fromarray(np.asarray(rgb)), io.BytesIO()
        kind = "png" if picture.width * picture.height <= LOSSLESS_PIXELS else "jpeg"
        picture.save(stream, kind, compress_level=1, quality=92, subsampling=0)
        return stream.getvalue(), f"image/{kind}"

    def stretch_of(self, bands: Sequence[int]) -> Stretch:
        """Each band over its own range in this image."""
        parts = [Stretch.fit(self.sample[..., [band]], ()) for band in bands]
        low, gain = np.array([(part.low[0], part.gain[0]) for part in parts]).T
        return Stretch(list(bands), low, gain)


def nearest(array: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Resize H×W(×C) by nearest neighbour."""
    for axis, count in enumerate(size):
        if (old := array.shape[axis]) != count:
            array = array.take((2 * np.arange(count) + 1) * old // (2 * count), axis)
    return array
