"""Time a folder, a very large image and a cluster: python -m bench.collections --data FOLDER"""

import argparse
import itertools
import logging
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
import torch
from PIL import Image

import pyscene
from bench.machine import device_name
from bench.papers.measure import FILES
from bench.report import fill_in, markdown
from pyscene.batch import label_files
from pyscene.data import read_image
from pyscene.data.rasters import open_raster, open_tiff

PAGE = Path(__file__).parents[1] / "docs" / "collections.md"
PHOTO = 256  # the side of SIFT Flow's photos
HELD = 1000  # images in memory at a time, for the baseline
TRIAL = 192  # images on which each way to call `label` is tried
SHIFT = (101, 157)  # pixels: no whole number of cells, photos or tiles
COMPARED_ROWS = 1024

Rows = list[tuple[str, str]]


class Run(NamedTuple):
    seconds: float
    resident: list[int]
    """Bytes, at even steps in time."""
    peak: int


def command(*arguments: Any) -> Run:
    """`pyscene label` in a new process, from its start to its end."""
    line = [sys.executable, "-m", "pyscene.cli", "label", "--device", "cpu", *map(str, arguments)]
    start, resident, peak = time.perf_counter(), [], 0
    with subprocess.Popen(line) as process:
        status = Path(f"/proc/{process.pid}/status")
        while found := re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", status.read_text()):
            peak, now = (1024 * int(kilobytes) for kilobytes in found)
            resident.append(now)
            time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, line)
    return Run(time.perf_counter() - start, resident, peak)


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def write_frames(data: pyscene.Dataset, folder: Path, count: int) -> list[Path]:
    """JPEG files that all differ: the photos, rolled further sideways each time round."""
    paths = [folder / f"{index // 1000:02}" / f"{index:05}.jpg" for index in range(count)]
    for first in range(min(count, len(data))):
        image = data[first].image
        for turn, path in enumerate(paths[first :: len(data)]):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.roll(image, 3 * turn, axis=1)).save(path, quality=90)
    return paths


def in_memory(model: pyscene.Model, images: list[np.ndarray], streams: int, batch: int) -> None:
    """Label lists of `batch` images on so many Python threads, which share out the cores."""

    def label(start: int) -> None:
        model.label(images[start : start + batch])

    cores = torch.get_num_threads()
    torch.set_num_threads(cores // streams)
    with ThreadPoolExecutor(streams) as pool:
        list(pool.map(label, range(0, len(images), batch)))
    torch.set_num_threads(cores)


def folder(data: pyscene.Dataset, work: Path, options: argparse.Namespace) -> Rows:
    count, model = options.images, pyscene.load("outdoor", "cpu")
    paths = write_frames(data, work / "in", count)
    trial = list(map(read_image, paths[:TRIAL]))
    model.label(trial[:16])
    ways = itertools.product({1, torch.get_num_threads()}, (1, 4, 16, 64))
    streams, batch = min(ways, key=lambda way: timed(partial(in_memory, model, trial, *way)))
    baseline = 0.0
    for start in range(0, count, HELD):
        images = list(map(read_image, paths[start : start + HELD]))
        baseline += timed(partial(in_memory, model, images, streams, batch))
    first, second = (command(work / "in", "-o", work / "out") for _ in range(2))
    tenths = [np.median(part) / 1e6 for part in np.array_split(first.resident, 10)]
    return [
        (
            f"`model.label` on {count:,} images in memory: {streams} threads, lists of {batch}",
            f"{count / baseline:,.0f} images a second",
        ),
        (
            "`pyscene label` from files to files, start-up included",
            f"{count / first.seconds:,.0f} images a second, **{baseline / first.seconds:.0%}**",
        ),
        (
            "Its memory in the second, sixth and last tenth of the run, and at the peak",
            f"{tenths[1]:,.0f}, {tenths[5]:,.0f}, {tenths[9]:,.0f} and {first.peak / 1e6:,.0f} MB",
        ),
        ("The same command again, with nothing missing", f"{second.seconds:.1f} s"),
    ]


def large(data: pyscene.Dataset, work: Path, options: argparse.Namespace) -> Rows:
    side, image, model_file = options.side, work / "mosaic.tif", options.model
    if not model_file:
        training = data.split("train")
        sample = training.subset(range(0, len(training), 10))
        model_file = work / "fixed.safetensors"
        pyscene.fit(sample, preset="paper", scale=1.0, epochs=4, progress=False).save(model_file)
    photos = np.stack([sample.image for sample in data.split("test")])
    order = np.random.default_rng(0).integers(len(photos), size=(-(-side // PHOTO)) ** 2)
    tiles = (photos[index] for index in order)
    layout = {"tile": (PHOTO, PHOTO), "compression": "zlib", "compressionargs": {"level": 1}}
    tifffile.imwrite(image, tiles, shape=(side, side, 3), dtype="uint8", **layout)

    run = command(image, "-o", work / "out", "--model", model_file)
    changed = compared = 0
    with open_raster(image, str(image)) as raster, open_tiff(work / "out/mosaic.tif") as mask:
        shifted = pyscene.load(model_file, "cpu").label_strips(
            raster.read, raster.shape, shift=SHIFT
        )
        for top, labels, _ in itertools.takewhile(lambda strip: strip[0] < COMPARED_ROWS, shifted):
            changed += (labels != mask.read(1, window=((top, top + len(labels)), (0, side)))).sum()
            compared += labels.size
    return [
        (
            f"`pyscene label` on a {side:,}×{side:,} TIFF",
            f"{run.seconds:,.0f} s, {side**2 / run.seconds / 1e6:.1f} megapixels a second",
        ),
        ("Its memory at the peak", f"**{run.peak / 1e9:.2f} GB**"),
        (
            f"Labels that change when the tiles move by {SHIFT[0]} and {SHIFT[1]} pixels",
            f"**{changed / compared:.2%}** of the first {compared / 1e6:,.0f} million",
        ),
    ]


def cluster(data: pyscene.Dataset, work: Path, options: argparse.Namespace) -> Rows:
    from distributed import LocalCluster

    count, model = options.images // 5, pyscene.load("outdoor", "cpu")
    paths = write_frames(data, work / "in", count)

    def rate(workers: int) -> float:
        with LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
        ) as local:
            label = partial(label_files, model=model, scheduler=local, progress=False)
            list(label(paths[:TRIAL], work / f"warm{workers}"))
            return count / timed(lambda: list(label(paths, work / f"out{workers}")))

    one, two = rate(1), rate(2)
    return [
        (f"One worker of one thread, on {count:,} images", f"{one:,.0f} images a second"),
        ("Two such workers", f"{two:,.0f} images a second, **{two / one:.2f} times** as many"),
    ]


PARTS = {"folder": folder, "large": large, "cluster": cluster}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.collections", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help=f"the folder with {FILES['siftflow']}")
    add("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    add("--images", type=int, default=20_000, help="in the folder; the cluster gets a fifth")
    add("--side", type=int, default=20_000, help="of the large image")
    add("--model", type=Path, help="a fixed-scale model for it, in place of a briefly fitted one")
    add("--publish", action="store_true", help="rewrite the tables in docs/collections.md")
    options = parser.parse_args()
    data = pyscene.open_dataset(options.data / FILES["siftflow"])
    machine = f"{device_name(torch.device('cpu'))}, {torch.get_num_threads()} threads."
    for name in options.only:
        with tempfile.TemporaryDirectory() as work:
            rows = PARTS[name](data, Path(work), options)
        table = markdown([{"Work": what, "Result": result} for what, result in rows])
        print(text := f"{machine}\n\n{table}", end="\n\n", flush=True)
        if options.publish:
            fill_in(PAGE, {name: text})


if __name__ == "__main__":
    main()
