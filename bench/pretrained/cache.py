"""Keep the backbone's features on disk, since the studies show it the same images many times."""

import hashlib
from pathlib import Path

import safetensors.torch
from torch import Tensor

from pyscene.files import atomic_write


class DiskMaps(dict[str, Tensor]):
    """The ``maps`` of any number of ``pyscene.Features``. An image takes about 3 MB."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, key: str, default: None = None) -> Tensor | None:
        if not (path := self._path(key)).exists():
            return default
        return safetensors.torch.load(path.read_bytes())["features"].permute(0, 3, 1, 2)

    def __setitem__(self, key: str, features: Tensor) -> None:
        with atomic_write(self._path(key)) as temporary:
            cells = features.permute(0, 2, 3, 1).contiguous()
            temporary.write_bytes(safetensors.torch.save({"features": cells}))

    def _path(self, key: str) -> Path:
        return self.folder / hashlib.sha256(key.encode()).hexdigest()
