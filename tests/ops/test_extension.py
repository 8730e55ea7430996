import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pyscene import _C, InputError, ops
from pyscene.devices import choose_device


def level_when_forced(level):
    code = "from pyscene import ops; print(ops.build_info().vector_level)"
    variables = os.environ | {"PYSCENE_VECTOR_LEVEL": level}
    root = Path(__file__).parents[2]
    return subprocess.run(
        [sys.executable, "-c", code], env=variables, cwd=root, capture_output=True, text=True
    )


def test_the_fastest_level_is_used_unless_one_is_forced():
    assert level_when_forced("").stdout.split() == [ops.build_info().vector_levels[0]]
    assert level_when_forced("portable").stdout.split() == ["portable"]
    assert "'avx9', but this CPU runs only" in level_when_forced("avx9").stderr


def test_no_private_name_of_torch_is_used():
    """A release of torch may rename one, and the requirement has no upper bound."""
    package = Path(ops.__file__).parents[1]
    private = r"\btorch[\w.]*\._[a-zA-Z]|from torch.* import .*\b_|(forward_ad|operator)\._"
    for source in (*package.glob("ops/*.py"), package / "devices.py"):
        assert not re.search(private, source.read_text(encoding="utf-8")), source


def test_devices_that_need_no_look_at_the_build():
    assert ops.runs_on("cpu")
    assert not ops.runs_on("meta")
    assert not ops.runs_on("cuda:99")


@pytest.mark.parametrize(
    ("built", "gpu", "driver", "runs"),
    [
        ("", (9, 0), 13000, False),
        ("8.0 9.0", (8, 6), 13000, True),
        ("8.6", (8, 0), 13000, False),
        ("8.6", (9, 0), 13000, False),
        ("8.6+PTX", (12, 0), 13010, True),
        ("8.6+PTX", (12, 0), 13000, False),  # the driver is older than the PTX
        ("9.0", (9, 0), 12080, False),
        ("10.0a", (10, 0), 13000, True),
        ("10.0a+PTX", (10, 3), 13010, False),
    ],
)
def test_which_gpus_a_build_serves(monkeypatch, built, gpu, driver, runs):
    monkeypatch.setattr(_C, "cuda_build", lambda: (built, 13010, driver))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: gpu)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    assert ops.runs_on("cuda") == runs
    assert choose_device(None).type == ("cuda" if runs else "cpu")
    if not runs:
        with pytest.raises(InputError, match="TORCH_CUDA_ARCH_LIST={}.{}".format(*gpu)):
            choose_device("cuda")
