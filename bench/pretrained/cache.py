"""Keep the backbone's features on disk, since the studies show it the same images many times."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import safetensors.torch
import torch
from torch import Tensor

from pyscene.backbones import Backbone
from pyscene.data import fingerprint
from pyscene.files import atomic_write


def cached_features(folder: Path) -> AbstractContextManager[Any]:
    """Results stay the same to the bit. An image takes about 3 MB."""
    compute = Backbone.__call__

    def features(backbone: Backbone, image: Tensor, layers: list[int]) -> Tensor:
        name = "-".join(map(str, [fingerprint(image.cpu().numpy()), *layers]))
        if (path := folder / backbone.weights / name).exists():
            return safetensors.torch.load(path.read_bytes())["features"].to(image.device)
        found = compute(backbone, image, layers).contiguous()
        with atomic_write(path) as temporary:
            safetensors.torch.save_file({"features": found}, temporary)
        return found

    def call(backbone: Backbone, images: Tensor, layers: list[int]) -> Tensor:
        return torch.cat([features(backbone, image, layers) for image in images.split(1)])

    return mock.patch.object(Backbone, "__call__", call)
