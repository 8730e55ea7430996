import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="stands in for torch's own CUDA device")
def test_the_python_layer_keeps_cudas_rules(tmp_path):
    arguments = ["tests/pretend_gpu/cases.py", "-q", "--tb=short", f"--basetemp={tmp_path}"]
    run = subprocess.run(
        [sys.executable, "-m", "tests.pretend_gpu", *arguments],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
