"""Time `suggest` on a new folder, on the same again, and after an `add`: python -m bench.suggest"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import pyscene
from bench.end_to_end import PHOTO, ROOT
from bench.machine import device_name
from bench.report import fill_in, markdown

SIDE = 256


def write_crops(folder: Path, count: int) -> None:
    photo, random = Image.open(PHOTO), np.random.default_rng(0)
    folder.mkdir()
    for index in range(count):
        side = random.uniform(0.2, 1) * min(photo.size)
        left, top = (random.uniform(0, whole - side) for whole in photo.size)
        crop = photo.resize((SIDE, SIDE), box=(left, top, left + side, top + side))
        crop.save(folder / f"{index}.jpg")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.suggest", description=__doc__)
    parser.add_argument("--model", default="outdoor-dinov2")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--publish", action="store_true", help="rewrite docs/benchmarks.md's table")
    options = parser.parse_args()
    seconds = {}
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["PYSCENE_CACHE"] = temporary
        write_crops(folder := Path(temporary, "images"), options.images)

        def suggest(run: str, model: str | Path) -> list[Path]:
            start = time.perf_counter()
            picks = pyscene.suggest(folder, model, progress=False)
            seconds[run] = time.perf_counter() - start
            return picks

        picks = suggest("The first", options.model)
        if suggest("The second", options.model) != picks:
            raise SystemExit("The cache changed the suggestions.")
        model = pyscene.load(options.model)
        pairs = [(np.array(Image.open(pick)), model.label(pick).labels) for pick in picks]
        model.add(pairs, model.classes)
        model.save(grown := Path(temporary, "grown.safetensors"))
        suggest(f"After an `add` of {len(picks)}", grown)

    rows = [
        {"Run": run, "s": f"{taken:.1f}", "Of the first": f"{taken / seconds['The first']:.1%}"}
        for run, taken in seconds.items()
    ]
    work = f"`{options.model}` on {options.images:,} images of {SIDE}×{SIDE}"
    machine = f"{device_name(model.device)}, {torch.get_num_threads()} threads"
    print(text := f"{work}; {machine}.\n\n{markdown(rows)}")
    if options.publish:
        fill_in(ROOT / "docs" / "benchmarks.md", {"suggest": text})


if __name__ == "__main__":
    main()
