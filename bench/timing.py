"""The time and memory that one call takes."""

import ctypes
import re
import statistics
import sys
import time
from pathlib import Path

import torch

from bench.case import Call

WARM_SECONDS = 0.03
SLOW_SECONDS = 0.5  # a call this long needs neither warming up nor repeating


def once(call: Call, device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    start = time.perf_counter()
    call()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - start


def wait_for_idle_threads() -> None:
    """A library's threads spin after its last call, OpenBLAS's for a tenth of a second."""
    for _ in range(30):
        start = time.process_time()
        time.sleep(0.01)
        if time.process_time() - start < 0.002:
            return


def repeatedly(call: Call, device: torch.device, seconds: float) -> list[float]:
    wait_for_idle_threads()
    warming = once(call, device)
    if warming > SLOW_SECONDS:
        return [warming]
    while warming < WARM_SECONDS:
        warming += once(call, device)
    times = [once(call, device) for _ in range(3)]
    remaining = int(seconds / statistics.median(times)) - len(times)
    return times + [once(call, device) for _ in range(remaining)]


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def replayed(call: Call, device: torch.device, seconds: float) -> float:
    """The time of one call inside a CUDA graph, which leaves out the host's share."""
    calls = max(1, min(20, int(1e-3 / once(call, device))))
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        once(call, device)
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(calls):
            call()
    return statistics.median(repeatedly(graph.replay, device, seconds)) / calls


class PeakMemory:
    """The most bytes that a `with` block adds: resident on Linux, or in torch's pool on a GPU."""

    def __init__(self, device: torch.device) -> None:
        self.cuda = device.type == "cuda"
        self.bytes: int | None = None

    def __enter__(self) -> "PeakMemory":
        if self.cuda:
            torch.cuda.reset_peak_memory_stats()
        elif sys.platform == "linux":
            ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
            Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        self.before = self.peak()
        return self

    def __exit__(self, *_: object) -> None:
        self.bytes = max(0, self.peak() - self.before) if self.before else None

    def peak(self) -> int:
        if self.cuda:
            return torch.cuda.max_memory_allocated()
        if sys.platform != "linux":
            return 0
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
