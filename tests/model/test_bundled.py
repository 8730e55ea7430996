import json
import os
from pathlib import Path

import numpy as np
import pytest
import skimage.data

import pyscene
from pyscene.model import editing
from pyscene.model.file import BUNDLED_FOLDER

ROOT = Path(__file__).parents[2]


def test_outdoor_labels_real_photos():
    palace, rocket = pyscene.label([ROOT / "docs/images/palace.jpg", skimage.data.rocket()])
    places = [(40, 450), (200, 200), (250, 600)]
    assert [palace.classes[palace.labels[at]] for at in places] == ["sky", "building", "tree"]
    assert rocket.classes[rocket.labels[50, 200]] == "sky"
    assert np.isfinite(rocket.probabilities).all()


def test_outdoor_fits_its_size_limit_and_never_changes_in_place():
    path = BUNDLED_FOLDER / "outdoor.safetensors"
    assert path.stat().st_size <= 18_000_000
    with pytest.raises(pyscene.InputError, match="in place"), editing("outdoor"):
        pass
    with pytest.raises(pyscene.InputError, match="in place"):
        pyscene.load("outdoor").save(path)


@pytest.mark.skipif("PYSCENE_DATA" not in os.environ, reason="needs PYSCENE_DATA")
def test_outdoor_scores_what_is_published_and_remembers_no_test_image():
    scores = pyscene.evaluate("outdoor", Path(os.environ["PYSCENE_DATA"], "SiftFlowDataset"))
    published = json.loads((ROOT / "bench/papers/results/siftflow.json").read_text())
    joined = published["scores"]["default"]["joined"]
    assert 100 * scores.pixel_accuracy == pytest.approx(joined["pixel"], abs=0.1)
    assert 100 * scores.class_accuracy == pytest.approx(joined["class"], abs=0.2)
    assert not scores.remembered
