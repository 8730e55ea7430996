"""The papers' page shows the kept results, and those come from the runs as they are defined."""

import json

import pytest

from bench.papers.__main__ import PAGE, PUBLISHED
from bench.papers.runs import RUNS
from bench.papers.tables import TABLES
from bench.report import markdown


def results(name):
    return json.loads((PUBLISHED / f"{name}.json").read_text())


@pytest.mark.parametrize("name", TABLES)
def test_the_page_holds_each_table_of_the_kept_results(name):
    assert f"<!-- {name} -->\n{markdown(TABLES[name](results))}\n" in PAGE.read_text("utf-8")


def test_the_kept_results_are_those_of_the_runs():
    kept = {path.stem: results(path.stem)["options"] for path in PUBLISHED.iterdir()}
    assert kept == {name: json.loads(json.dumps(run.options)) for name, run in RUNS.items()}
