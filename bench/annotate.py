"""Measures `pyscene annotate`, and rewrites the tables of docs/annotate.md.

    python -m bench.annotate latency          in Chromium, on a machine that is doing nothing else
    python -m bench.annotate strokes FIELDS   a simulated user, against a random forest

FIELDS holds a folder for each field, with a dataset that has a test split. The forest is seeded,
so --keep-forest takes its curves from the last run.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage.feature import multiscale_basic_features
from skimage.future import fit_segmenter, predict_segmenter
from sklearn.ensemble import RandomForestClassifier

import pyscene
from bench import machine, report
from bench.simulated_user import Stroke, largest_error, mean_iou, stroke_along
from pyscene.annotate import Session
from pyscene.annotate.steps import Step
from tests.annotate.browser import Tab, chromium, command

ROOT = Path(__file__).parents[1]
PAGE, PHOTO = ROOT / "docs" / "annotate.md", ROOT / "docs" / "images" / "palace.jpg"
RESULTS = Path(__file__).with_name("annotate-strokes.json")

SCRIBBLES = {
    "sky": [(0.6, 0.14), (0.72, 0.1), (0.9, 0.2)],
    "building": [(0.27, 0.26), (0.25, 0.4), (0.29, 0.66)],
    "tree": [(0.7, 0.91), (0.81, 0.87), (0.92, 0.89)],
    "water": [(0.62, 0.62), (0.7, 0.6), (0.78, 0.61)],
}
"""On the photo, as shares of its width and height."""
PAINTED, OPENED = 50, 3
IMAGES, STROKES = 3, 30
Curves = dict[str, dict[str, list[float]]]


def table(titles: list[str], *rows: list[str]) -> str:
    return report.markdown([dict(zip(titles, row, strict=True)) for row in rows])


def write_photos(folder: Path, sizes: list[tuple[int, int]]) -> None:
    """Crops of one photo, which all differ."""
    folder.mkdir(exist_ok=True)
    with Image.open(PHOTO) as photo:
        for index, size in enumerate(sizes):
            box = index % 8, index // 8, photo.width - 8 + index % 8, photo.height - 8 + index // 8
            photo.resize(size, box=box).save(folder / f"{index:02}.jpg", quality=92)


def paint_earlier_images(folder: Path, output: Path, indices: range, size: tuple[int, int]) -> None:
    """As an earlier sitting leaves them: each with twelve strokes, and its samples in the cache."""
    with closing(Session(folder, output, background=False)) as session:
        for label, name in enumerate(SCRIBBLES):
            session.set_class(label, label, name)
        for index in indices:
            image = session.describe(index)
            for shift in (0, 0.02, 0.04):
                for label, points in enumerate(SCRIBBLES.values()):
                    points = np.multiply(np.add(points, shift), size).tolist()
                    image = session.brush(index, image["revision"], label, points, 2)
        while session.work():
            pass


def time_strokes(tab: Tab, size: tuple[int, int], rounds: int) -> list[float]:
    before = len(tab.milliseconds("brush"))
    for shift in range(rounds):
        for key, points in enumerate(SCRIBBLES.values(), 1):
            tab.press(str(key))
            tab.stroke(*np.multiply(np.add(points, shift / 100), size))
    return tab.milliseconds("brush")[before:]


def latency() -> str:
    size, small, rows = (1728, 1152), (160, 107), {}
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        folder, first, later = (Path(scratch, name) for name in ("photos", "first", "later"))
        write_photos(folder, [size] * (1 + OPENED))
        with command(folder, "-o", first) as address:
            tab = Tab(browser, address, 1440, 900)
            tab.add_classes(*SCRIBBLES)
            rows["Stroke to overlay, on the first image"] = time_strokes(tab, size, 3)
            tab.page.close()

        # An image leaves as many samples whatever its size, so the painted ones are small.
        write_photos(folder, [size] * (1 + OPENED) + [small] * PAINTED)
        paint_earlier_images(folder, later, range(1 + OPENED, 1 + OPENED + PAINTED), small)
        with command(folder, "-o", later) as address:
            tab = Tab(browser, address, 1440, 900)
            tab.page.wait_for_selector("#activity:has-text('Reading')", state="detached")
            rows[f"Stroke to overlay, with {PAINTED} images painted"] = time_strokes(tab, size, 3)
            for _ in range(OPENED):
                tab.page.wait_for_selector("#images button:not([aria-current=true]) small")
                tab.press("n")
                time_strokes(tab, size, 1)
            rows[f"Opening the next image, with {PAINTED} painted"] = tab.milliseconds("open")[1:]
            tab.page.close()
    lines = [
        [name, f"{np.median(times):.0f} ms", f"{max(times):.0f} ms", str(len(times))]
        for name, times in rows.items()
    ]
    cpu = f"{machine.device_name(torch.device('cpu'))}, {torch.get_num_threads()} threads"
    return table([f"2 megapixels; {cpu}", "Median", "Slowest", "Times"], *lines)


class Forest:
    """scikit-image's trainable segmentation, with the settings of its own example."""

    def __init__(self, data: pyscene.Dataset) -> None:
        images = [np.ma.filled(sample.image, 0) for sample in data]
        is_grey = all((image == image[..., :1]).all() for image in images)
        self.features = [
            multiscale_basic_features(
                image[..., :1] if is_grey else image, sigma_min=1, sigma_max=16, channel_axis=-1
            ).astype(np.float32)
            for image in images
        ]
        self.masks = [np.full(image.shape[:2], 255, np.uint8) for image in images]

    def paint(self, index: int, stroke: Stroke) -> list[np.ndarray]:
        Step("brush", *stroke).draw(self.masks[index], Path())
        pairs = list(zip(self.features, self.masks, strict=True))
        labels = np.concatenate([mask[mask != 255] + 1 for _, mask in pairs])
        features = np.concatenate([features[mask != 255] for features, mask in pairs])
        forest = RandomForestClassifier(n_estimators=50, max_depth=10, random_state=0)
        fit_segmenter(labels, features, forest)
        return [np.where(m == 255, predict_segmenter(f, forest) - 1, m) for f, m in pairs]


class Annotator:
    """The session behind the page, without its background fit."""

    def __init__(self, data: pyscene.Dataset, scratch: Path) -> None:
        (scratch / "images").mkdir()
        for index, entry in enumerate(data.entries):
            name = f"{index}{entry.image.path.suffix}"
            (scratch / "images" / name).write_bytes(entry.image.read_bytes())
        self.session, self.count = (
            Session(scratch / "images", scratch / "masks", background=False),
            len(data),
        )
        for index, name in enumerate(data.classes):
            self.session.set_class(index, index, name)

    def paint(self, index: int, stroke: Stroke) -> list[np.ndarray]:
        self.session.brush(index, self.session.describe(index)["revision"], *stroke)
        return [self.session.overlay(other, doubt=False).labels for other in range(self.count)]


def simulate(
    truths: list[np.ndarray], paint: Callable[[int, Stroke], list[np.ndarray]]
) -> list[float]:
    """The mean IoU over all the images after each stroke. Each goes to the largest error of any."""
    shown, curve = [np.full(truth.shape, -1) for truth in truths], []
    for _ in range(STROKES):
        errors = list(map(largest_error, truths, shown))
        index = int(np.argmax([error.sum() for error in errors]))
        if errors[index].any():
            shown = paint(index, stroke_along(errors[index], truths[index]))
        curve.append(round(100 * mean_iou(truths, shown), 1))
    return curve


def strokes(fields: Path, kept: Curves) -> Curves:
    results = {}
    for field in sorted(path for path in fields.iterdir() if path.is_dir()):
        data, started = pyscene.open_dataset(field, "test"), time.process_time()
        data = data.subset(range(0, len(data), len(data) // IMAGES)[:IMAGES])
        truths = [sample.labels for sample in data]
        with tempfile.TemporaryDirectory() as scratch:
            annotator = Annotator(data, Path(scratch))
            with closing(annotator.session):
                ours = simulate(truths, annotator.paint)
        forest = kept[field.name]["forest"] if kept else simulate(truths, Forest(data).paint)
        results[field.name] = {"pyscene": ours, "forest": forest}
        print(field.name, results[field.name], f"{time.process_time() - started:.0f} s", flush=True)
    return results


def strokes_table(results: Curves) -> str:
    """The target is the best that the forest reaches."""
    rows = []
    for field, curves in results.items():
        target, sides = max(curves["forest"]), (curves["forest"], curves["pyscene"])
        needed = [
            next((str(n) for n, iou in enumerate(c, 1) if iou >= target), f"over {len(c)}")
            for c in sides
        ]
        later = [f"{c[n - 1]:.1f}" for n in (10, STROKES) for c in sides]
        rows.append(
            [field, f"{target:.1f}", *needed, *(" / ".join(later[i : i + 2]) for i in (0, 2))]
        )
    titles = ["Field", "Target mean IoU", "Strokes, forest", "Strokes, pyscene"]
    return table([*titles, *(f"After {n}, forest / pyscene" for n in (10, STROKES))], *rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=["latency", "strokes"])
    parser.add_argument("fields", nargs="?", type=Path)
    parser.add_argument("--keep-forest", action="store_true")
    arguments = parser.parse_args()
    if arguments.fields:
        kept = json.loads(RESULTS.read_text()) if arguments.keep_forest else {}
        RESULTS.write_text(json.dumps(strokes(arguments.fields, kept)) + "\n")
    is_latency = arguments.study == "latency"
    text = latency() if is_latency else strokes_table(json.loads(RESULTS.read_text()))
    print(text)
    report.fill_in(PAGE, {arguments.study: text})


if __name__ == "__main__":
    main()
