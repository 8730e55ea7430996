"""Time what users feel, from import to a 12-megapixel photo: python -m bench.end_to_end"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import pyscene
from bench.machine import device_name
from bench.report import fill_in, markdown, milliseconds
from bench.timing import PeakMemory, repeatedly
from pyscene.catalog import BUNDLED

ROOT = Path(__file__).parents[1]
PHOTO = ROOT / "docs" / "images" / "palace.jpg"
LIST = 64
COLD_RUNS = 3

COLD = """
import time, numpy
start = time.perf_counter()
def lap():
    global start
    print(time.perf_counter() - start)
    start = time.perf_counter()
import torch; lap()
from pyscene import load; lap()
model = load("outdoor", "{device}"); lap()
model.label(numpy.zeros((256, 256, 3), "uint8")); lap()
"""
COLD_STEPS = ["Import torch", "Import pyscene after it", "Load `outdoor`", "The first call"]


def row(work: str, seconds: float, note: str = "") -> dict[str, str]:
    return {"Work": work, "ms": milliseconds(seconds), "Note": note}


def cold(device: torch.device) -> list[dict[str, str]]:
    """Steps that only a new process shows."""

    def run(*arguments: str | Path) -> tuple[list[bytes], float]:
        start = time.perf_counter()
        done = subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
        return done.stdout.split(), time.perf_counter() - start

    laps = [list(map(float, run("-c", COLD.format(device=device))[0])) for _ in range(COLD_RUNS)]
    turns = []
    for _ in range(COLD_RUNS):
        with tempfile.TemporaryDirectory() as out:
            label = "-m", "pyscene.cli", "label", PHOTO, "--device", str(device), "-m"
            commands = [(*label, model, "-o", Path(out, model)) for model in BUNDLED]
            turns.append([run(*command)[1] for command in [("-c", "import torch"), *commands]])
    least, *wholes = np.median(turns, axis=0)
    return [
        *map(row, COLD_STEPS, np.median(laps, axis=0)),
        row("A process that only imports torch", least),
        *(
            row(f"A cold `pyscene label -m {model}`", whole, f"{whole - least:.2f} s more")
            for model, whole in zip(BUNDLED, wholes, strict=True)
        ),
    ]


def warm(device: torch.device) -> list[dict[str, str]]:
    def median(call: Callable[[], object]) -> float:
        return statistics.median(repeatedly(call, device, 1.0))

    model, photo = pyscene.load("outdoor", device), Image.open(PHOTO)
    small, large = (np.array(photo.resize(size)) for size in [(256, 256), (4000, 3000)])
    planes = torch.tensor(small, device=device).permute(2, 0, 1)
    images = [planes.roll(4 * shift, dims=2) for shift in range(LIST)]
    segmenter = model.segmenter()

    forward = median(lambda: segmenter.encode(planes[None]))
    one = median(lambda: model.label(planes))
    many = median(lambda: model.label(images)) / LIST
    with PeakMemory(device) as peak:
        model.label(large)
    return [
        row("The networks' forward pass, 256×256", forward),
        row("`label`, 256×256", one, f"{one / forward:.2f} times the forward pass"),
        row(f"`label`, a list of {LIST}, for each", many, f"{1 / many:,.0f} images a second"),
        row(
            "`label`, 12 megapixels",
            median(lambda: model.label(large)),
            f"{(peak.bytes or 0) / 1e6:,.0f} MB at the peak, 96 of them the result",
        ),
    ]


def training(device: torch.device) -> list[dict[str, str]]:
    """The difference between two fits, which leaves out what every fit pays once."""
    image = np.array(Image.open(PHOTO).resize((256, 256)))
    pairs = [(image, (image[..., 2] > 200).astype(int))]

    def fit(steps: int) -> float:
        start = time.perf_counter()
        pyscene.fit(
            pairs,
            preset="paper",
            classes=["land", "sky"],
            epochs=steps // 10,
            metric_size=0,
            device=device,
            progress=False,
        )
        return time.perf_counter() - start

    _, short, long = fit(30), fit(30), fit(90)
    return [row("One training step of `paper`", (long - short) / 60, "24 crops of 80×80")]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.end_to_end", description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--publish", action="store_true", help="rewrite docs/benchmarks.md's table")
    arguments = parser.parse_args()
    device = arguments.device
    table = markdown([*cold(device), *warm(device), *training(device)])
    text = f"{device_name(device)}, {torch.get_num_threads()} threads.\n\n{table}"
    print(text)
    if arguments.publish:
        fill_in(ROOT / "docs" / "benchmarks.md", {"end to end": text})


if __name__ == "__main__":
    main()
