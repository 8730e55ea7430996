import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from pyscene import ops

ROOT = Path(__file__).parents[2]
COMPILER, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"


@pytest.mark.skipif(
    not all(map(shutil.which, (COMPILER, EMULATOR))), reason=f"needs {COMPILER} and {EMULATOR}"
)
def test_the_portable_level_on_arm_agrees_with_this_cpu(tmp_path):
    sources = [*ROOT.glob("kernels/cpu/**/*.cpp"), Path(__file__).with_name("portable_main.cpp")]
    flags = ["-std=c++17", "-O2", "-static", "-ffp-contract=off", "-DPYSCENE_LEVEL=portable"]
    subprocess.run([COMPILER, *flags, f"-I{ROOT}", *sources, "-o", tmp_path / "arm"], check=True)

    rows, labels = (torch.randint(-5, 6, (600, 21)) / 16).half(), torch.randint(-1, 4, (600,))
    inputs = rows.numpy().tobytes() + labels.numpy().tobytes()
    output = bytearray(subprocess.check_output([EMULATOR, tmp_path / "arm"], input=inputs))

    cells = ops.pyramid_pool(rows.view(1, 40, 15, 21))
    for expected in (
        *ops.knn(rows, rows, 9),
        ops.knn_belief(rows, rows, labels, 4, k=9),
        *torch.ops.pyscene.pairwise_hinge(rows, labels, 1.5, False, True),
        cells,
        torch.ops.pyscene.pyramid_pool_backward(cells, 15, 21, 2, False),
    ):
        result, output = output[: expected.nbytes], output[expected.nbytes :]
        torch.testing.assert_close(
            torch.frombuffer(result, dtype=expected.dtype), expected.flatten()
        )
