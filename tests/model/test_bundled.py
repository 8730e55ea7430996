import json
import os
from pathlib import Path

import numpy as np
import pytest
import skimage.data

import pyscene
from pyscene.catalog import BUNDLED_FOLDER
from pyscene.inference import editing

ROOT = Path(__file__).parents[2]


def test_outdoor_labels_real_photos():
    palace, rocket = pyscene.label([ROOT / "docs/images/palace.jpg", skimage.data.rocket()])
    places = [(40, 450), (200, 200), (250, 600)]
    assert [palace.classes[palace.labels[at]] for at in places] == ["sky", "building", "tree"]
    assert rocket.classes[rocket.labels[50, 200]] == "sky"
    assert np.isfinite(rocket.probabilities).all()


@pytest.mark.usefixtures("dinov2")
def test_outdoor_dinov2_also_finds_the_lake():
    result = pyscene.label(ROOT / "docs/images/palace.jpg", "outdoor-dinov2")
    places = [(40, 450), (200, 200), (250, 600), (270, 440)]
    assert [result.classes[result.labels[at]] for at in places] == [
        "sky",
        "building",
        "tree",
        "river",
    ]


@pytest.mark.parametrize(("name", "megabytes"), [("outdoor", 18), ("outdoor-dinov2", 10)])
def test_a_bundled_model_fits_its_size_limit_and_never_changes_in_place(name, megabytes, model):
    path = BUNDLED_FOLDER / f"{name}.safetensors"
    assert path.stat().st_size <= megabytes * 10**6
    assert path.with_suffix(".md").is_file()
    with pytest.raises(pyscene.InputError, match="in place"), editing(name):
        pass
    with pytest.raises(pyscene.InputError, match="in place"):
        model.save(path)


@pytest.mark.skipif("PYSCENE_DATA" not in os.environ, reason="needs PYSCENE_DATA")
def test_outdoor_scores_what_is_published_and_remembers_no_test_image():
    scores = pyscene.evaluate("outdoor", Path(os.environ["PYSCENE_DATA"], "SiftFlowDataset"))
    published = json.loads((ROOT / "bench/papers/results/siftflow.json").read_text())
    joined = published["scores"]["default"]["joined"]
    assert 100 * scores.pixel_accuracy == pytest.approx(joined["pixel"], abs=0.1)
    assert 100 * scores.class_accuracy == pytest.approx(joined["class"], abs=0.2)
    assert not scores.remembered


@pytest.mark.skipif("PYSCENE_DATA" not in os.environ, reason="needs PYSCENE_DATA")
@pytest.mark.usefixtures("dinov2")
def test_outdoor_dinov2_scores_what_is_published_and_remembers_no_test_image():
    scores = pyscene.evaluate("outdoor-dinov2", Path(os.environ["PYSCENE_DATA"], "SiftFlowDataset"))
    published = json.loads((ROOT / "bench/pretrained/results/whole-siftflow.json").read_text())
    found = {"pixel": scores.pixel_accuracy, "class": scores.class_accuracy, "iou": scores.mean_iou}
    assert {k: 100 * v for k, v in found.items()} == pytest.approx(
        published["scores"]["joined"], abs=0.3
    )
    assert not scores.remembered
