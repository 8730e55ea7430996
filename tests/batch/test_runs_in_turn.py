"""What a run leaves of the earlier runs into its folder."""

import shutil

import numpy as np
import pytest
import rasterio
from PIL import Image

import pyscene
from pyscene.data import palette, spreadsheets
from pyscene.export.mask import save_mask
from tests.batch.runs import contents, errors, label, made, rows
from tests.data.make import bands, named, photo, write, write_map
from tests.export.fixed import fixed_model

FORMATS = ["png", "labelme", "coco", "cvat"]
OLD = fixed_model(lambda image: bands(0, 1, dtype=int), ["sky", "sea"])
NEW = fixed_model(lambda image: bands(2, 1, 0, dtype=int), ["road", "sky", "car"])


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    names = ["day1/a.jpg", "day1/b.jpg", "day2/a.jpg", "day2/c.jpg"]
    monkeypatch.chdir(write(tmp_path, dict.fromkeys(names)))


def listed(root):
    return [(row["image"], bool(row["output"])) for row in rows(root / "out/images.csv")]


def read_back(kind, images):
    data = pyscene.open_dataset("out/cvat.zip" if kind == "cvat" else "out", images=images)
    return {name: named(data, index)[0, 0] for index, name in enumerate(data.names)}


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("removed", [None, "day1", "out/.masks"])
def test_another_images_result_is_never_replaced(tmp_path, kind, removed):
    label("day1", "out", OLD, format=kind, overlay=True)
    overlay = (tmp_path / "out/a.overlay.jpg").read_bytes()
    shutil.copytree("day1", "all")
    shutil.copy("day2/c.jpg", "all")
    shutil.rmtree(removed or "absent", ignore_errors=True)
    outcomes = label("day2", "out", NEW, format=kind, overlay=True)
    (error,) = errors(outcomes)
    assert error.startswith("day2/a.jpg: is not labelled, because out/")
    assert (tmp_path / "out/a.overlay.jpg").read_bytes() == overlay
    images = ["day1/a.jpg", "day1/b.jpg", "day2/a.jpg", "day2/c.jpg"]
    assert listed(tmp_path) == [(image, image != "day2/a.jpg") for image in images]
    if kind != "png":
        assert read_back(kind, "all") == {"a": "sky", "b": "sky", "c": "car"}
    first, *_, last = rows(tmp_path / "out/images.csv")
    assert (first["share:sea"], first["share:car"], last["share:sea"]) == ("0.5", "", "")


@pytest.mark.parametrize("kind", FORMATS)
def test_batches_add_up_to_what_one_run_gives(tmp_path, kind):
    for name in "aba":
        assert not errors(label("day1", "out", OLD, format=kind, only=[f"day1/{name}.jpg"]))
    assert listed(tmp_path) == [("day1/b.jpg", True), ("day1/a.jpg", True)]
    assert read_back(kind, "day1") == {"a": "sky", "b": "sky"}
    assert made(label("day1", "out", OLD, format=kind)) == []
    label("day1", "whole", OLD, format=kind)
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


@pytest.mark.parametrize("kind", FORMATS)
def test_a_moved_folder_is_still_the_same_images(tmp_path, kind):
    label("day1", "out", OLD, format=kind)
    shutil.move("day1", "moved")
    outcomes = label("moved", "out", OLD, format=kind)
    assert (errors(outcomes), len(made(outcomes))) == ([], 2 * (kind == "labelme"))
    assert listed(tmp_path) == [("moved/a.jpg", True), ("moved/b.jpg", True)]
    write(tmp_path, {"moved/a.jpg": photo(9)})
    assert made(label("moved", "out", OLD, format=kind)) == ["a.jpg"]
    assert made(label("moved", "out", NEW, format=kind)) == ["a.jpg", "b.jpg"]
    assert read_back(kind, "moved") == {"a": "car", "b": "car"}


def test_an_edited_copy_does_not_take_the_originals_result(tmp_path):
    shutil.copytree("day1", "copy")
    for folder in ("day1", "copy"):
        assert not errors(label(folder, "out", OLD))
    write(tmp_path, {"copy/a.jpg": photo(9)})
    assert "another image" in errors(label("copy", "out", OLD))[0]


def test_a_result_that_was_deleted_frees_its_name(tmp_path):
    label("day1", "out", OLD)
    (tmp_path / "out/a.png").unlink()
    assert not errors(label("day2", "out", OLD))
    assert [image for image, _ in listed(tmp_path)] == ["day1/b.jpg", "day2/a.jpg", "day2/c.jpg"]


def test_a_folder_of_release_0_3_knows_its_images_by_the_table(tmp_path):
    (out := tmp_path / "out").mkdir()
    save_mask(out / "a.png", bands(0), ["sky"], palette(1), record={"origin": "0"})
    with spreadsheets.writer(out / "images.csv", ["image", "output", "share:sky", "error"]) as add:
        add(["day1/a.jpg", "a.png", 1.0, None])
    assert made(label("day2", "out", OLD)) == ["c.jpg"]
    assert made(label("day1", "out", OLD)) == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize("edited", [False, True])
def test_labelmes_class_list_follows_the_model_unless_it_was_edited(tmp_path, edited):
    label("day1", "out", OLD, format="labelme")
    write(tmp_path, {"out/labels.txt": "mine"} if edited else {})
    label("day1", "out", NEW, format="labelme")
    expected = ["mine"] if edited else list(NEW.classes)
    assert (tmp_path / "out/labels.txt").read_text().split() == expected


def test_an_earlier_models_overlay_goes_unless_it_was_edited(tmp_path):
    label("day1", "out", OLD, overlay=True)
    label("day1", "out", OLD, format="labelme")
    assert len(list(tmp_path.glob("out/*.jpg"))) == 2
    Image.open("out/b.overlay.jpg").rotate(1).save("out/b.overlay.jpg")
    assert not errors(label("day1", "out", NEW))
    assert [path.name for path in tmp_path.glob("out/*.jpg")] == ["b.overlay.jpg"]


def test_no_sidecar_overrides_a_new_mask(tmp_path):
    write_map(tmp_path / "a.tif", photo(), crs="+proj=eqearth +lon_0=11 +datum=WGS84")
    label("a.tif", "out", OLD)
    shutil.copy("out/a.tif", "viewed.tif")
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open("viewed.tif", "r+") as mask:
        mask.build_overviews([2])
    shutil.move("viewed.tif.ovr", "out/a.tif.ovr")
    with rasterio.open("out/a.tif") as mask:
        mask.stats()
    (tmp_path / "out/a.tif").chmod(0o600)
    write_map(tmp_path / "a.tif", photo())
    assert not errors(label("a.tif", "out", NEW))
    assert [path.name for path in tmp_path.glob("out/a.*")] == ["a.tif"]
    with rasterio.open("out/a.tif") as mask:
        assert (mask.crs, np.unique(mask.read(out_shape=(12, 18))).size) == ("EPSG:32633", 3)
    assert (tmp_path / "out/a.tif").stat().st_mode & 0o777 == 0o600


def test_a_sidecar_with_a_users_work_is_set_aside(tmp_path):
    label("day1", "out", OLD)
    text = "<PAMDataset><GeoTransform>1, 1, 0, 1, 0, -1</GeoTransform></PAMDataset>"
    write(tmp_path, {"out/a.png.aux.xml": text})
    label("day1", "out", NEW)
    assert [(p.suffix, p.read_text()) for p in tmp_path.glob("out/a.png.*")] == [(".bak", text)]
