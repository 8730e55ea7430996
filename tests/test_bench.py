"""The benchmark's bookkeeping. Nothing here asserts a speed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from bench import report, suites
from bench.search import Knn

ROOT = Path(__file__).parents[1]
SHAPES = [
    "knn:Q=9,N=300,D=8,k=4,data=farthest-first",
    "knn_belief:Q=9,N=300,D=8,k=4,images=2,dtype=float16",
    "index:Q=2,N=900,D=8,k=4",
    "hinge:N=300,D=8",
    "pool:B=2,C=3,H=5,W=7,layout=channels-last,passes=both",
]
WITHOUT_FAISS = (
    "import runpy, sys; sys.modules['faiss'] = None; runpy.run_module('bench', run_name='__main__')"
)


def test_own_shapes_with_a_peer_missing(tmp_path):
    options = [
        "--skip",
        "compiled",
        "--seconds",
        "0",
        "--threads",
        "1",
        "--seed",
        "0",
        "--out",
        tmp_path / "run",
    ]
    command = [sys.executable, "-c", WITHOUT_FAISS, *SHAPES, *options]
    printed = subprocess.check_output(command, cwd=ROOT, encoding="utf-8")
    rows = json.loads((tmp_path / "run.json").read_text())["rows"]
    assert [row["case"] for row in rows] == SHAPES
    assert rows[0]["skipped"]["FAISS"] == "faiss is not installed"
    assert all(score["agreement"] == 1 for row in rows for score in row["scores"].values())
    assert not any("failed" in reason for row in rows for reason in row["skipped"].values())
    assert "<svg" in (tmp_path / "run.svg").read_text(encoding="utf-8")

    page = tmp_path / "page.md"
    page.write_text("a\n<!-- own -->\nstale\n<!-- end -->\n<!-- other -->\nkept\n<!-- end -->\n")
    sections = report.Results.load(tmp_path / "run.json").sections()
    report.fill_in(page, sections)
    assert sections["own"] in printed
    assert page.read_text(encoding="utf-8") == (
        f"a\n<!-- own -->\n{sections['own']}\n<!-- end -->\n<!-- other -->\nkept\n<!-- end -->\n"
    )


BREAKS_A_CAPTURE = """
import runpy, sys
from bench import timing

captures = []

def replayed(call, device, seconds):
    captures.append(call)
    if len(captures) >= 4 and "--resume" not in sys.argv:  # from the second case's peer on
        raise RuntimeError("operation failed due to a previous error during capture")
    return 1.0

timing.has_graphs, timing.replayed = lambda device: True, replayed
timing.once = lambda call, device: (call(), 0.009)[1]
runpy.run_module("bench", run_name="__main__")
"""


def test_a_peer_that_breaks_a_graph_capture_spoils_no_later_case(tmp_path):
    shapes = [f"knn:Q=2,N={n},D=4,k=2" for n in (50, 60, 70)]
    options = ["--seconds", "0", "--skip", "compiled", "FAISS", "scikit", "--out", tmp_path / "run"]
    subprocess.run(
        [sys.executable, "-c", BREAKS_A_CAPTURE, *shapes, *options], cwd=ROOT, check=True
    )
    rows = report.Results.load(tmp_path / "run.json").rows
    assert [row.case for row in rows] == shapes
    assert [row.ours.graph_seconds for row in rows] == [1, 1, 1]
    assert [row.scores["torch"].graph_seconds for row in rows] == [1, None, None]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_wrong_result_is_noticed(shape):
    work = suites.parse(shape).prepare(torch.device("cpu"))
    right = work.ours()
    wrong = right * 1.01 if torch.is_tensor(right) else (right[0] * 1.01, right[1])
    assert work.agreement(right) == 1
    assert work.agreement(wrong) < 1


@pytest.mark.parametrize("shape", ["hinge:N=0,D=4", "hinge:N=1e3,D=4", "hinge:N=4,D=4,dtype=int8"])
def test_a_bad_shape_is_refused(shape):
    with pytest.raises(ValueError, match="must be"):
        suites.parse(shape)


def test_random_shapes_keep_to_their_limits_and_can_be_typed_back():
    for case in suites.at_random(300, seed=0):
        assert suites.parse(str(case)) == case
        assert not isinstance(case, Knn) or case.Q * case.N * case.D <= 1e11
