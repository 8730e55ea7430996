import json
import subprocess
import sys

import numpy as np
import pytest
import rasterio
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS

from tests.data.make import bands, photo, with_masks, write_map
from tests.data.test_masks import BLOB, discs, soft, with_map


@pytest.mark.parametrize("option", ["--confusion", "--worst"])
def test_a_picture_replaces_only_an_earlier_one(run, export, model_file, option):
    mask = export / "masks/val/12.png"
    before = mask.read_bytes()
    assert run("evaluate", export, "-m", model_file, option, mask).status == 1
    assert mask.read_bytes() == before
    assert [run("evaluate", export, "-m", model_file, option, "a.png").status for _ in "ab"] == [
        0,
        0,
    ]


def test_commands_read_masks_as_python_does(run, tmp_path):
    done = run("check", with_masks(tmp_path / "soft", *[soft(BLOB)] * 3, bands(90, 255)))
    assert done.status == 0
    assert "foreground" in done.out
    assert "3.png: is not black and white" in done.out + done.err

    cells = with_masks(tmp_path / "cells", discs(*range(1, 13)))
    assert "--instances" in run("fit", cells, "-o", "m").err
    assert run("check", cells, "--instances").status == 0

    far = with_map(tmp_path / "far", BLOB, transform=rasterio.Affine(0.3, 0, 6e5, 0, -0.3, 54e5))
    done = run("check", far)
    assert (done.status, "covers no part of" in done.out + done.err) == (1, True)


def test_nodata_in_the_truth_is_not_scored(run, tmp_path, model_file):
    with_map(tmp_path / "maps", bands(np.nan, 0, 1, dtype="f4"), nodata=np.nan)
    scores = json.loads(run("evaluate", "maps", "-m", model_file, "--json").out)
    assert np.sum(scores["confusion"]) == 24 * 24


def test_control_points_without_a_crs_reach_the_mask(run, tmp_path, model_file):
    points = [GroundControlPoint(*corner, *corner) for corner in ((0, 0), (0, 9), (9, 0))]
    write_map(tmp_path / "in/a.tif", photo(), transform=None, crs=CRS(), gcps=points)
    assert run("label", "in", "-m", model_file, "-o", "out").status == 0
    with rasterio.open(tmp_path / "out/a.tif") as mask:
        assert len(mask.gcps[0]) == 3


def test_a_model_and_its_masks_score_alike(run, export, model_file):
    assert run("label", export / "images", "-m", model_file, "-o", "out", "--overlay").status == 0
    by_model = json.loads(run("evaluate", export, "-m", model_file, "--json").out)
    by_masks = run("evaluate", export, "--predictions", "out", "--json", "--worst", "w.jpg")
    assert json.loads(by_masks.out) == by_model
    assert "no --model" in run("evaluate", export, "--predictions", "out", "-m", model_file).err


def test_masks_are_scored_without_torch(export):
    script = "import sys; sys.modules['torch'] = None; from pyscene.cli import main; main()"
    command = [sys.executable, "-c", script, "evaluate", export, "--predictions", export / "masks"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "mean Dice 100.0%" in done.stdout
