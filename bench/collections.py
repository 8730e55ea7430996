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
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import tifffile
import torch
from PIL import Image
from scipy.spatial import KDTree

import pyscene
from bench.datasets import FILES
from bench.machine import device_name
from bench.report import fill_in, markdown
from pyscene.batch import Format, label_files
from pyscene.data import read_bands
from pyscene.data.names import plural

PAGE = Path(__file__).parents[1] / "docs" / "collections.md"
PHOTO = 256  # the side of SIFT Flow's photos
HELD = 1000  # images in memory at a time, for the baseline
TRIAL = 192  # images on which each way to call `label` is tried
PRESETS = ("dinov2", "paper")
SHIFTS = [(112, 112), (101, 157)]  # a whole number of either preset's cells, and not
SCENE, PARCEL = 5 * PHOTO, 160  # the sides of a generated scene, and of a typical parcel in it
COVERS = {  # the colour and the grain of each
    "water": ((40, 70, 110), 4),
    "forest": ((40, 90, 45), 30),
    "grass": ((120, 150, 70), 10),
    "soil": ((150, 120, 85), 14),
    "built": ((135, 135, 135), 22),
}

Rows = list[dict[str, str]]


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


def results(*pairs: tuple[str, str]) -> Rows:
    return [{"Work": work, "Result": result} for work, result in pairs]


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
    trial = list(map(read_bands, paths[:TRIAL]))
    model.label(trial[:16])
    ways = itertools.product({1, torch.get_num_threads()}, (1, 2, 16, 64))
    streams, batch = min(ways, key=lambda way: timed(partial(in_memory, model, trial, *way)))
    baseline = 0.0
    for start in range(0, count, HELD):
        images = list(map(read_bands, paths[start : start + HELD]))
        baseline += timed(partial(in_memory, model, images, streams, batch))
    first, second = (command(work / "in", "-o", work / "out") for _ in range(2))
    tenths = [np.median(part) / 1e6 for part in np.array_split(first.resident, 10)]
    return results(
        (
            f"`model.label` on {count:,} images in memory: {plural(streams, 'thread')}, "
            f"lists of {batch}",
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
    )


def fields(side: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """An aerial view of parcels, each in a shade of its cover's colour. It tiles seamlessly."""
    rng, count = np.random.default_rng(seed), side**2 // PARCEL**2
    centres = KDTree(rng.uniform(0, side, (count, 2)), boxsize=side)
    parcels = centres.query(np.indices((side, side)).T)[1]
    colors, grains = map(np.array, zip(*COVERS.values(), strict=True))
    covers = np.arange(count) % len(COVERS)
    shades = colors[covers] + rng.normal(0, 8, (count, 3))
    grain = rng.normal(0, grains[covers][parcels])
    return (shades[parcels] + grain[..., None]).clip(0, 255).astype(np.uint8), covers[parcels]


@cache
def fit_on_fields(preset: str) -> pyscene.Model:
    return fit_briefly([fields(768, seed) for seed in range(1, 7)], preset, classes=list(COVERS))


def fit_briefly(data: Any, preset: str, **options: Any) -> pyscene.Model:
    options |= {"epochs": 8} if preset == "paper" else {}
    return pyscene.fit(data, preset=preset, scale=1.0, device="cpu", progress=False, **options)


def large(_: pyscene.Dataset, work: Path, options: argparse.Namespace) -> Rows:
    side, scene = options.side, fields(SCENE, seed=0)[0]
    fit_on_fields(options.preset).save(work / "model.safetensors")
    starts = [start % SCENE for start in range(0, side, PHOTO)]
    tiles = (scene[y : y + PHOTO, x : x + PHOTO] for y in starts for x in starts)
    layout = {"tile": (PHOTO, PHOTO), "compression": "zlib", "compressionargs": {"level": 1}}
    tifffile.imwrite(work / "fields.tif", tiles, shape=(side, side, 3), dtype="uint8", **layout)
    run = command(work / "fields.tif", "-o", work / "out", "-m", work / "model.safetensors")
    return results(
        (
            f"`pyscene label` on a {side:,}×{side:,} TIFF, with `{options.preset}`",
            f"{run.seconds:,.0f} s, {side**2 / run.seconds / 1e6:.1f} megapixels a second",
        ),
        ("Its memory at the peak", f"**{run.peak / 1e9:.2f} GB**"),
    )


def shift(data: pyscene.Dataset, *_: object) -> Rows:
    def row(name: str, image: np.ndarray, preset: str, model: pyscene.Model) -> dict[str, str]:
        def labels(by: tuple[int, int]) -> np.ndarray:
            strips = model.label_strips(lambda a, b: image[a:b], image.shape[:2], shift=by)
            return np.vstack([strip[1] for strip in strips])

        unmoved = labels((0, 0))
        changed = {f"By {by}": f"{(labels(by) != unmoved).mean():.1%}" for by in SHIFTS}
        return {"Image": name, "Preset": f"`{preset}`", **changed}

    training, test, across = data.split("train"), data.split("test"), SCENE // PHOTO
    few = training.subset(range(0, len(training), 25))
    photos = [test[index * len(test) // across**2].image for index in range(across**2)]
    mosaic = np.vstack([np.hstack(photos[start::across]) for start in range(across)])
    scene = fields(SCENE, seed=0)[0]
    return [
        *(row("Generated fields", scene, preset, fit_on_fields(preset)) for preset in PRESETS),
        *(row("Mosaic of photos", mosaic, preset, fit_briefly(few, preset)) for preset in PRESETS),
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
    return results(
        (f"One worker of one thread, on {count:,} images", f"{one:,.0f} images a second"),
        ("Two such workers", f"{two:,.0f} images a second, **{two / one:.2f} times** as many"),
    )


def write_video(photo: Path, path: Path, size: tuple[int, int], count: int) -> Path:
    """A pan across a photo, with a sensor's noise."""
    import av

    rng, pixels = np.random.default_rng(0), np.asarray(Image.open(photo).resize(size))
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 25, {"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = size
        for number in range(count):
            frame = np.roll(pixels, 4 * number, 1).clip(0, 247)
            frame += rng.integers(8, size=frame.shape, dtype=np.uint8)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(stream.encode())
    return path


def outputs(data: pyscene.Dataset, work: Path, options: argparse.Namespace) -> Rows:
    """What each format and option adds to a run that writes masks, in CPU time."""
    model, large = pyscene.load(options.model, "cpu"), work / "large.jpg"
    small = write_frames(data.subset(range(0, len(data), 170)), work / "small", 16)
    Image.open(small[12]).resize((4000, 3000)).save(large)
    assert model.digest  # hashed here, or every run would count it as labelling
    choices: dict[str, dict[str, Any]] = {
        **{f"`--format {kind}`": {"format": kind} for kind in get_args(Format)[1:]},
        **{f"`--{name}`": {name: True} for name in ("overlay", "objects", "confidence")},
        "`--min-area 50`": {"min_area": 50},
    }

    def column(paths: list[Path], choices: dict[str, dict[str, Any]]) -> dict[str, str]:
        def cost(choice: dict[str, Any]) -> float:
            start, output = time.process_time(), tempfile.mkdtemp(dir=work)
            outcomes = list(label_files(paths, output, model, progress=False, **choice))
            assert not any(outcome.error for outcome in outcomes)
            return (time.process_time() - start) / len(outcomes)

        base, *costs = np.min([[*map(cost, [{}, *choices.values()])] for _ in range(3)], axis=0)
        added = {name: f"{one / base - 1:+.0%}" for name, one in zip(choices, costs, strict=True)}
        return {"Masks alone": f"{1000 * base:.0f} ms"} | added

    columns = {"256×256": column(small, choices), "4,000×3,000": column([large], choices)}
    for width, height in (640, 360), (1920, 1080):
        video = write_video(small[12], work / f"{height}.mp4", (width, height), 18)
        columns[f"{height}p video"] = column([video], {"`--overlay`": {"overlay": True}})
    return [
        {"Output": name} | {size: cells.get(name, "") for size, cells in columns.items()}
        for name in columns["256×256"]
    ]


PARTS = {"folder": folder, "outputs": outputs, "large": large, "shift": shift, "cluster": cluster}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.collections", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help=f"the folder with {FILES['siftflow']}")
    add("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    add("--images", type=int, default=20_000, help="in the folder; the cluster gets a fifth")
    add("--side", type=int, default=20_000, help="of the large image")
    add("--preset", choices=PRESETS, default="paper", help="of the large image's model")
    add("--model", default="outdoor", help="for the cost of the outputs")
    add("--publish", action="store_true", help="rewrite the tables in docs/collections.md")
    options = parser.parse_args()
    data = pyscene.open_dataset(options.data / FILES["siftflow"])
    cores = torch.get_num_threads()
    for name in options.only:
        torch.set_num_threads(threads := 1 if name == "outputs" else cores)  # idle ones would spin
        machine = f"{device_name(torch.device('cpu'))}, {plural(threads, 'thread')}."
        with tempfile.TemporaryDirectory() as work:
            table = markdown(PARTS[name](data, Path(work), options))
        print(text := f"{machine}\n\n{table}", end="\n\n", flush=True)
        if options.publish:
            fill_in(PAGE, {name: text})


if __name__ == "__main__":
    main()
