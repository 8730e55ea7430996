"""The container of a model's file: safetensors with a format version and a checksum."""

import os
import zlib
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from pyscene.catalog import KIND, check_model_path
from pyscene.errors import InputError
from pyscene.files import StrPath, atomic_write

FORMAT_VERSION = 4


def write_tensors(path: StrPath, tensors: dict[str, Tensor], header: str) -> None:
    check_model_path(path)
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"format": KIND, "format_version": str(FORMAT_VERSION), "header": header}
    metadata["checksum"] = _checksum(tensors, header)
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        file.write(safetensors.torch.save(tensors, metadata))
        file.flush()
        os.fsync(file.fileno())


def read_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            found = metadata.get("format_version", "")
            if metadata.get("format") != KIND or not found.isdecimal():
                raise InputError(f"{path} is a safetensors file, but not a {KIND}.")
            if int(found) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {found}, from a newer pyscene; this one reads up "
                    f"to version {FORMAT_VERSION}. Upgrade pyscene-labeling to open it."
                )
            # Copies, since the file may be overwritten while its tensors are in use.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged, or is not a {KIND}: {error}") from error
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
