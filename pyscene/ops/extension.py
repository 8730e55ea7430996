"""Loads the compiled kernels, and says what they were built for."""

import importlib
import os
from dataclasses import dataclass
from pathlib import Path

import torch  # first, since the extension links to its libraries

try:
    _C = importlib.import_module("pyscene._C")
except ModuleNotFoundError:
    raise ImportError(
        f"{Path(__file__).parents[1]} has no compiled kernels. If that is pyscene's source folder, "
        "it hides any installed copy: run Python from another folder, or build in place with "
        "`pip install -e .`"
    ) from None

operators = torch.ops.pyscene
cpu_has_bfloat16 = _C.cpu_has_bfloat16
library = torch.library.Library("pyscene", "FRAGMENT")

if _forced := os.environ.get("PYSCENE_VECTOR_LEVEL"):
    _levels = dict(_C.cpu_levels())
    if _forced not in _levels:
        raise ImportError(
            f"PYSCENE_VECTOR_LEVEL is {_forced!r}, but this CPU runs only {', '.join(_levels)}"
        )
    _C.use_backend(_levels[_forced])


def on_one_device(*arguments: object) -> None:
    """For fake kernels, which torch also calls when just one argument is a meta tensor."""
    devices = {str(each.device) for each in arguments if isinstance(each, torch.Tensor)}
    if len(devices) > 1:
        raise ValueError(
            f"arguments are on {' and '.join(sorted(devices))}; put them on one device"
        )


@dataclass(frozen=True)
class BuildInfo:
    vector_level: str
    """The level that serves CPU tensors."""
    vector_levels: tuple[str, ...]
    """All that this CPU can run, fastest first."""
    compiler: str
    cuda_version: str | None
    """Of the toolkit that compiled the CUDA kernels; None if they were not built."""
    cuda_architectures: tuple[str, ...]
    """Written as in TORCH_CUDA_ARCH_LIST."""


def build_info() -> BuildInfo:
    """Describes the compiled kernels.

    Returns:
        The CPU's vector levels, the compiler, and the CUDA version and architectures, if any.

    >>> build_info().vector_levels[-1]
    'portable'
    """
    architectures, toolkit, _ = _C.cuda_build()
    return BuildInfo(
        vector_level=_C.current_backend()[0],
        vector_levels=tuple(name for name, _ in _C.cpu_levels()),
        compiler=_C.compiler(),
        cuda_version=f"{toolkit // 1000}.{toolkit % 1000 // 10}" if toolkit else None,
        cuda_architectures=tuple(architectures.split()),
    )


def runs_on(device: torch.device | str) -> bool:
    """Says whether the operators can run on a device.

    Args:
        device: such as "cpu", "cuda" or "cuda:1".

    Returns:
        True if the device exists, the kernels were built for it, and its driver is new enough.

    >>> runs_on("cpu")
    True
    """
    device = torch.device(device)
    if device.type != "cuda":
        return device.type == "cpu"
    if torch.version.cuda is None or (device.index or 0) >= torch.cuda.device_count():
        return False
    architectures, toolkit, driver = _C.cuda_build()
    gpu = torch.cuda.get_device_capability(device)
    return any(_serves(each, gpu, toolkit, driver) for each in architectures.split())


def _serves(architecture: str, gpu: tuple[int, int], toolkit: int, driver: int) -> bool:
    number = architecture.removesuffix("+PTX")
    built = tuple(int(part) for part in number.rstrip("af").split("."))
    if driver // 1000 < toolkit // 1000 or gpu < built:
        return False
    if number.endswith("a"):
        return gpu == built
    compiles_ptx = architecture.endswith("+PTX") and not number.endswith("f") and driver >= toolkit
    return gpu[0] == built[0] or compiles_ptx
