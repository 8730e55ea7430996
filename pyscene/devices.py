"""Where a model computes, and in what precision."""

import torch
from torch import nn

from pyscene import ops
from pyscene.errors import InputError
from pyscene.ops.extension import cpu_has_bfloat16

Device = str | torch.device | None


def choose_device(device: Device) -> torch.device:
    """The device asked for; by default a GPU that the kernels were built for, else the CPU."""
    if device is None:
        usable = torch.cuda.is_available() and ops.runs_on(torch.device("cuda"))
        device = "cuda" if usable else "cpu"
    try:
        device = torch.device(device)
    except RuntimeError as error:
        raise InputError(f'The device is "cpu", "cuda" or "cuda:N", not {device!r}.') from error
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise InputError(f"The kernels run on the CPU and on CUDA, not on {device.type}.")
    if (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"torch finds no GPU {device}.")
    if device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    if not ops.runs_on(device):
        needed = "{}.{}".format(*torch.cuda.get_device_capability(device))
        build = ops.build_info()
        built = f"CUDA {build.cuda_version} and {' '.join(build.cuda_architectures)}"
        raise InputError(
            f"The kernels cannot run on {device}: they were built for "
            f"{built if build.cuda_version else 'the CPU only'}. Use the CPU, or install again "
            f"with TORCH_CUDA_ARCH_LIST={needed} and an nvcc that is no newer than the driver."
        )
    return device


def move(module: nn.Module, device: torch.device) -> None:
    """Put a module on a device, in the layout that convolutions are fastest in."""
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def has_bfloat16(device: torch.device) -> bool:
    """Where it is emulated, it is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return cpu_has_bfloat16() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def has_integer_products(device: torch.device) -> bool:
    """Whether our kernels multiply integers there faster than torch multiplies floats."""
    return device.type == "cpu" and ops.build_info().vector_level in ("avx2", "avx512")


def fast_type(device: torch.device) -> torch.dtype:
    """The type in which a frozen network runs fastest."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    # Inside another autocast the cache is never emptied, and training would see its first weights.
    return torch.autocast(device.type, torch.bfloat16, has_bfloat16(device), cache_enabled=False)
