"""Take an image as any kind of array, and give arrays back as that kind."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyscene.data import read_image
from pyscene.errors import InputError
from pyscene.ops.arrays import as_tensor, is_cupy, like


class Photo(NamedTuple):
    pixels: Tensor
    """3×H×W bytes, on the device that the image came on. Ours: the caller may reuse theirs."""
    give_back: Callable[[Tensor], Any]


def as_photo(image: Any) -> Photo:
    if isinstance(image, Tensor):
        if image.ndim not in (2, 3) or (image.ndim == 3 and len(image) > 4):
            raise InputError(
                f"An image tensor is C×H×W with 1 to 4 channels, not {tuple(image.shape)}. "
                "Pass a batch as a list."
            )
        device = image.device
        planes = image.detach().permute(1, 2, 0) if image.ndim == 3 else image.detach()
        return Photo(_pixels(planes), lambda array: array.to(device))
    if is_cupy(image):
        pixels = _pixels(as_tensor(image))
        return Photo(pixels, lambda array: like(image, array.to(pixels.device)))
    return Photo(_read(image), lambda array: array.cpu().numpy())


def _pixels(image: Tensor) -> Tensor:
    """H×W(×C) to 3×H×W bytes. Plain RGB bytes stay on their GPU; the rest visit the host."""
    if image.is_cuda and image.dtype == torch.uint8 and image.shape[2:] == (3,) and image.numel():
        return image.permute(2, 0, 1).clone()
    on_host = image.cpu().float() if image.dtype == torch.bfloat16 else image.cpu()
    return _read(on_host.numpy()).to(image.device)


def _read(image: Any) -> Tensor:
    pixels = read_image(image)
    if isinstance(image, np.ndarray) and np.may_share_memory(pixels, image):
        pixels = pixels.copy()
    return torch.from_numpy(pixels).permute(2, 0, 1)
