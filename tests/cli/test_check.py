import os
import re
import subprocess
import sys

import pytest
from PIL import Image

import pyscene
from pyscene.data import open_dataset
from tests.data.make import bands, labelme, shape, with_masks, write


def test_check_shows_what_fit_will_see(run, tmp_path):
    with_masks(tmp_path / "d", bands(0, 0, 1, 255), bands(0), table="road\ncar\nbus")
    write(tmp_path, {"d/images/extra.jpg": None})
    result = run("check", "d")
    assert result.status == 0
    for line in (
        "Layout +images and masks",
        r"Unlabelled +id 255 \(12.50% of the pixels\)",
        "road +85.71% +2",
        "car +14.29% +1",
        "bus +absent +0",
        "extra.jpg: has no mask",
    ):
        assert re.search(line, result.out), line
    assert Image.open("pyscene-check.jpg").width > 600


def test_check_lists_every_problem_in_one_run(run, tmp_path):
    with_masks(tmp_path / "d", bands(0, 1), bands(0, 1)[:9], b"junk", bands(0, 7), bands(0, 1))
    write(
        tmp_path / "d",
        {"images/4.jpg": "junk", "masks/lone.png": bands(0), "classes.txt": "0 a\n1 b"},
    )
    result = run("check", "d", "--sheet", "sheets/d.png")
    assert result.status == 1
    for text in (
        "4 problems",
        "1.png is 36×9",
        "2.png: is not",
        "3.png: has id 7",
        "4.jpg: is not",
    ):
        assert text in result.out
    assert "lone.png: has no image" in result.out
    assert (tmp_path / "sheets/d.png").exists()


def test_check_takes_any_arrangement(run, tmp_path):
    write(tmp_path / "d", {"shots/a.jpg": None, "truth/a.png": bands(0, 1, 9)})
    options = "--images", "shots", "--masks", "truth", "--classes", "road,car", "--unlabelled", 9
    assert re.search(r"(?s)id 9 \(33.33%.*car +50.00%", run("check", "d", *options).out)


def test_names_stay_text_in_the_terminal(run, tmp_path):
    names = ["[bold]x[/bold]", "[/oops]", ":smile:", "\x1b[2Jclear"]
    document = labelme("a.jpg", *map(shape, names))
    write(tmp_path / "d", {"a.jpg": None, "a.json": document, "[red]\x1b[2J.jpg": None})
    result = run("check", "d")
    assert all(name in result.out for name in [*names[:3], r"\x1b[2Jclear", r"[red]\x1b[2J.jpg"])
    assert "\x1b" not in result.out + result.err


def test_names_print_on_a_terminal_that_lacks_their_letters(tmp_path):
    with_masks(tmp_path, bands(0, 1), table="道\ncafé")
    command = [
        sys.executable,
        "-m",
        "pyscene.cli",
        "check",
        tmp_path,
        "--sheet",
        tmp_path / "s.png",
    ]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"caf\xe9" in printed


def test_the_sheet_replaces_only_a_sheet(run, tmp_path):
    mask = with_masks(tmp_path / "d", bands(0, 1)) / "masks/0.png"
    photo = write(tmp_path, {"pyscene-check.jpg": None}) / "pyscene-check.jpg"
    before = mask.read_bytes(), photo.read_bytes()
    assert run("check", "d", "--sheet", mask).status == 1
    result = run("check", "d")
    assert (result.status, "No contact sheet" in result.out) == (0, True)
    assert (mask.read_bytes(), photo.read_bytes()) == before
    assert [run("check", "d", "--sheet", "s.png").status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("files", "problem", "options"),
    [
        ({"fov/0_x.png": bands(0, 255)}, "has two masks", ["--masks", "masks"]),
        ({"images/0.json": labelme("0.jpg", shape("x"))}, "--layout", ["--layout", "labelme"]),
        ({"classes.txt": "label\nbottle"}, "could be a title", ["--classes", "label,bottle"]),
    ],
)
def test_the_option_that_a_problem_names_settles_it(run, tmp_path, files, problem, options):
    write(with_masks(tmp_path / "d", bands(0, 1)), files)
    result = run("check", "d")
    assert (result.status, problem in result.out + result.err) == (1, True)
    assert run("check", "d", *options).status == 0


def test_add_reads_masks_that_an_editor_saved_again_as_corrections(
    run, tmp_path, export, model_file
):
    images = export / "images/val"
    assert run("label", images, "-o", "out", "-m", model_file).status == 0
    for path in (tmp_path / "out").glob("*.png"):
        with Image.open(path) as mask:
            write(tmp_path, {f"edited/{path.name}": mask.copy()})  # without its text chunk
    assert not open_dataset("edited", images=images).unnamed.isdisjoint("012")
    assert run("add", "edited", "--images", images, "-m", model_file, "-o", "m").status == 0
    assert pyscene.load("m").classes == pyscene.load(model_file).classes


def test_add_learns_no_background_from_one_polygon(run, tmp_path, model_file):
    write(
        tmp_path / "d",
        {"a.jpg": None, "a.json": labelme("a.jpg", shape("sun", [(0, 0), (20, 20)]))},
    )
    assert run("add", "d", "-m", model_file, "-o", "m").status == 0
    assert pyscene.load("m").classes == (*pyscene.load(model_file).classes, "sun")
