"""The training images at the working scale, read from the cache as they are needed."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from pyscene.inference.strategies import View
from pyscene.training.cache import FeatureCache, unflatten


class CachedViews:
    """Whole images or tiles, by index."""

    def __init__(self, cache: FeatureCache, images: Sequence[int], num_classes: int) -> None:
        self.cache, self._keys, counts = cache, [], []
        for image in images:
            for number, view in enumerate(self.of_image(image)):
                self._keys.append((f"image {image}", f"view.{number}."))
                counts.append(np.bincount(view.mask.numpy().ravel() + 1, minlength=num_classes + 1))
        self.area, self.pixels = int(np.sum(counts)), np.array(counts)[:, 1:]
        """How many pixels of each class each view has."""

    def __len__(self) -> int:
        return len(self._keys)

    def of_image(self, image: int) -> list[View]:
        return [View(**fields) for fields in unflatten(self.cache, image, "view")]

    def image(self, index: int) -> Tensor:
        return self.cache.read(self._keys[index][0], self._keys[index][1] + "image")[""]

    def labels(self, index: int) -> Tensor:
        return self.cache.read(self._keys[index][0], self._keys[index][1] + "mask")[""]
