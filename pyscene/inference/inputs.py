"""Take an image as any kind of array or as kept features, and give arrays back as that kind."""

import os
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyscene.backbones import Backbone
from pyscene.data import Dataset, Sample, fingerprint
from pyscene.data.images import band_names, read_bands
from pyscene.errors import InputError
from pyscene.model.scaling import BandScaling
from pyscene.ops.arrays import as_tensor, is_cupy, like

FeatureMaps = MutableMapping[str, Tensor]


class Features:
    """An image with the backbone's features of it, to be given wherever the image can be.

    The backbone is most of what ``label``, ``add``, ``fit`` and ``suggest`` cost. Whichever of them
    first runs it on this image leaves the features here, and the others reuse them. They stay
    valid after an edit or a new fit; another backbone or scale adds its own. It can be pickled.

    Args:
        image: Anything that ``label`` takes.
        maps: Where to keep the features, such as a mapping on disk. By default a new dict.

    Example:
        >>> import pyscene, skimage.data
        >>> features = pyscene.Features(skimage.data.rocket())
        >>> first, again = pyscene.label(features), pyscene.label(features)
        >>> len(features.maps), bool((first.labels == again.labels).all())
        (1, True)
    """

    def __init__(self, image: Any, maps: FeatureMaps | None = None) -> None:
        self.image, self.band_names = _read(image)
        self.maps = {} if maps is None else maps


class Photo(NamedTuple):
    pixels: Tensor
    """Planes×H×W bytes, on the device that the image came on. A copy: callers reuse buffers."""
    give_back: Callable[[Tensor], Any]
    maps: FeatureMaps | None = None
    nodata: Tensor | None = None
    """H×W: the pixels that have no value in any band."""

    def rows(self, top: int, bottom: int) -> Tensor:
        return self.pixels[:, top:bottom]


def as_photo(image: Any, scaling: BandScaling) -> Photo:
    give_back: Callable[[Tensor], Any] = _to_numpy
    if isinstance(image, Tensor) or is_cupy(image):
        planes = _channels_last(image)
        give_back = partial(_to_kind, image[:0], planes.device)
        if planes.is_cuda and planes.dtype == torch.uint8 and planes.shape[2:] == (3,):
            return Photo(scaling(planes.permute(2, 0, 1)[None])[0].clone(), give_back)
    kept = image if isinstance(image, Features) else None
    values, names = (kept.image, kept.band_names) if kept else _read(image)
    if isinstance(image, str | os.PathLike):  # so that the error names the file
        scaling.check(values.shape[2], names, str(image))
    nodata = (
        torch.from_numpy(np.ma.getmaskarray(values).all(axis=2))
        if np.ma.is_masked(values)
        else None
    )
    pixels = scaling.of_array(values, names).to(
        image.device if isinstance(image, Tensor) else "cpu"
    )
    return Photo(pixels, give_back, kept.maps if kept else None, nodata)


def extract(backbone: Backbone, images: Tensor, kept: Sequence[FeatureMaps | None]) -> Tensor:
    """The backbone's features of a batch, taken from or left in each image's ``kept`` maps."""
    if all(maps is None for maps in kept):
        return backbone(images)
    parts = []
    for image, maps in zip(images, kept, strict=True):
        maps = {} if maps is None else maps
        key = f"{backbone.identity} {fingerprint(image.permute(1, 2, 0).cpu().numpy())}"
        if (found := maps.get(key)) is None:
            maps[key] = found = backbone(image[None]).cpu()
        parts.append(found.to(images.device))
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def unwrap_features(data: Any) -> tuple[Any, dict[str, FeatureMaps]]:
    """Pairs with images in the place of any ``Features``, whose maps come back by fingerprint."""
    if isinstance(data, str | os.PathLike | Dataset) or not isinstance(data, Iterable):
        return data, {}
    pairs, kept = list(data), {}
    for index, pair in enumerate(pairs):
        if isinstance(pair, tuple | list) and len(pair) > 1 and isinstance(pair[-2], Features):
            image = pair[-2].image
            kept[fingerprint(image)] = pair[-2].maps
            pairs[index] = (
                pair._replace(image=image) if isinstance(pair, Sample) else (image, pair[1])
            )
    return pairs, kept


def check_bands(data: Dataset, scaling: BandScaling) -> None:
    """Refuse files whose bands are named, and are not those of the model."""
    for entry in data.entries:
        if scaling.names and (names := entry.band_names):
            scaling.check(len(names), names, str(entry.image))


def _read(image: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    if isinstance(image, Tensor) or is_cupy(image):
        host = _channels_last(image).cpu()
        image = (host.float() if host.dtype == torch.bfloat16 else host).numpy()
    values = read_bands(image)
    if isinstance(image, np.ndarray) and np.may_share_memory(values, image):
        values = _copied(values)
    return values, band_names(image) if isinstance(image, str | os.PathLike) else ()


def _copied(values: np.ndarray) -> np.ndarray:
    """NumPy asks for huge pages, and torch fills them on all threads."""
    if np.ma.isMaskedArray(values) or values.dtype != np.uint8:
        return values.copy()
    return as_tensor(np.empty(values.shape, np.uint8)).copy_(as_tensor(values)).numpy()


def _channels_last(image: Any) -> Tensor:
    if not isinstance(image, Tensor):
        return as_tensor(image)
    is_turned = image.ndim == 3 and image.shape[2] in (1, 3) and len(image) > 4
    if image.ndim not in (2, 3) or is_turned or not image.numel():
        raise InputError(
            f"An image tensor is C×H×W, not {tuple(image.shape)}. Pass a batch as a list."
        )
    return image.detach().permute(1, 2, 0) if image.ndim == 3 else image.detach()


def _to_numpy(array: Tensor) -> np.ndarray:
    return array.cpu().numpy()


def _to_kind(model: Any, device: torch.device, array: Tensor) -> Any:
    return like(model, array.to(device))
