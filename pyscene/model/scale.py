"""Bring images and masks to the scale that a model works at."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.data import Sample

MAX_ASPECT = 32
"""A thinner strip is shrunk until its long side fits, or a 1×10,000 image would take gigabytes."""


def working_size(shape: Sequence[int], short_side: int, multiple: int) -> tuple[int, int]:
    """The size with that short side and the same shape, rounded to whole cells."""
    zoom = short_side / max(min(shape), max(shape) / MAX_ASPECT)
    rows, columns = (max(round(side * zoom / multiple), 1) for side in shape)
    return rows * multiple, columns * multiple


def resize_image(image: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize 3×H×W bytes, with antialiasing."""
    if image.shape[-2:] == size:
        return image
    # Only the CPU resizes bytes, and that is several times faster than floats.
    pixels = image if image.is_cpu else image.float()
    pixels = F.interpolate(pixels[None], size, mode="bilinear", antialias=True)[0]
    return pixels if image.is_cpu else pixels.round_().to(torch.uint8)


def resize_labels(labels: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize an H×W mask. A stroke that would fall between two new pixels is kept."""
    if labels.shape == size:
        return labels
    plane = labels[None, None].float()
    resized = F.interpolate(plane, size, mode="nearest-exact")
    if size[0] < labels.shape[0] or size[1] < labels.shape[1]:
        resized = torch.where(resized < 0, F.adaptive_max_pool2d(plane, size), resized)
    return resized[0, 0].to(labels.dtype)


def at_scale(sample: Sample, short_side: int, multiple: int) -> tuple[Tensor, Tensor]:
    """A sample's image (3×H×W bytes) and mask (int16) at their working size."""
    size = working_size(sample.labels.shape, short_side, multiple)
    image = torch.from_numpy(sample.image.copy()).permute(2, 0, 1)
    labels = torch.from_numpy(sample.labels.astype("int16"))
    return resize_image(image, size), resize_labels(labels, size)
