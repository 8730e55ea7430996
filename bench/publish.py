"""Measures everything in docs/benchmarks.md on this CPU, and rewrites its tables and plot."""

import os
import subprocess
import sys
from pathlib import Path

from bench import report

ROOT = Path(__file__).parents[1]
OUT = ROOT / "out"

# Holds pyscene, torch, MKL, oneDNN, OpenBLAS and FAISS to AVX2.
AVX2 = {
    "PYSCENE_VECTOR_LEVEL": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "FAISS_SIMD_LEVEL": "AVX2",
    # torch.compile's cache mixes up code for different vector widths, which then crashes.
    "TORCHINDUCTOR_CACHE_DIR": str(OUT / "compiled-avx2"),
}


def measure(name: str, work: list[str], variables: dict[str, str]) -> report.Results:
    command = [sys.executable, "-m", "bench", *work, "--out", str(OUT / name)]
    subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=True)
    return report.Results.load(OUT / f"{name}.json")


def main() -> None:
    page = ROOT / "docs" / "benchmarks.md"
    results = measure(
        "bench", ["main", "index", "data", "tiny", "random", "random-index", "large"], {}
    )
    report.fill_in(page, results.sections())
    report.plot(results, page.with_suffix(".svg"))
    report.fill_in(page, {"avx2": measure("bench-avx2", ["main"], AVX2).sections()["main"]})


if __name__ == "__main__":
    main()
