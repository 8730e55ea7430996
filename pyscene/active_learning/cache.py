"""What the networks make of each file, kept between runs. It does not depend on the memory."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import safetensors.torch
from torch import Tensor

from pyscene.backbones.hub import cache_folder
from pyscene.files import atomic_write
from pyscene.model import ModelState

MAX_BYTES = 2 * 10**9


class EncodingCache:
    """Files are known by their bytes. One that is missing or damaged is computed again."""

    def __init__(self, state: ModelState, device: str) -> None:
        weights = {name: one.contiguous() for name, one in state.heads.state_dict().items()}
        self._model = hashlib.sha256(safetensors.torch.save(weights))
        self._model.update(repr((state.settings, state.scaling, device)).encode())
        self.folder, self._room = cache_folder() / "suggest", MAX_BYTES

    def get(self, image: Path, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        digest = self._model.copy()
        try:
            with image.open("rb") as stream:
                while chunk := stream.read(1 << 20):
                    digest.update(chunk)
        except OSError:
            return compute()  # which names the fault
        path = self.folder / digest.hexdigest()[:32]
        with suppress(OSError, safetensors.SafetensorError):
            found = safetensors.torch.load(content := path.read_bytes())
            self._room -= len(content)
            os.utime(path)
            return found
        found = compute()
        self._room -= len(content := safetensors.torch.save(found))
        if self._room >= 0:
            with suppress(OSError):  # a full or read-only disk costs only time
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                with atomic_write(path) as temporary:
                    temporary.write_bytes(content)
        return found

    def prune(self) -> None:
        """Delete the files that were used longest ago, down to ``MAX_BYTES``."""
        with suppress(OSError):
            files, room = [(path.stat(), path) for path in self.folder.glob("[0-9a-f]*")], MAX_BYTES
            for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
                if (room := room - status.st_size) < 0:
                    path.unlink()
