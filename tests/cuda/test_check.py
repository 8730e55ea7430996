"""check.sh must run on a GPU machine that has little more than torch."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
ABSENT = ["av", "distributed", "faiss", "pycocotools", "pyogrio", "rasterio", "shapely"]
SCRIPT = f"""
import sys
sys.modules.update(dict.fromkeys({ABSENT}))
import numpy, pytest, pyscene, pyscene.cli, bench.__main__, bench.end_to_end
pyscene.load("outdoor").label(numpy.zeros((64, 64, 3), "uint8"))
pyscene.fit, pyscene.suggest
sys.exit(pytest.main(["--collect-only", "-q", "tests/ops", "tests/cuda"]))
"""


def test_its_steps_import_no_reader_of_maps_videos_or_datasets():
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr


def test_an_unknown_step_is_refused_before_any_runs():
    done = subprocess.run([ROOT / "tests/cuda/check.sh", "check", "x"], capture_output=True)
    assert (done.returncode, done.stdout) == (2, b"")
