"""Up to format 3, a model saw and remembered each image as an 8-bit picture."""

import dataclasses

import numpy as np
import pytest
import tifffile

import pyscene
from pyscene.model.scaling import BandScaling
from tests.data.make import write
from tests.scenes import LANDSCAPE, landscapes

PICTURE, LABELS = landscapes(1)[0]
STORED = {
    "16 bits": PICTURE.astype("u2") * 256 + 9,
    "12 bits": PICTURE.astype("u2") * 16 + 9,
    "floats": PICTURE.astype("f4") / 255,
    "4 bands": np.dstack([PICTURE, PICTURE[..., 0]]),
    "5 bands of 16 bits": np.dstack([PICTURE, PICTURE[..., :2]]).astype("u2") * 257,
}


@pytest.fixture
def older(pretrained):
    scaling = BandScaling(first_three=True)
    return pyscene.Model(dataclasses.replace(pretrained.state, scaling=scaling), "cpu")


@pytest.mark.parametrize("kind", STORED)
def test_it_recognises_the_files_that_it_was_fitted_on(tmp_path, older, kind):
    files = {"masks/a.png": np.uint8(2 - LABELS), "classes.txt": "\n".join(LANDSCAPE)}
    (path := write(tmp_path, files) / "images/a.tif").parent.mkdir()
    tifffile.imwrite(path, STORED[kind], photometric="minisblack", planarconfig="contig")
    assert pyscene.evaluate(older, tmp_path).remembered == ("a",)
    assert pyscene.suggest([path], older) == []
    before = older.fingerprints
    assert older.add(tmp_path).corrected == list(before)[:1]
    assert older.fingerprints == before


@pytest.mark.parametrize("bands", [[0], [0, 1], [0, 1, 2]])
def test_a_dark_image_stays_as_dark_as_in_the_fit(older, bands):
    dark = PICTURE[..., bands] // 4
    deep = dark.astype("u2") * 16
    deep[0, 0] = 60_000
    picture = older.state.scaling.of_array(deep).permute(1, 2, 0)
    np.testing.assert_array_equal(picture[1:], dark[1:, :, [0, 1, 2] if bands[2:] else [0] * 3])
