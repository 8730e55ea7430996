"""Other bytes at an input's path, as when two memory cards are mounted in turn."""

import shutil
from pathlib import Path

import pytest

import pyscene
from pyscene.batch import label_files
from tests.batch.runs import contents, errors, label, made
from tests.data.make import bands, photo, write
from tests.export.fixed import fixed_model

MODEL = fixed_model(lambda image: bands(0, *[1] * (1 + image[0, 0, 0]), dtype=int), ["sky", "sea"])


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mount(card):
    write("card", {"a.png": photo() * 0 + card})


def backups():
    return [contents(folder) for folder in sorted(Path("out").glob("replaced-*"))]


@pytest.mark.parametrize("kind", ["png", "labelme", "coco", "cvat", "yolo", "geojson"])
def test_each_cards_results_stay_and_the_run_says_where(kind, caplog):
    before = []
    for card in range(3):
        mount(card)
        for expected in ["a.png"], []:
            outcomes = label("card", "out", MODEL, format=kind, overlay=True, objects=True)
            assert (made(outcomes), errors(outcomes)) == (expected, [])
        files = contents(Path("out")).items()
        before.append({n: data for n, data in files if not n.startswith(("replaced", ".masks"))})
    for earlier, copies in zip(before[:2], backups(), strict=True):
        assert earlier.items() <= copies.items()
    assert caplog.text.count("earlier results are in out/replaced-") == 2


def test_an_export_is_kept_without_its_hidden_parts():
    mount(0)
    label("card", "out", MODEL, format="coco")
    export = Path("out/coco.json").read_bytes()
    shutil.rmtree("out/.masks")
    mount(1)
    label("card", "out", MODEL, format="coco")
    assert backups()[0]["coco.json"] == export


def test_unfinished_runs_lose_no_result():
    masks = set()
    for card in range(3):
        mount(card)
        outcomes = label_files("card", "out", MODEL)
        list(outcomes) if card == 0 else next(outcomes)
        outcomes.close()
        masks.add(Path("out/a.png").read_bytes())
    assert len(masks & set(contents(Path("out")).values())) == 3


def test_a_mask_that_was_saved_from_python_is_kept(model):
    model.label(photo(9)).save("out/a.png")
    saved = Path("out/a.png").read_bytes()
    mount(0)
    assert not errors(label("card", "out", model))
    assert backups() == [{"a.png": saved}]


def test_copies_are_neither_inputs_nor_masks_unless_they_are_named():
    for card in range(2):
        mount(card)
        label("card", "card/out", MODEL)
    (folder,) = Path("card/out").glob("replaced-*")
    assert len(label("card", "other", MODEL)) == 2  # the photo and its present mask
    for masks, sea in ("card/out", 24), (folder, 18):
        assert pyscene.open_dataset(masks, images="card/a.png")[0].labels[0].sum() == sea
