"""Run pytest with a pretended GPU: ``python -m tests.pretend_gpu ARGUMENTS``. See docs/cuda.md.

torch looks for CUDA once, as it is imported, so this takes a process of its own.
"""

import ctypes
import importlib.metadata
import importlib.util
import os
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from filelock import FileLock

SOURCE = Path(__file__).with_name("device.cpp")
BUILD = Path(__file__).parents[2] / "build" / "pretend_gpu"


def built():
    """The device's library, for this source and this torch."""
    torch = Path(importlib.util.find_spec("torch").origin).parent
    key = zlib.crc32(
        SOURCE.read_bytes() + f"{torch} {importlib.metadata.version('torch')}".encode()
    )
    library, unfinished = BUILD / f"{key:08x}.so", BUILD / "unfinished.so"
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-shared", "-fPIC", SOURCE]
    command += ["-isystem", torch / "include", f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib"]
    BUILD.mkdir(parents=True, exist_ok=True)
    with FileLock(BUILD / "lock"):
        if not library.exists():
            subprocess.run([*command, "-lc10", "-ltorch_cpu", "-o", unfinished], check=True)
            unfinished.rename(library)
    return library


def pretend():
    device = ctypes.CDLL(built())
    import torch

    from pyscene import ops

    ours = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("pyscene::")]
    for name in *ours, "aten::copy_", "aten::convolution", "aten::convolution_backward":
        device.take_over(*name.encode().split(b"::"))

    def copied(storage, device):
        values = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        return values.to(device, copy=True).untyped_storage()

    ops.runs_on = lambda device: True
    # A CPU build makes no CUDA storage by itself, which copying and unpickling ask for.
    torch.UntypedStorage.to = lambda storage, *, device, **_: copied(storage, device)
    torch.UntypedStorage.clone = lambda storage: copied(storage, storage.device)
    refuses_waits = ctypes.c_bool.in_dll(device, "refuses_waits")
    torch.cuda.set_sync_debug_mode = lambda mode: setattr(refuses_waits, "value", mode == "error")
    answers = {
        "_lazy_init": None,
        "_exchange_device": 0,
        "_maybe_exchange_device": 0,
        "synchronize": None,
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "get_rng_state": None,
        "set_rng_state": None,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (9, 0),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)


if __name__ == "__main__":
    pretend()
    sys.exit(pytest.main())
