"""Records of named tensors, appended to one file. A record that was cut off is dropped."""

import os
import tempfile
import zlib
from pathlib import Path
from struct import Struct
from typing import BinaryIO

import safetensors.torch
from torch import Tensor

from pyscene.files import StrPath
from pyscene.training.checkpoint import other_fit

_HEAD = Struct("<QI")  # a record's length and checksum


class FeatureCache:
    """It keeps memory flat, and with a path it is a checkpoint. ``key`` says of which fit."""

    def __init__(self, path: StrPath | None, key: str) -> None:
        self._file: BinaryIO
        if path is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as we do)
        else:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            self._file = Path(path).open("a+b")  # noqa: SIM115
        title = f"pyscene features {key}\n".encode()
        self._file.seek(0)
        if not title.startswith(found := self._file.read(len(title))):
            self._file.close()
            raise other_fit(path)
        self._file.write(title[len(found) :])
        self._starts = [len(title)]
        while self._read(self._starts[-1]) is not None:
            self._starts.append(self._file.tell())
        self._file.truncate(self._starts[-1])

    def close(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return safetensors.torch.load(self._read(self._starts[index]) or b"")

    def append(self, tensors: dict[str, Tensor]) -> None:
        data = safetensors.torch.save({k: v.cpu().contiguous() for k, v in tensors.items()})
        self._file.seek(0, os.SEEK_END)
        self._file.writelines([_HEAD.pack(len(data), zlib.crc32(data)), data])
        self._file.flush()
        self._starts.append(self._file.tell())

    def _read(self, start: int) -> bytes | None:
        room = self._file.seek(0, os.SEEK_END) - start - _HEAD.size
        if room < 0:
            return None
        self._file.seek(start)
        length, checksum = _HEAD.unpack(self._file.read(_HEAD.size))
        data = self._file.read(min(length, room))
        return data if data and zlib.crc32(data) == checksum else None
