"""What the backbone's integer products cost in accuracy."""

import json
import os
import subprocess
import sys
from typing import Any

from bench.datasets import FILES
from bench.pretrained.study import Study
from bench.publish import AVX2

WAYS = {
    "float32": AVX2 | {"PYSCENE_VECTOR_LEVEL": "portable"},
    "integers": {},
    "integers, held to AVX2": AVX2,
}


def precision(study: Study) -> dict[str, Any]:
    """The mean IoU of the bundled model, in a process for each way."""
    command = [sys.executable, "-m", "pyscene.cli", "evaluate", study.folder / FILES[study.dataset]]
    command += ["--model", "outdoor-dinov2", "--device", "cpu", "--json"]
    found = {}
    for name, variables in WAYS.items():
        scores = json.loads(subprocess.check_output(command, env=os.environ | variables))
        found[name] = round(100 * scores["mean_iou"], 2)
    return found
