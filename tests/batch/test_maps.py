"""Georeferenced and very large TIFFs."""

import dataclasses
import os
import signal

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from rasterio.control import GroundControlPoint

import pyscene
from pyscene.batch import pages, tasks, worker
from pyscene.data import rasters
from tests.batch.runs import contents, errors, label, made, rows, suffer
from tests.data.make import write_map
from tests.export.fixed import fixed_model
from tests.scenes import LANDSCAPE, QUICK, landscapes

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

_SCENES = np.array([image for image, _ in landscapes(18 * 5, seed=4)]).reshape(18, 5, 64, 64, 3)
MOSAIC = _SCENES.swapaxes(1, 2).reshape(18 * 64, 5 * 64, 3)[:1101, :303]


@pytest.fixture(scope="module")
def fixed_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "fixed.safetensors"
    pyscene.fit(landscapes(12), classes=LANDSCAPE, scale=1.0, device="cpu", **QUICK).save(path)
    return path


@pytest.fixture(scope="module")
def expected(fixed_file):
    return pyscene.label(MOSAIC, fixed_file, device="cpu")


def test_a_map_is_labelled_by_strips_as_it_would_be_whole(
    tmp_path, fixed_file, expected, monkeypatch
):
    def read(raster, top, bottom, original=rasters.Raster.read_bands):
        heights.append(bottom - top)
        return original(raster, top, bottom)

    heights = []
    monkeypatch.setattr(rasters.Raster, "read_bands", read)
    monkeypatch.setattr("pyscene.data.decoding.MAX_PIXELS", 1000)
    path = write_map(tmp_path / "a.tif", MOSAIC, tiled=True, compress="lzw")
    (outcome,) = label(path, tmp_path / "out", fixed_file)
    assert (outcome.error, outcome.output) == (None, tmp_path / "out/a.tif")
    assert max(heights) < len(MOSAIC) / 2
    with rasterio.open(path) as image, rasterio.open(outcome.output) as mask:
        assert (mask.crs, mask.transform) == (image.crs, image.transform)
        assert [mask.colormap(1)[i][:3] for i in range(3)] == list(expected.colors)
        np.testing.assert_array_equal(mask.read(1), expected.labels)
    (row,) = rows(tmp_path / "out/images.csv")
    assert float(row["share:sky"]) == pytest.approx((expected.labels == 0).mean(), abs=1e-6)
    assert float(row["confidence"]) == pytest.approx(expected.confidence.mean(), abs=1e-5)


@pytest.mark.parametrize("kind", ["png", "labelme"])
def test_a_vast_photo_gives_the_same_files_on_every_core(tmp_path, fixed_file, monkeypatch, kind):
    Image.fromarray(MOSAIC[:300]).save(path := tmp_path / "a.png")
    label(path, tmp_path / "whole", fixed_file, format=kind, overlay=True)
    monkeypatch.setattr(worker, "BATCH_PIXELS", 100)
    monkeypatch.setattr(worker.Worker, "label", None)
    label(path, tmp_path / "strips", fixed_file, format=kind, overlay=True)
    assert contents(tmp_path / "strips") == contents(tmp_path / "whole")


def test_a_mask_reads_back_with_its_classes(tmp_path, fixed_file, expected):
    label(write_map(tmp_path / "images/a.tif", MOSAIC), tmp_path / "masks", fixed_file)
    data = pyscene.open_dataset(tmp_path)
    assert (data.classes, data.colors) == (expected.classes, expected.colors)
    np.testing.assert_array_equal(data[0].labels, expected.labels)


def test_which_tiffs_get_a_tiff_mask(tmp_path, fixed_file, model_file, monkeypatch):
    def masks(model, output):
        return [outcome.output.name for outcome in label(tmp_path / "in", tmp_path / output, model)]

    monkeypatch.setattr(pages, "LARGE", 100 * 100)
    write_map(tmp_path / "in/geo.tif", MOSAIC[:64, :64])
    tifffile.imwrite(tmp_path / "in/large.tiff", MOSAIC[:128, :128])
    tifffile.imwrite(tmp_path / "in/small.tif", MOSAIC[:64, :64])
    tifffile.imwrite(tmp_path / "in/tiled.tif", MOSAIC[:64, :64], tile=(16, 16))
    assert masks(fixed_file, "fixed") == ["geo.tif", "large.tif", "small.png", "tiled.tif"]
    assert masks(model_file, "whole") == ["geo.tif", "large.png", "small.png", "tiled.png"]
    geo, small = (Image.open(tmp_path / "whole" / name) for name in ("geo.tif", "small.png"))
    np.testing.assert_array_equal(geo, small)


def test_control_points_and_world_files(tmp_path, model_file):
    points = [GroundControlPoint(r, c, 10 + c, 50 - r) for r, c in [(0, 0), (0, 9), (9, 0)]]
    write_map(tmp_path / "in/a.tif", MOSAIC[:64], transform=None, gcps=points)
    tifffile.imwrite(tmp_path / "in/b.tif", MOSAIC[:64])
    for east, anew in ((101, ["a.tif", "b.tif"]), (201, ["b.tif"])):
        (tmp_path / "in/b.tfw").write_text(f"2\n0\n0\n-2\n{east}\n49\n")
        assert made(label(tmp_path / "in", tmp_path / "out", model_file)) == anew
        with rasterio.open(tmp_path / "out/b.tif") as mask:
            assert mask.transform == rasterio.Affine(2, 0, east - 1, 0, -2, 50)
    with rasterio.open(tmp_path / "out/a.tif") as mask:
        assert [(p.x, p.y) for p in mask.gcps[0]] == [(p.x, p.y) for p in points]
        assert mask.gcps[1] == "EPSG:32633"


def test_a_crs_that_needs_a_second_file(tmp_path, model_file):
    path = write_map(tmp_path / "a.tif", MOSAIC[:64], crs="+proj=eqearth +lon_0=11 +datum=WGS84")
    label(path, tmp_path / "out", model_file)
    assert list(contents(tmp_path / "out"))[:2] == ["a.tif", "a.tif.aux.xml"]
    with rasterio.open(path) as image, rasterio.open(tmp_path / "out/a.tif") as mask:
        assert mask.crs == image.crs


def test_names_that_are_not_utf_8(tmp_path, model_file):
    write_map(tmp_path / "in/x/a.tif", MOSAIC[:64]).parent.rename(
        tmp_path / "in" / os.fsdecode(b"\xe9t\xe9")
    )
    for anew in (["a.tif"], []):
        outcomes = label(tmp_path / "in", tmp_path / "out", model_file, overlay=True)
        assert (made(outcomes), errors(outcomes)) == (anew, [])


@pytest.mark.parametrize("marked_by", ["nodata", "alpha"])
def test_pixels_without_data_are_unlabelled_and_count_nowhere(tmp_path, fixed_file, marked_by):
    pixels = np.dstack([MOSAIC[:300], np.full((300, 303), 255, np.uint8)])
    pixels[250:, 100:] = 0
    options = {"nodata": 0} if marked_by == "nodata" else {"photometric": "rgb", "alpha": "yes"}
    path = write_map(tmp_path / "a.tif", pixels[..., : 3 + (marked_by == "alpha")], **options)
    (outcome,) = label(path, tmp_path / "out", fixed_file, overlay=True)
    with rasterio.open(outcome.output) as mask:
        labels = mask.read(1, masked=True)
    np.testing.assert_array_equal(labels.mask, pixels[..., 3] == 0)
    assert (outcome.error, outcome.shares["sky"]) == (None, (labels == 0).mean())


def test_a_map_without_any_data(tmp_path, fixed_file):
    path = write_map(tmp_path / "a.tif", 0 * MOSAIC[:64], nodata=0)
    (outcome,) = label(path, tmp_path / "out", fixed_file, overlay=True)
    assert (outcome.error, outcome.confidence, outcome.shares) == (None, None, {})


def test_the_overlay_is_a_preview_and_needs_no_labelling(tmp_path, fixed_file, monkeypatch):
    monkeypatch.setattr(tasks, "PREVIEW_SIDE", 600)
    path = write_map(tmp_path / "a.tif", np.hstack([MOSAIC] * 2))
    label(path, tmp_path / "out", fixed_file)
    assert made(label(path, tmp_path / "out", fixed_file, overlay=True)) == []
    assert Image.open(tmp_path / "out/a.overlay.jpg").width == 303


def test_a_mask_that_was_painted_on_is_kept(tmp_path, fixed_file):
    path = write_map(tmp_path / "a.tif", MOSAIC[:64])
    label(path, tmp_path / "out", fixed_file)
    with rasterio.open(tmp_path / "out/a.tif", "r+") as mask:
        mask.write(np.full((8, 8), 2, np.uint8), 1, window=((0, 8), (0, 8)))
    before = contents(tmp_path)
    assert "a.tif: is kept" in errors(label(path, tmp_path / "out", fixed_file))[0]
    assert "a.tif: is an input" in errors(label(path, tmp_path, fixed_file))[0]
    assert contents(tmp_path) == before


@pytest.mark.parametrize("kind", ["png", "coco"])
def test_a_huge_image_needs_a_fixed_scale_model_and_a_mask(tmp_path, model_file, fixed_file, kind):
    profile = {"dtype": "uint8", "tiled": True, "sparse_ok": True}
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", 30_000, 30_000, 3, **profile).close()
    model = model_file if kind == "png" else fixed_file
    (error,) = errors(label(tmp_path / "a.tif", tmp_path / "out", model, format=kind))
    assert "a.tif: 30000×30000 is over the limit" in error
    assert "mask with a fixed-scale model" in error


def test_a_map_that_is_cut_off_leaves_no_mask(tmp_path, fixed_file):
    path = write_map(tmp_path / "a.tif", MOSAIC, tiled=True)
    path.write_bytes(path.read_bytes()[:-300_000])
    (error,) = errors(label(path, tmp_path / "out", fixed_file))
    assert error.startswith(f"{path}: the image is damaged or cut off")
    assert contents(tmp_path / "out") == {}


@pytest.mark.parametrize("accident", ["SIGKILL", "limit"])
def test_a_mask_appears_whole_or_not_at_all(tmp_path, fixed_file, accident):
    path, out = write_map(tmp_path / "a.tif", MOSAIC), tmp_path / "out"
    label(path, tmp_path / "clean", fixed_file)
    clean = contents(tmp_path / "clean")
    moment = len(clean["a.tif"]) - 1000 if accident == "limit" else "a.tif"
    run = suffer(accident, moment, path, "-o", out, "-m", fixed_file)
    if accident == "limit":
        assert (run.returncode, contents(out)) == (1, {})
        assert f"error: {out}/a.tif: could not be written in full" in run.stderr
    else:
        assert (run.returncode, (out / "a.tif").exists()) == (-signal.SIGKILL, False)
    label(path, out, fixed_file)
    assert contents(out) == clean


@pytest.mark.parametrize("kind", ["png", "coco", "labelme"])
@pytest.mark.parametrize(
    "case", ["alpha after a fourth band", "float alpha", "alpha and nodata", "nan"]
)
def test_every_format_leaves_out_what_has_no_data(tmp_path, kind, case):
    alpha = np.full((64, 303), 255, np.uint8)
    alpha[40:, 100:] = 0
    extra = [MOSAIC[:64, :, 1]] * ("fourth" in case)
    pixels = np.dstack([MOSAIC[:64], *extra, alpha]).astype("f4" if "float" in case else "u1")
    (images := tmp_path / "in").mkdir()
    if case == "nan":
        pixels = np.where(alpha[..., None], MOSAIC[:64] / 255, np.nan).astype("f4")
        tifffile.imwrite(images / "a.tif", pixels, photometric="rgb")
    else:
        path = write_map(images / "a.tif", pixels, nodata=1 if "nodata" in case else None)
        with rasterio.open(path, "r+") as image:
            image.colorinterp = [*image.colorinterp[:-1], rasterio.enums.ColorInterp.alpha]
    model = fixed_model(lambda image: (image[..., 2] < 150).astype(int), ["sky", "ground"])
    (outcome,) = label(images, tmp_path / "out", model, format=kind, overlay=True)
    data = pyscene.open_dataset(tmp_path / "out", images=images, undrawn="unlabelled")
    labels = data[0].labels
    assert (outcome.error, (labels[alpha == 0] < 0).all()) == (None, True)
    assert outcome.shares["sky"] == pytest.approx((labels[alpha > 0] == 0).mean(), abs=0.01)


@pytest.mark.parametrize("scale", [0, 1.0])
def test_a_model_of_bands_gets_their_own_values_and_names_other_files(tmp_path, scale):
    def with_bands(image):
        return np.dstack([image // 8, image[..., :2]]) * np.uint16(20) + 1

    pairs = [(with_bands(image), labels) for image, labels in landscapes(4)]
    model = pyscene.fit(
        pairs, classes=LANDSCAPE, scale=scale, device="cpu", **QUICK | {"epochs": 1}
    )
    (bands := with_bands(MOSAIC[:300]))[200:, 100:] = 0
    write_map(tmp_path / "in/a.tif", bands, nodata=0)
    tifffile.imwrite(tmp_path / "in/b.tif", bands, planarconfig="contig", photometric="minisblack")
    write_map(tmp_path / "in/c.tif", bands[..., :4])
    Image.fromarray(MOSAIC[:64]).save(tmp_path / "in/d.png")
    a, b, c, d = label(tmp_path / "in", tmp_path / "out", model, overlay=True)
    for good in (a, b):
        expected = model.label(good.image).labels.astype(np.uint8)
        np.testing.assert_array_equal(Image.open(good.output), expected)
    assert (a.error, b.error) == (None, None)
    assert c.error.startswith(f"{c.image} has 4 bands")
    assert d.error.startswith(f"{d.image} has 3 bands")


def test_an_older_model_takes_the_first_three_bands_by_strips_too(tmp_path, fixed_file):
    state = pyscene.load(fixed_file, "cpu").state
    scaling = dataclasses.replace(state.scaling, count=0, first_three=True)
    model = pyscene.Model(dataclasses.replace(state, scaling=scaling), "cpu")
    bands = np.dstack([MOSAIC[:300], MOSAIC[:300, :, :2]]) * np.uint16(16)
    (outcome,) = label(write_map(tmp_path / "a.tif", bands), tmp_path / "out", model)
    np.testing.assert_array_equal(Image.open(outcome.output), model.label(MOSAIC[:300]).labels)
