"""What a fit keeps on disk: each image's record, and the state of each stage of training."""

import json
import os
import tempfile
import zlib
from pathlib import Path
from struct import Struct
from typing import Any, BinaryIO

import torch
from torch import Tensor

from pyscene.errors import InputError
from pyscene.files import StrPath

_HEAD = Struct("<QQI")  # the lengths of a record's index and of its tensors, and their checksum


class FeatureCache:
    """Named records of tensors in one file, which keeps a fit's memory flat.

    With a path it is the fit's checkpoint, and ``key`` says of which fit. A record that was cut
    off is dropped. Without a key, any checkpoint can be read.
    """

    def __init__(self, path: StrPath | None, key: str | None = None) -> None:
        self.path = path
        self._records: dict[str, tuple[int, int, list[Any]]] = {}
        self._file: BinaryIO = tempfile.TemporaryFile() if path is None else _opened(Path(path))  # noqa: SIM115
        found = self._file.readline(100)
        title = found if key is None else f"pyscene checkpoint {key}\n".encode()
        if not title.startswith(found):
            self._file.close()
            raise self.other_fit()
        self._file.write(title[len(found) :])
        self._end, size = len(title), os.fstat(self._file.fileno()).st_size
        while len(head := self._file.read(_HEAD.size)) == _HEAD.size:
            index_size, data_size, checksum = _HEAD.unpack(head)
            if not index_size or self._file.tell() + index_size + data_size > size:
                break
            if zlib.crc32(body := self._file.read(index_size + data_size)) == checksum:
                name, index = json.loads(body[:index_size])
                self._records[name] = self._end, self._end + _HEAD.size + index_size, index
            self._end = self._file.tell()

    def other_fit(self) -> InputError:
        return InputError(
            f"{self.path} is the checkpoint of a fit with other data or settings. "
            "Go back to those, or delete it to start again."
        )

    def close(self) -> None:
        self._file.close()

    def names(self) -> list[str]:
        return list(self._records)

    def __contains__(self, name: str) -> bool:
        return name in self._records

    def read(self, name: str, prefix: str = "") -> dict[str, Tensor]:
        """A record's tensors whose names start with ``prefix``, named without it."""
        (_, offset, index), tensors = self._records[name], {}
        for key, dtype, shape, size in index:
            if key.startswith(prefix):
                raw = torch.empty(size, dtype=torch.uint8)
                os.preadv(self._file.fileno(), [raw.numpy().data], offset)
                tensors[key.removeprefix(prefix)] = raw.view(getattr(torch, dtype)).view(shape)
            offset += size
        return tensors

    def write(self, name: str, tensors: dict[str, Tensor]) -> None:
        """Append a record, or overwrite one of the same name and layout."""
        index = [[k, str(v.dtype)[6:], list(v.shape), v.nbytes] for k, v in tensors.items()]
        text = json.dumps([name, index]).encode()
        flat = (tensor.detach().cpu().contiguous().view(-1) for tensor in tensors.values())
        body = b"".join([text, *(tensor.view(torch.uint8).numpy().data for tensor in flat)])
        old = self._records.get(name)
        start = self._file.seek(old[0] if old and old[2] == index else self._end)
        if start == self._end:
            self._file.truncate()
        self._file.writelines(
            [_HEAD.pack(len(text), len(body) - len(text), zlib.crc32(body)), body]
        )
        self._file.flush()
        self._records[name] = start, start + _HEAD.size + len(text), index
        self._end = max(self._end, self._file.tell())


def _opened(path: Path) -> BinaryIO:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("r+b" if path.exists() else "w+b")


def flatten(prefix: str, parts: list[Any]) -> dict[str, Tensor]:
    """Named tuples of tensors, as part of a record."""
    return {
        f"{prefix}.{number}.{name}": torch.as_tensor(value)
        for number, part in enumerate(parts)
        for name, value in part._asdict().items()
    }


def unflatten(cache: FeatureCache, image: int, prefix: str) -> list[dict[str, Any]]:
    """The fields of each tuple that ``flatten`` put into an image's record."""
    parts: list[dict[str, Tensor]] = []
    while fields := cache.read(f"image {image}", f"{prefix}.{len(parts)}."):
        parts.append(fields)
    return parts
