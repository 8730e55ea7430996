"""The tables and the plot of docs/results.md, from the published results."""

import json
from pathlib import Path
from statistics import mean
from typing import Any

from matplotlib.figure import Figure

from bench.datasets import DATASETS
from bench.fields.studies import FIELDS, PRESETS, PUBLISHED
from bench.report import markdown

METHODS = {
    **{study: f"pyscene, `{preset}`" for study, preset in PRESETS.items()},
    "unet": "U-Net",
    "linear": "linear head",
    "forest": "random forest",
}
Row = dict[str, str]


def published(study: str, name: str) -> dict[str, Any]:
    """Empty if it has not been run."""
    path = PUBLISHED / f"{study}-{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def tables() -> dict[str, str]:
    def accuracies(found: dict[str, Any]) -> Row:
        return {
            f"{key.title()} accuracy": f"{found['ours'][key]:.1f}" for key in ("pixel", "class")
        }

    fields = {name: published("masks", name) for name in FIELDS}
    scenes = {title: published("masks", name) for name, title in DATASETS.items()}
    rows = {
        "methods": [row | _time(study) for study, row in _methods().items()],
        "fields": [
            {"Field": name, "Images": str(one["images"])} | _ious(one) | _details(one)
            for name, one in fields.items()
        ],
        "scenes": [
            {"Dataset": name, "Images": f"{one['images']:,}"}
            | accuracies(one)
            | _ious(one)
            | _details(one)
            for name, one in scenes.items()
        ],
        "strokes": [{"Field": name} | _ious(published("strokes", name)) for name in FIELDS],
        "familiar": [
            {"Images": DATASETS.get(name, name)}
            | {f"`{model}`": f"{share:.1f}" for model, share in published("familiar", name).items()}
            for name in ("siftflow", "cracks", "membranes", "vessels")
        ],
    }
    return {name: markdown(table) for name, table in rows.items()}


def headline() -> str:
    """The README's table."""
    rows = _methods()
    return markdown([rows[study] for study in ("masks", "unet", "forest")])


def plot(path: Path) -> None:
    """Over the fields that every timed method has been run on."""
    timed, figure = published("times", "roads"), Figure((6.4, 3.8), layout="constrained")
    axes, ious = figure.subplots(), {study: _field_ious(study) for study in timed["seconds"]}
    shared = [name for name in FIELDS if all(name in found for found in ious.values())]
    for study, seconds in timed["seconds"].items():
        place = seconds * 1e3, mean(ious[study][name] for name in shared)
        axes.plot(*place, "o", color="C0" if study in PRESETS else "grey")
        name = PRESETS.get(study, METHODS[study])
        axes.annotate(name, place, (0, 6), textcoords="offset points", ha="center")
    label = "ms to label an image of {}×{}".format(*timed["size"])
    axes.set(xscale="log", xlabel=label, ylabel=f"mean IoU over {len(shared)} fields, %")
    axes.margins(0.12)
    axes.set_xticks(ticks := [30, 50, 100, 200, 500], map(str, ticks))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def _field_ious(study: str) -> dict[str, float]:
    found = {name: published(study, name) for name in FIELDS}
    return {name: one.get("ours", one)["iou"] for name, one in found.items() if one}


def _methods() -> dict[str, Row]:
    rows = {}
    for study, title in METHODS.items():
        if ious := _field_ious(study):
            ious |= {"mean": mean(ious.values())} if len(ious) == len(FIELDS) else {}
            cells = {
                name: f"{ious[name]:.1f}" if name in ious else "" for name in (*FIELDS, "mean")
            }
            rows[study] = {"": title} | cells
    return rows


def _time(study: str) -> Row:
    seconds = published("times", "roads")["seconds"].get(study)
    return {"ms": f"{seconds * 1e3:.0f}" if seconds else ""}


def _ious(found: dict[str, Any]) -> Row:
    cells = {
        "Mean IoU": f"**{found['ours']['iou']:.1f}**",
        "without the decoder": f"{found['cells']['iou']:.1f}",
    }
    return cells | ({"Random forest": f"{found['forest']['iou']:.1f}"} if "forest" in found else {})


def _details(found: dict[str, Any]) -> Row:
    ours = found["ours"]
    return {
        "Boundary F-score": f"{ours['boundary_f']:.1f} ({found['cells']['boundary_f']:.1f})",
        "Worst area error": f"{round(ours['area_error']):+d}%",
        "Calibration error": f"{ours['calibration_error']:.1f}",
        "CPU seconds to fit": str(found["cpu_seconds"]),
    }
