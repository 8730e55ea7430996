"""Commands that replace or round-trip a user's work, and must lose none of it."""

import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import pyscene
from tests.batch.runs import rows
from tests.cli.test_real_files import shares, with_mask
from tests.data.make import (
    bands,
    labelme,
    photo,
    shape,
    write,
    write_map,
)
from tests.export.fixed import fixed_model
from tests.export.test_cvat import scene, through_cvat
from tests.scenes import LANDSCAPE, landscapes


def test_removing_a_correction_through_a_link_restores_the_private_model(run, model_file):
    image, labels = landscapes(1)[0]
    files = {"images/a.png": image, "masks/a.png": np.uint8(2 - labels)}
    write(Path("fixed"), files | {"classes.txt": "\n".join(LANDSCAPE)})
    Path(shutil.copy(model_file, "private")).chmod(0o600)
    Path("link").symlink_to("private")
    added = run("add", "fixed", "-m", "link")
    assert run("remove", added.out.strip(), "-m", "link").status == 0
    before, after = (pyscene.load(m).label(image).probabilities for m in (model_file, "private"))
    np.testing.assert_allclose(after, before, atol=1e-6)
    assert (Path("link").is_symlink(), Path("private").stat().st_mode & 0o777) == (True, 0o600)
    assert "1 image corrected" in added.err


def test_another_programs_weights_are_kept(run, export, model_file):
    save_file({"weight": np.ones(2)}, "theirs.safetensors")
    content = Path("theirs.safetensors").read_bytes()
    for command in ("fit", export), ("add", export, "-m", model_file):
        assert run(*command, "-o", "theirs.safetensors").status == 1
    assert Path("theirs.safetensors").read_bytes() == content


def test_a_new_model_leaves_nothing_stale(run, model_file, pretrained_file):
    write_map(Path("in/a.tif"), landscapes(1)[0][0])
    run("label", "in", "-o", "out", "-m", model_file, "--overlay")
    shutil.copy("out/a.tif", "out/a.tif.ovr")
    Path("out/a.tif.aux.xml").write_text("<PAMDataset/>")
    assert run("label", "in", "-o", "out", "-m", pretrained_file).status == 0
    assert [path.name for path in Path("out").glob("a.*")] == ["a.tif"]


def test_a_picked_image_goes_to_coco_and_back(run, model_file):
    write(Path("new"), {f"{i}.png": image for i, (image, _) in enumerate(landscapes(4, seed=1))})
    Path("picked.txt").write_bytes(b"new/1.png  \r\n")
    run("label", "new", "--only", "picked.txt", "-o", "out", "-m", model_file, "--format", "coco")
    document = json.loads(Path("out/coco.json").read_text())
    assert {annotation["iscrowd"] for annotation in document["annotations"]} == {0}
    done = run("add", "out", "--images", "new", "-m", model_file, "-o", "copy")
    assert (done.out, "2.png" in done.err) == ("1\n", False)


def test_a_second_card_at_the_same_place_leaves_the_first_ones_mask(run, model_file):
    masks = set()
    for image, _ in landscapes(2):
        done = run("label", write(Path("card"), {"a.png": image}), "-o", "out", "-m", model_file)
        masks.add(Path("out/a.png").read_bytes())
    (copy,) = Path("out").glob("*/a.png")
    assert masks == {copy.read_bytes(), Path("out/a.png").read_bytes()}
    assert str(copy.parent) in done.err


def test_the_next_edit_removes_what_a_killed_one_left(run, export, model_file):
    model = Path(shutil.copy(model_file, "m.safetensors")).absolute()
    command = [sys.executable, "-m", "tests.batch.runs", "SIGKILL", model.name]
    killed = subprocess.run([*command, "add", export, "-m", model], cwd=Path(__file__).parents[2])
    assert (killed.returncode, model.read_bytes()) == (-9, model_file.read_bytes())
    assert run("add", export, "-m", model).status == 0
    assert list(Path.cwd().iterdir()) == [model]


@pytest.mark.parametrize("locks", ["node-local", "unsupported"])
def test_a_run_beside_another_machines(run, export, model_file, monkeypatch, locks):
    def flock(*_):
        if locks == "unsupported":
            raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", flock)
    next(first := pyscene.label_files(export / "images/train", "out", model_file, progress=False))
    monkeypatch.setattr("pyscene.files._machine", lambda: "0" * 8, raising=False)
    assert run("label", export / "images/val", "-o", "out", "-m", model_file).status == 0
    assert [outcome.error for outcome in first] == [None] * 11
    assert len(rows(Path("out/images.csv"))) == 15


def test_labelmes_class_list_follows_the_model(run, model_file):
    write(
        Path("new"), {"a.jpg": None, "a.json": labelme("a.jpg", shape("sun", [(0, 0), (20, 20)]))}
    )
    run("add", "new", "-m", model_file, "-o", "more")
    for model in model_file, "more":
        run("label", "new", "-o", "out", "-m", model, "--format", "labelme")
    assert Path("out/labels.txt").read_text().split() == [*LANDSCAPE, "sun"]


def label_for_cvat(run, labels):
    write(Path("photos"), {"a.jpg": photo(0, *labels.shape)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pyscene, "load", lambda *_: fixed_model(lambda _: labels, LANDSCAPE))
        assert run("label", "photos", "-o", "out", "--format", "cvat").status == 0


@pytest.mark.parametrize("corrected", [False, True])
def test_a_round_trip_through_cvat(run, corrected):
    def correct(shapes, ids):
        (ball,) = (shape for shape in shapes if list(shape.get_bbox()[:2]) == [10, 10])
        ball.label = ids["ground" if corrected else "ball"]

    label_for_cvat(run, labels := scene())
    path = through_cvat(Path.cwd(), correct=correct)
    labels[10:50, 10:50] = 1 if corrected else 2
    found = shares(run("check", path, "--images", "photos").out)
    assert float(found["ball"][:-1]) == pytest.approx(100 * (labels == 2).mean(), abs=0.6)


def test_seams_between_cvats_polygons_are_no_new_class(run, model_file):
    label_for_cvat(run, (np.indices((48, 48)) // 3 * [[[1]], [[2]]]).sum(0) % 3)
    path = through_cvat(Path.cwd())
    assert run("add", path, "--images", "photos", "-m", model_file, "-o", "m").status == 0
    assert list(pyscene.load("m").classes) == LANDSCAPE


def test_add_names_a_copy_whose_mask_replaces_anothers(run, model_file):
    files = with_mask(bands(0, 1), bands(1, 0)) | {f"images/{i}.jpg": photo() for i in "01"}
    done = run("add", write(Path("data"), files), "-m", model_file, "-o", "m")
    assert ("1 is a copy of 0" in done.err, done.out) == (True, "0\n")
