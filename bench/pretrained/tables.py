"""The studies' results as tables and as a plot."""

from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import Any

from matplotlib.figure import Figure

from bench.datasets import DATASETS
from bench.pretrained.growing import PICKS, START

Results = Callable[[str], dict[str, Any]]
Rows = list[dict[str, str]]
METHODS = {
    "joined": "pyscene",
    "local": "its local belief",
    "global": "its global belief",
    "linear": "linear head",
    "knn": "plain kNN",
}


def _sizes(results: Results, dataset: str) -> dict[int, list[dict[str, Any]]]:
    """For each number of training images, the scores of each draw."""
    whole = results(f"whole-{dataset}")
    few = {int(size): draws for size, draws in results(f"curves-{dataset}").items()}
    return few | {whole["images"]: [whole["scores"]]}


def _ious(draws: list[dict[str, Any]], method: str) -> list[float]:
    return [draw[method]["iou"] for draw in draws]


def curves(results: Results) -> Rows:
    rows = []
    for dataset, title in DATASETS.items():
        for size, draws in _sizes(results, dataset).items():
            means = {method: mean(_ious(draws, method)) for method in METHODS}
            rows.append(
                {"Dataset": title, "Images": f"{size:,}"}
                | {name: f"{means[method]:.1f}" for method, name in METHODS.items()}
                | {"Lead": f"**{means['joined'] - max(means['linear'], means['knn']):+.1f}**"}
                | {"Calibration error": f"{mean(d['calibration_error'] for d in draws):.1f}"}
            )
    return rows


def classes(results: Results) -> Rows:
    rows = []
    for dataset, title in DATASETS.items():
        found = results(f"classes-{dataset}")
        found = {name: s | {"share": 100 * s["added"] / s["refit"]} for name, s in found.items()}
        found["**mean**"] = {
            k: mean(s[k] for s in found.values()) for k in next(iter(found.values()))
        }
        rows += [
            {
                "Dataset": title,
                "Class": name,
                "IoU when added": f"{scores['added']:.1f}",
                "After a refit": f"{scores['refit']:.1f}",
                "Share": f"{scores['share']:.0f}%",
                "The other classes": f"{scores['others']:+.1f}",
            }
            for name, scores in found.items()
        ]
    return rows


def suggestions(results: Results) -> Rows:
    titles = {
        "start": f"{START} images",
        "random": f"and {PICKS} at random",
        "suggested": f"and {PICKS} suggested",
    }
    return [
        {"Dataset": title}
        | {
            titles[kind]: f"**{mean(ious):.1f}** ({', '.join(f'{iou:.1f}' for iou in ious)})"
            for kind, draws in results(f"suggest-{dataset}").items()
            for ious in [[mean(scores["iou"] for scores in draw) for draw in draws]]
        }
        for dataset, title in DATASETS.items()
    ]


def speed(results: Results) -> Rows:
    found, objects = results("speed-stanford"), results("objects-stanford")
    rows = [
        (
            f"`fit` on {images} images of 320×240",
            f"{cost['seconds']:.0f} s",
            f"{cost['seconds'] / cost['backbone']:.2f} times its {cost['views']} forward passes; "
            f"{cost['megabytes']:,} MB at the peak",
        )
        for images, cost in found["fits"].items()
    ]
    ratio = found["label"] / found["forward"]
    rows += [
        (
            "The backbone as transformers loads it, 448×448",
            f"{found['plain'] * 1e3:.0f} ms",
            found["hardware"],
        ),
        ("The backbone as we run it", f"{found['forward'] * 1e3:.0f} ms", ""),
        (
            "`label` with `outdoor-dinov2`",
            f"{found['label'] * 1e3:.0f} ms",
            f"{ratio:.2f} times that",
        ),
        (
            "`fit` on 4 generated images of 4,000×4,000",
            f"{objects['fit']:.0f} s",
            f"it chose a scale of {objects['scale']}",
        ),
        (
            "Labelling another",
            f"{objects['label']:.0f} s",
            f"its cars of 30 pixels have an IoU of {objects['car']}",
        ),
    ]
    return [dict(zip(("Work", "Time", "Note"), row, strict=True)) for row in rows]


def precision(results: Results) -> list[dict[str, str]]:
    return [{way: f"{iou:.2f}" for way, iou in results("precision-siftflow").items()}]


TABLES = {table.__name__: table for table in (curves, classes, suggestions, speed, precision)}


def plot(results: Results, path: Path) -> None:
    figure = Figure((9, 3.6), layout="constrained")
    for axes, (dataset, title) in zip(figure.subplots(1, 2), DATASETS.items(), strict=True):
        sizes = _sizes(results, dataset)
        for method in ("joined", "linear", "knn"):
            ious = [_ious(draws, method) for draws in sizes.values()]
            axes.plot(list(sizes), list(map(mean, ious)), "o-", label=METHODS[method])
            axes.fill_between(list(sizes), list(map(min, ious)), list(map(max, ious)), alpha=0.15)
        axes.set(title=title, xscale="log", xlabel="training images", ylabel="mean IoU, %")
        axes.set_xticks(list(sizes), [f"{size:,}" for size in sizes])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
