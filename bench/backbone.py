"""The DINOv2 backbone against OpenVINO and ONNX Runtime, natively and held to AVX2.

    python -m bench.backbone DATA FAST_MODEL [--publish]

DATA holds SiftFlowDataset. Its training images calibrate NNCF, and others of them are compared.
"""

import argparse
import copy
import json
import os
import statistics
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import pyscene
from bench import backbone_peers as peers
from bench.datasets import splits
from bench.machine import device_name
from bench.publish import AVX2, OUT, ROOT
from bench.report import fill_in, markdown
from bench.timing import repeatedly
from pyscene.devices import has_bfloat16

CPU, MODEL, SIDE = torch.device("cpu"), "outdoor-dinov2", 448
OURS, LABEL = "pyscene", f"pyscene, all of `label` with `{MODEL}`"
FAST = "pyscene, all of `label` with a `dinov2-fast` model"
CALIBRATED, COMPARED, TURNS = 32, 2, 3
Figures = dict[str, tuple[float, float | None]]
"""For each way, its seconds and its features' mean cosine to those of float32."""


def photos(data: Path) -> list[np.ndarray]:
    train = splits("siftflow", data)[0]
    chosen = np.random.default_rng(0).choice(len(train), CALIBRATED + COMPARED, replace=False)
    return [np.array(train[int(index)].image) for index in chosen]


def enlarged(photo: np.ndarray) -> Tensor:
    return F.interpolate(torch.from_numpy(photo).permute(2, 0, 1)[None], SIDE, mode="bilinear")


def measure(data: Path, models: Path, fast: Path, held: bool) -> Figures:
    model, pictures = pyscene.load(MODEL, device="cpu"), photos(data)
    plain = model.state.backbone
    if not peers.is_exported(models):
        peers.export(plain, [enlarged(one) for one in pictures[COMPARED:]], models)
    ways = [("transformers, float32", plain), *peers.openvino(models, has_bfloat16(CPU))]
    if has_bfloat16(CPU):
        ways.insert(1, ("transformers, bfloat16", copy.deepcopy(plain).bfloat16()))
    if not held:  # ONNX Runtime has no setting that holds it to AVX2
        ways += peers.onnx_runtime(models)
    ways.append((OURS, plain.on(CPU)))

    images = [enlarged(one) for one in pictures[:COMPARED]]
    exact = [plain(image) for image in images]
    calls = [(name, lambda way=way: way(images[0])) for name, way in ways]
    for name, one in [(LABEL, model), (FAST, pyscene.load(fast, device="cpu"))]:
        calls.append((name, lambda one=one: one.label(pictures[0])))
    # In turns, so that a change in the machine's load falls on all alike.
    turns = [[min(repeatedly(call, CPU, 0)) for _, call in calls] for _ in range(TURNS)]
    seconds = np.median(turns, axis=0).tolist()

    figures: Figures = {}
    for (name, way), taken in zip(ways, seconds, strict=False):
        if name not in figures or taken < figures[name][0]:  # the faster of a peer's forms
            cosines = [
                F.cosine_similarity(torch.as_tensor(way(image)).float(), wanted).mean().item()
                for image, wanted in zip(images, exact, strict=True)
            ]
            figures[name] = taken, statistics.mean(cosines)
    return figures | {LABEL: (seconds[-2], None), FAST: (seconds[-1], None)}


def table(native: Figures, held: Figures) -> str:
    def cells(figures: Figures, name: str) -> list[str]:
        if name not in figures:
            return ["", "", ""]
        seconds, cosine = figures[name]
        ratio = seconds / figures[OURS][0]
        return [f"{seconds * 1e3:.0f}", f"{ratio:.2f}", f"{cosine:.4f}" if cosine else ""]

    titles = ["Way", "ms", "Times ours", "Cosine", "AVX2: ms", "AVX2: times ours", "AVX2: cosine"]
    rows = ([name, *cells(native, name), *cells(held, name)] for name in native)
    return markdown([dict(zip(titles, row, strict=True)) for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("fast", type=Path, help="a model of the preset dinov2-fast")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--models", type=Path, default=OUT / "backbone", help="the peers' exports")
    parser.add_argument("--publish", action="store_true", help="fill in docs/backbone.md")
    parser.add_argument("--held", type=Path, help=argparse.SUPPRESS)  # where the AVX2 run writes
    options = parser.parse_args()
    peers.opt_out_of_telemetry()
    torch.set_num_threads(options.threads)
    os.environ["OMP_NUM_THREADS"] = str(options.threads)
    with torch.no_grad():
        figures = measure(options.data, options.models, options.fast, bool(options.held))
    if options.held:
        options.held.write_text(json.dumps(figures))
        return

    held = options.models / "avx2.json"
    command = [sys.executable, "-m", "bench.backbone", *sys.argv[1:], "--held", str(held)]
    subprocess.run(command, env=os.environ | AVX2, check=True)
    names = "torch", "transformers", "openvino", "nncf", "onnxruntime"
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in names)
    parts = [
        table(figures, json.loads(held.read_text())),
        f"{device_name(CPU)}, {options.threads} threads; {versions}.",
    ]
    print(text := "\n\n".join(parts))
    if options.publish:
        fill_in(ROOT / "docs" / "backbone.md", {"backbone": text})


if __name__ == "__main__":
    main()
