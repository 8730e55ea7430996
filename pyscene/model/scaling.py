"""From an image's own bands and values to the bytes that a backbone takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyscene.data.names import plural
from pyscene.data.rgb import is_opacity, to_rgb
from pyscene.errors import InputError


@dataclass(frozen=True)
class BandScaling:
    """Fixed when a model is fitted, so that no pixel of a new image changes any other.

    The first three planes of the result are a picture. With more than three bands it is a
    false-colour composite, and each band follows as a plane of its own.
    """

    count: int = 0
    """The bands that an image must have. With 0, any image is taken as a picture."""
    names: Sequence[str] = ()
    selected: Sequence[int] = ()
    """The bands that are used. Empty for a model of 8-bit pictures, which need no scaling."""
    dtype: str = "uint8"
    knots: Sequence[Sequence[float]] = ()
    levels: Sequence[Sequence[float]] = ()
    """For each selected band, a piecewise linear map from its knots to these, from 0 to 255."""
    composite: Sequence[Sequence[float]] = ()
    """3×selected: the weights of the scaled bands in the picture."""

    first_three: bool = False
    """Whether a picture is the first three bands, never stretched, as up to model format 3."""

    @property
    def planes(self) -> int:
        return 3 + len(self.selected) * (len(self.selected) > 3)

    def __str__(self) -> str:
        if not self.selected:
            return "8-bit pictures"
        used = f", using {list(self.selected)}" * (list(self.selected) != list(range(self.count)))
        return f"{_bands(self.count, self.names)} of {self.dtype}{used}"

    def check(self, count: int, names: Sequence[str] = (), origin: str = "The image") -> None:
        """Refuse an image with other bands than those of the fit."""
        is_picture = not self.selected and (count in (1, 3) or not self.count)
        moved = any(a != b and a in self.names for a, b in zip(names, self.names, strict=False))
        if not is_picture and (count != self.count or moved):
            raise InputError(
                f"{origin} has {_bands(count, names)}, but the model is for "
                f"{_bands(self.count, self.names)}."
            )

    def of_array(self, pixels: np.ndarray, names: Sequence[str] = ()) -> Tensor:
        """H×W×C values, which may be masked, to planes×H×W bytes."""
        has_alpha = not self.selected and pixels.shape[2] in (2, 4) and is_opacity(pixels[..., -1])
        self.check(pixels.shape[2] - has_alpha, names)
        if not self.selected:
            picture = to_rgb(pixels, names, as_photo=self.first_three)
            return torch.from_numpy(np.asarray(picture)).permute(2, 0, 1)
        bands = [pixels[..., index] for index in self.selected]
        gain = self._gain(pixels.dtype.name, lambda: max(band.max() for band in bands))
        values = (torch.from_numpy(np.ma.filled(band.astype("f4"), np.nan)) for band in bands)
        return self._scaled([band[None] for band in values], gain)[0]

    def __call__(self, images: Tensor, guess_units: bool = True) -> Tensor:
        """B×C×H×W values to B×planes×H×W bytes, on their device.

        With ``guess_units``, floats from 0 to 1 and bytes stand for each other.
        """
        if images.ndim != 4 or (not self.selected and images.shape[1] != 3):
            raise InputError(f"A batch is B×{self.count or 3}×H×W, not {tuple(images.shape)}.")
        self.check(images.shape[1])
        if self.selected:
            dtype = str(images.dtype).removeprefix("torch.") if guess_units else self.dtype
            gain = self._gain(dtype, images.max)
            return self._scaled([images[:, index].float() for index in self.selected], gain)
        if images.dtype == torch.uint8:
            return images
        if guess_units and images.is_floating_point():
            images = images.where(images.mean((1, 2, 3), keepdim=True) > 1, images * 255)
        return images.round().clamp_(0, 255).to(torch.uint8)

    def _gain(self, dtype: str, highest: Callable[[], Any]) -> float:
        """Bytes and floats from 0 to 1 stand for each other. Bytes stand for no other units."""
        top, kinds = max(map(max, self.knots)), {dtype, self.dtype}
        if len(kinds) == 1 or "uint8" not in kinds:
            return 1
        if self.dtype == "uint8" and (high := float(highest())) < 256:
            return 255 if high <= 1 and "float" in dtype else 1
        if dtype == "uint8" and (top < 256 or top == 65_535) and min(map(min, self.knots)) >= 0:
            return 1 / 255 if top <= 1 else 1 if top < 256 else 257
        raise InputError(
            f"The image holds {dtype}, but the model was fitted on {self.dtype} values up to about "
            f"{top:.4g}. Give it images in those units."
        )

    def _scaled(self, bands: list[Tensor], gain: float) -> Tensor:
        planes = []
        for band, knots, levels in zip(bands, self.knots, self.levels, strict=True):
            values = (band * gain).nan_to_num_(knots[len(knots) // 2])
            plane = torch.full_like(values, levels[0] + 0.5)
            for (low, high), (start, stop) in zip(pairwise(knots), pairwise(levels), strict=True):
                if high > low:
                    plane.add_(
                        values.clamp(low, high).sub_(low), alpha=(stop - start) / (high - low)
                    )
            planes.append(plane.to(torch.uint8))
        picture = []
        for weights in self.composite:
            plane = torch.full_like(bands[0], 0.5)
            for weight, band in zip(weights, planes, strict=True):
                plane = plane.add_(band, alpha=weight) if weight else plane
            picture.append(plane.clamp_(0, 255).to(torch.uint8))
        return torch.stack([*picture, *planes][: self.planes], dim=3).permute(0, 3, 1, 2)


def _bands(count: int, names: Sequence[str]) -> str:
    return plural(count, "band") + f" ({', '.join(n or '?' for n in names)})" * any(names)
