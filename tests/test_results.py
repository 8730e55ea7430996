"""The page of results shows the ones that are kept."""

import pytest

from bench.pretrained.__main__ import PAGE, published
from bench.pretrained.tables import TABLES
from bench.report import markdown


@pytest.mark.parametrize("name", TABLES)
def test_the_page_holds_each_table_of_the_kept_results(name):
    assert f"<!-- {name} -->\n{markdown(TABLES[name](published))}\n" in PAGE.read_text("utf-8")
