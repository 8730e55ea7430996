"""Where a model computes."""

import torch

from pyscene import ops
from pyscene.errors import InputError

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
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device
