"""Bring images and masks to the scale that a model works at."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def working_size(
    shape: Sequence[int], short_side: int, multiple: int, max_aspect: int
) -> tuple[int, int]:
    """The size with that short side and the same shape, rounded to whole cells."""
    zoom = short_side / max(min(shape), max(shape) / max_aspect)
    rows, columns = (max(round(side * zoom / multiple), 1) for side in shape)
    return rows * multiple, columns * multiple


def resize_image(image: Tensor, size: tuple[int, int], mode: str = "bilinear") -> Tensor:
    """Resize 3×H×W bytes, with antialiasing."""
    if image.shape[-2:] == size:
        return image
    # Only the CPU resizes bytes, and that is several times faster than floats.
    pixels = image if image.is_cpu else image.float()
    pixels = F.interpolate(pixels[None], size, mode=mode, antialias=True)[0]
    return pixels if image.is_cpu else pixels.round_().clamp_(0, 255).to(torch.uint8)


def resize_labels(labels: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize an H×W mask. A stroke that would fall between two new pixels is kept."""
    if labels.shape == size:
        return labels
    plane = labels[None, None].float()
    resized = F.interpolate(plane, size, mode="nearest-exact")
    if size[0] < labels.shape[0] or size[1] < labels.shape[1]:
        resized = torch.where(resized < 0, F.adaptive_max_pool2d(plane, size), resized)
    return resized[0, 0].to(labels.dtype)


def centres(count: int, device: torch.device | None = None) -> Tensor:
    """The centres of a line of cells, from 0 to 1."""
    return (torch.arange(count, device=device) + 0.5) / count
