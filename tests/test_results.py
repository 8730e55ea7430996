"""The pages show the results that are kept, and the README and the model cards repeat them."""

import json
import re

import pytest
import safetensors

from bench.fields import tables as fields
from bench.pretrained.__main__ import PAGE, published
from bench.pretrained.tables import TABLES
from bench.report import markdown
from pyscene.catalog import BUNDLED, BUNDLED_FOLDER

ROOT = PAGE.parents[1]
README = (ROOT / "README.md").read_text("utf-8")


def test_the_page_and_the_readme_hold_each_table_of_the_kept_results():
    tables = {name: markdown(table(published)) for name, table in TABLES.items()} | fields.tables()
    for name, table in tables.items():
        assert f"<!-- {name} -->\n{table}\n" in PAGE.read_text("utf-8")
    assert f"<!-- fields -->\n{fields.headline()}\n" in README


def test_each_other_figure_of_the_readme_stands_in_one_table_of_the_page_that_it_links():
    tables = re.findall(r"^\| \[.*?\]\((.*?)\).*\n.*\n((?:\|.*\n)+)", README, re.M)
    assert len(tables) >= 3
    for page, rows in tables:
        blocks = re.findall(
            r"<!-- .*? -->(.*?)<!-- end -->", (ROOT / page).read_text("utf-8"), re.S
        )
        for row in rows.splitlines():
            figures = set(re.findall(r"\d+(?:\.\d+)?(?= |\*)", row.split("|", 2)[2]))
            assert figures
            assert any(figures <= set(re.findall(r"\d+(?:\.\d+)?", block)) for block in blocks), row


@pytest.mark.parametrize("name", BUNDLED)
def test_a_model_card_has_its_files_figures(name):
    path = BUNDLED_FOLDER / f"{name}.safetensors"
    card, metadata = (
        path.with_suffix(".md").read_text("utf-8"),
        safetensors.safe_open(path, "np").metadata(),
    )
    header = json.loads(metadata["header"])
    scores = published("whole-siftflow")["scores"]["joined"]
    if name == "outdoor":
        kept = json.loads((ROOT / "bench/papers/results/siftflow.json").read_text())
        scores = kept["scores"]["default"]["joined"]
    for text in (
        f"{path.stat().st_size / 1e6:.1f} MB, format version {metadata['format_version']}",
        f"{len(header['names']):,} images with up to {header['settings']['cells']} cells each",
        f"a short side of {header['settings']['short_side']} pixels",
        "{pixel:.1f}% pixel accuracy, {class:.1f}% class accuracy and {iou:.1f}% mean".format(
            **scores
        ),
    ):
        assert text in card


def test_the_docs_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *BUNDLED_FOLDER.glob("*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                known = {
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                }
                assert anchor in known, (page.name, name, anchor)
