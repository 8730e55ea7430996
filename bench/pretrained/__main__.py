"""Rerun the studies of the preset "dinov2": python -m bench.pretrained curves --data FOLDER"""

import argparse
import json
from pathlib import Path
from typing import Any

from bench.datasets import DATASETS, FILES
from bench.pretrained import accuracy, growing, precision, speed
from bench.pretrained.study import Study
from bench.pretrained.tables import TABLES, plot
from bench.report import fill_in, markdown
from pyscene.files import atomic_write

PUBLISHED = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[2] / "docs" / "results.md"
SCORED = {
    "whole": accuracy.whole,
    "curves": accuracy.curves,
    "classes": growing.new_classes,
    "suggest": growing.suggestions,
}
SINGLE = {
    "speed": (speed.speed, "stanford"),
    "objects": (speed.small_objects, "stanford"),
    "precision": (precision.precision, "siftflow"),
}
"""Studies that run on one dataset."""


def published(name: str) -> dict[str, Any]:
    return json.loads((PUBLISHED / f"{name}.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.pretrained", description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(SCORED | SINGLE))
    parser.add_argument("--data", type=Path, help=f"the folder with {' and '.join(FILES.values())}")
    parser.add_argument("--dataset", choices=DATASETS, help="only this one")
    parser.add_argument("--work", type=Path, default=Path("runs"), help="for features and models")
    parser.add_argument("--validation", action="store_true", help="leave the test images alone")
    parser.add_argument(
        "--publish",
        action="store_true",
        help="keep the studies' results; with no study named, rewrite docs/results.md from them",
    )
    arguments = parser.parse_args()
    if not set(arguments.studies) <= (SCORED | SINGLE).keys() or (
        arguments.studies and not arguments.data
    ):
        parser.error(f"name studies among {', '.join(SCORED | SINGLE)}, and give --data")
    if arguments.publish and arguments.validation:
        parser.error("the published results are those of the test images")

    for name in arguments.studies:
        measure, only = SINGLE.get(name) or (SCORED[name], arguments.dataset)
        for dataset in [only] if only else DATASETS:
            study = Study(dataset, arguments.data, arguments.work, arguments.validation)
            text = json.dumps(measure(study))
            print(f"{name}, {dataset}: {text}", flush=True)
            if arguments.publish:
                with atomic_write(PUBLISHED / f"{name}-{dataset}.json") as temporary:
                    temporary.write_text(text + "\n")
    if not arguments.studies:
        tables = {name: markdown(table(published)) for name, table in TABLES.items()}
        print("\n\n".join(tables.values()))
        if arguments.publish:
            fill_in(PAGE, tables)
            plot(published, PAGE.with_name("images") / "curves.png")


if __name__ == "__main__":
    main()
