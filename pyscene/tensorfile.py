"""Safetensors files with a kind, a format version and a checksum. Nothing is unpickled."""

import os
import zlib
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from pyscene.errors import InputError
from pyscene.files import StrPath, atomic_write


def write_tensors(
    path: StrPath, kind: str, version: int, tensors: dict[str, Tensor], header: str
) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {
        "format": kind,
        "format_version": str(version),
        "header": header,
        "checksum": _checksum(tensors, header),
    }
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        file.write(safetensors.torch.save(tensors, metadata))
        file.flush()
        os.fsync(file.fileno())


def read_tensors(path: Path, kind: str, version: int) -> tuple[dict[str, Tensor], str]:
    """The tensors and the header of a file of this kind, and of at most this version."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            found = metadata.get("format_version", "")
            if metadata.get("format") != kind or not found.isdecimal():
                raise InputError(f"{path} is a safetensors file, but not a {kind}.")
            if int(found) > version:
                raise InputError(
                    f"{path} has format version {found}, from a newer pyscene; this one reads up "
                    f"to version {version}. Upgrade pyscene-labeling to open it."
                )
            # Copies, since the file may be overwritten while its tensors are in use.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged, or is not a {kind}: {error}") from error
    header = metadata.get("header", "")
    if metadata.get("checksum") != _checksum(tensors, header):
        raise InputError(f"{path} is damaged: its contents do not match its checksum.")
    return tensors, header


def select(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with ``prefix``, named without it."""
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def _checksum(tensors: dict[str, Tensor], header: str) -> str:
    crc = zlib.crc32(header.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        if tensor.numel():
            crc = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, crc)
    return f"crc32:{crc:08x}"
