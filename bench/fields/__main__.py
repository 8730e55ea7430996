"""Fit with the defaults, and score: python -m bench.fields masks strokes --data FOLDER"""

import argparse
import json
from pathlib import Path

from bench.datasets import DATASETS
from bench.fields import studies
from bench.fields.studies import PUBLISHED
from bench.fields.tables import headline, plot, tables
from bench.fields.times import times
from bench.report import fill_in

PAGE = Path(__file__).parents[2] / "docs" / "results.md"
STUDIES = {
    study.__name__: study
    for study in (
        *(studies.masks, studies.fast, studies.best, studies.unet, studies.forest, studies.linear),
        *(studies.strokes, studies.familiar, times),
    )
}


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
            plot(PAGE.with_name("images") / "tradeoff.png")


if __name__ == "__main__":
    main()
