"""Fit with the defaults, and score: python -m bench.fields masks strokes --data FOLDER"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.datasets import DATASETS
from bench.fields import studies
from bench.fields.studies import PUBLISHED
from bench.report import fill_in, markdown

PAGE = Path(__file__).parents[2] / "docs" / "results.md"
STUDIES = {
    study.__name__: study
    for study in (studies.masks, studies.unet, studies.strokes, studies.familiar)
}


def published(study: str, names: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in names:
        yield DATASETS.get(name, name), json.loads((PUBLISHED / f"{study}-{name}.json").read_text())


def tables() -> dict[str, str]:
    def ious(found: dict[str, Any]) -> dict[str, str]:
        cells = {
            "Mean IoU": f"**{found['ours']['iou']:.1f}**",
            "without the decoder": f"{found['cells']['iou']:.1f}",
        }
        return cells | (
            {"Random forest": f"{found['forest']['iou']:.1f}"} if "forest" in found else {}
        )

    def details(found: dict[str, Any]) -> dict[str, str]:
        ours = found["ours"]
        return {
            "Boundary F-score": f"{ours['boundary_f']:.1f} ({found['cells']['boundary_f']:.1f})",
            "Worst area error": f"{round(ours['area_error']):+d}%",
            "Calibration error": f"{ours['calibration_error']:.1f}",
        }

    def accuracies(found: dict[str, Any]) -> dict[str, str]:
        return {
            f"{kind.title()} accuracy": f"{found['ours'][kind]:.1f}" for kind in ("pixel", "class")
        }

    rows = {
        "fields": [
            {"Field": name, "Images": str(one["images"])} | ious(one) | details(one)
            for name, one in published("masks", studies.FIELDS)
        ],
        "scenes": [
            {"Dataset": name, "Images": f"{one['images']:,}"}
            | accuracies(one)
            | ious(one)
            | details(one)
            for name, one in published("masks", DATASETS)
        ],
        "strokes": [
            {"Field": name} | ious(one) for name, one in published("strokes", studies.FIELDS)
        ],
        "familiar": [
            {"Images": name} | {f"`{model}`": f"{share:.1f}" for model, share in one.items()}
            for name, one in published("familiar", ("siftflow", "cracks", "membranes", "vessels"))
        ],
    }
    return {name: markdown(table) for name, table in rows.items()}


def headline() -> str:
    """The README's table."""
    found = dict(published("masks", studies.FIELDS))
    rows = {"ours": "pyscene", "forest": "scikit-image's random forest"}
    return markdown(
        [
            {"": title} | {name: f"{one[key]['iou']:.1f}" for name, one in found.items()}
            for key, title in rows.items()
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.fields", description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--data", type=Path, help="the folder with fields/")
    parser.add_argument(
        "--on", nargs="+", choices=[*studies.FIELDS, *DATASETS], default=studies.FIELDS
    )
    parser.add_argument("--work", type=Path, default=Path("runs"), help="for the models")
    parser.add_argument("--validation", action="store_true", help="leave the test images alone")
    parser.add_argument(
        "--publish", action="store_true", help="keep results; with no study, rewrite the page"
    )
    arguments = parser.parse_args()
    if not set(arguments.studies) <= STUDIES.keys() or (arguments.studies and not arguments.data):
        parser.error(f"name studies among {', '.join(STUDIES)}, and give --data")
    if arguments.publish and arguments.validation:
        parser.error("the published results are those of the test images")
    for study in arguments.studies:
        for name in arguments.on:
            data = studies.splits(name, arguments.data, arguments.validation)
            text = json.dumps(STUDIES[study](name, *data, arguments.work))
            print(f"{study}, {name}: {text}", flush=True)
            if arguments.publish:
                (PUBLISHED / f"{study}-{name}.json").write_text(text + "\n")
    if not arguments.studies:
        print("\n\n".join(tables().values()))
        if arguments.publish:
            fill_in(PAGE, tables())
            fill_in(PAGE.parents[1] / "README.md", {"fields": headline()})


if __name__ == "__main__":
    main()
