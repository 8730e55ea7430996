"""What the machine is, and how fast it could possibly do a piece of work."""

import os
import platform
import re
from dataclasses import asdict
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.case import Call, Work, with_gradient
from bench.timing import repeatedly
from pyscene import ops

LIBRARIES = ["torch", "numpy", "faiss-cpu", "scikit-learn", "pykeops", "flashlib"]


def configure(threads: int) -> None:
    """Call this before FAISS, SciPy or scikit-learn is imported: they read these when they load."""
    torch.set_num_threads(threads)
    torch._dynamo.config.recompile_limit = 1000
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
    # FAISS carries an OpenBLAS too old to know recent CPUs, so name the kernels that match ours.
    if core := {"avx512": "SkylakeX", "avx2": "Haswell"}.get(ops.build_info().vector_level):
        os.environ["OPENBLAS_CORETYPE"] = core


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    found = dict(re.findall(r"^(model name|cpu family)\s*: (.*)", info, re.M))
    name = found.get("model name", platform.machine())
    return f"{name} (family {found['cpu family']})" if "cpu family" in found else name


def describe(device: torch.device) -> dict[str, Any]:
    installed = {each.name: each.version for each in metadata.distributions()}
    kinds = ["float32", "float16" if device.type == "cuda" else "int8"]
    return {
        "device": device_name(device),
        "threads": torch.get_num_threads(),
        "build": asdict(ops.build_info()),
        "libraries": {name: installed[name] for name in LIBRARIES if name in installed},
        "operations_per_second": {kind: product_rate(kind, device) for kind in kinds},
    }


@cache
def product_rate(arithmetic: str, device: torch.device) -> float:
    """Operations a second in the best large matrix product that torch or SciPy has."""
    n = 8192 if device.type == "cuda" else 1536
    x = (torch.rand(n, n, device=device) * 3).to(getattr(torch, arithmetic))
    if arithmetic == "int8":
        products = [partial(torch._int_mm, x, x.T, out=x.int())]
    else:
        products = [partial(torch.mm, x, x.T.clone(), out=x.clone())]
    if device.type == "cpu" and arithmetic == "float32":
        from scipy.linalg.blas import sgemm

        columns = x.numpy().T
        products.append(partial(sgemm, 1, columns, columns, c=columns.copy("F"), overwrite_c=True))
    return 2 * n**3 / min(min(repeatedly(product, device, 0.2)) for product in products)


def typical(call: Call, device: torch.device) -> float:
    return float(np.median(repeatedly(call, device, 0.02)))


@cache
def call_time(device: torch.device, autograd: bool = False) -> float:
    """What torch's own `sum` takes for one value, with a backward pass if `autograd`."""
    one = torch.ones(1, device=device)
    return typical(with_gradient(torch.sum, one, None) if autograd else one.sum, device)


def read_time(tensor: Tensor) -> float:
    """One read of this very tensor, less the cost of the call."""
    words = tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)[tensor.data_ptr() % 4 :]
    words = words[: len(words) // 4 * 4].view(torch.float32)  # torch sums these fastest
    return max(0, typical(words.sum, words.device) - call_time(words.device))


@cache
def fill_time(count: int, device: torch.device, by_numpy: bool) -> float:
    def new() -> Tensor:
        if by_numpy:
            return torch.from_numpy(np.empty(count, np.float32))
        return torch.empty(count, device=device)

    return typical(lambda: new().fill_(1), device)


def write_time(size: int, device: torch.device) -> float:
    """Filling a new array, less the cost of the calls. A large one needs new pages.

    NumPy asks the system for huge pages and torch does not, so the quicker of the two counts.
    """
    ways = [False, True] if device.type == "cpu" else [False]
    times = (fill_time(size // 4, device, way) - fill_time(1, device, way) for way in ways)
    return max(0, min(times))


def limit(work: Work, device: torch.device) -> float:
    """The cost of any call, plus the longer of the memory traffic and the arithmetic."""
    arithmetic = work.operations / product_rate(work.arithmetic, device)
    traffic = write_time(work.written_bytes, device) + sum(map(read_time, work.read))
    return call_time(device, work.autograd) + max(traffic, arithmetic)
