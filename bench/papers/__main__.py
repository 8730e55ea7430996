"""Rerun tables of the papers: python -m bench.papers table4 --data FOLDER"""

import argparse
import functools
import json
from pathlib import Path
from typing import Any

from bench.datasets import FILES
from bench.papers.measure import measure
from bench.papers.runs import RUNS
from bench.papers.tables import TABLES
from bench.report import fill_in, markdown
from pyscene.files import atomic_write

PUBLISHED = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[2] / "docs" / "papers.md"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.papers", description=__doc__)
    parser.add_argument(
        "names",
        nargs="+",
        choices=[*TABLES, *RUNS, "all"],
        metavar="NAME",
        help=f"a table ({', '.join(TABLES)}), a run that bench/papers/results has, or all",
    )
    parser.add_argument(
        "--data",
        type=Path,
        help=f"the folder with {' and '.join(FILES.values())}; without it, our results are shown",
    )
    parser.add_argument(
        "--work",
        type=Path,
        default=Path("runs"),
        help="for checkpoints, models and scores (default: runs)",
    )
    parser.add_argument(
        "--publish",
        action="store_true",
        help="keep the scores, and rewrite the tables in docs/papers.md",
    )
    arguments = parser.parse_args()

    @functools.cache
    def results(name: str) -> dict[str, Any]:
        path = (arguments.work if arguments.data else PUBLISHED) / f"{name}.json"
        if arguments.data and not path.exists():
            found = measure(name, RUNS[name], arguments.data, arguments.work)
            with atomic_write(path) as temporary:
                temporary.write_text(json.dumps(found) + "\n")
        text = path.read_text()
        if arguments.publish:
            (PUBLISHED / path.name).write_text(text)
        return json.loads(text)

    for name in TABLES if "all" in arguments.names else arguments.names:
        if name in RUNS:
            for belief, scores in results(name)["scores"]["default"].items():
                print(f"{name}, {belief} belief: {scores['pixel']} / {scores['class']}")
            continue
        table = markdown(TABLES[name](results))
        print(f"{name}\n\n{table}\n")
        if arguments.publish:
            fill_in(PAGE, {name: table})


if __name__ == "__main__":
    main()
