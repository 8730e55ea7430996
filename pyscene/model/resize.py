"""Bring images and masks to the scale that a model works at."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.model.config import Settings


def working_size(shape: Sequence[int], settings: Settings, multiple: int) -> tuple[int, int]:
    """The size at which a model sees an image in one piece, rounded to whole cells."""
    aspect = settings.max_aspect
    zoom = settings.scale or settings.short_side * aspect / max(min(shape) * aspect, max(shape))
    rows, columns = (max(round(side * zoom / multiple), 1) for side in shape)
    return rows * multiple, columns * multiple


def cell_step(scale: float, cell: int) -> int:
    """How many of the image's pixels a cell spans: a whole number, so tiles share one grid."""
    return max(round(cell / scale), 1)


def resize_image(images: Tensor, size: tuple[int, int], mode: str = "bilinear") -> Tensor:
    """Resize (B×)C×H×W bytes, with antialiasing."""
    if images.shape[-2:] == size:
        return images
    if images.ndim == 3:
        return resize_image(images[None], size, mode)[0]
    if images.is_cpu:  # only the CPU resizes bytes, and that is several times faster than floats
        return F.interpolate(images, size, mode=mode, antialias=True)
    resized = F.interpolate(images.float(), size, mode=mode, antialias=True)
    return resized.round_().clamp_(0, 255).to(torch.uint8)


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
