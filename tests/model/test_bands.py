import numpy as np
import pytest
import tifffile
import torch

import pyscene
from pyscene.data.rasters import open_tiff
from tests.scenes import LANDSCAPE, QUICK, landscapes

UNITS = {
    "12 bits": (np.uint16, 300, 3000),
    "reflectance": (np.int16, -400, 900),
    "floats to 255": (np.float32, 20, 230),
    "decibels": (np.float32, -25, -5),
    "bytes": (np.uint8, 30, 200),
}


def scenes(count, bands, signal, units="12 bits", seed=0):
    """One band tells the classes apart, and the others are noise."""
    (dtype, low, high), rng, pairs = UNITS[units], np.random.default_rng(seed), []
    for _, labels in landscapes(count, seed):
        values = rng.normal(0.5, 0.03, (*labels.shape, bands))
        values[..., signal] += (labels - 1) * 0.4
        pairs.append(((low + (high - low) * values).astype(dtype), labels))
    return pairs


@pytest.fixture
def fit(tiny):
    return lambda data, **more: pyscene.fit(
        data, **tiny | {"short_side": 224, "classes": LANDSCAPE} | more
    )


@pytest.mark.parametrize(
    ("bands", "signal", "units"),
    [
        (1, 0, "floats to 255"),
        (2, 1, "12 bits"),
        (3, 2, "decibels"),
        (4, 3, "bytes"),
        (32, 17, "reflectance"),
    ],
)
def test_the_signal_may_lie_in_any_band_of_any_type(fit, bands, signal, units, tmp_path):
    fit(scenes(3, bands, signal, units)).save(tmp_path / "mine")
    model, test = pyscene.load(tmp_path / "mine"), scenes(2, bands, signal, units, seed=1)
    assert pyscene.evaluate(model, test).mean_iou > 0.8
    planes = torch.tensor(test[0][0]).permute(2, 0, 1)
    np.testing.assert_array_equal(model.label(planes).labels, model.label(test[0][0]).labels)
    probabilities, _ = model.segmenter()(planes[None].to(model.device))
    assert (probabilities[0].argmax(dim=0).cpu().numpy() == test[0][1]).mean() > 0.9


@pytest.mark.parametrize("preset", ["paper", "context"])
def test_the_papers_networks_take_every_band_too(preset):
    model = pyscene.fit(scenes(8, 5, 4), classes=LANDSCAPE, **QUICK | {"preset": preset})
    assert pyscene.evaluate(model, scenes(2, 5, 4, seed=1)).class_accuracy > 0.8
    assert model.label(scenes(1, 5, 4)[0][0]).overlay().width >= 64


@pytest.mark.parametrize("name", ["fitted", "outdoor"])
def test_one_bright_pixel_changes_nothing_far_from_it(fit, name):
    model = fit(scenes(3, 1, 0)) if name == "fitted" else pyscene.load(name)
    image = scenes(1, 1, 0, seed=1)[0][0]
    bright = image.copy()
    bright[0, 0] = 60_000
    assert (model.label(bright).labels == model.label(image).labels).mean() > 0.99


def test_a_rare_class_is_not_clipped_into_another(fit):
    labels = np.zeros((200, 200), int)
    labels[:4, :4], labels[-4:, -4:] = 1, 2
    image = np.array([100, 9000, 30_000], np.uint16)[labels]
    planes = fit([(image, labels)], scale=0).state.scaling.of_array(image[..., None])
    assert planes[0, 100, 100] + 50 < planes[0, 0, 0] < planes[0, -1, -1] - 50


def test_nodata_teaches_nothing_and_gets_no_label(fit):
    pairs = scenes(3, 2, 1, "decibels")
    for image, labels in pairs:
        image[:, :20], labels[:, :20] = np.nan, 3
    model = fit(pairs, classes=[*LANDSCAPE, "junk"])
    image, truth = scenes(1, 2, 1, "decibels", seed=1)[0]
    image[:8], image[-8:, :, 0] = np.nan, np.nan
    result = model.label(image)
    assert (result.labels[:8] == -1).all()
    assert not result.probabilities[3].any()
    assert (result.labels == truth)[8:].mean() > 0.85


def test_bands_are_chosen_by_index_or_name_and_other_bands_are_refused(fit, tmp_path):
    def save(path, image, names):
        path.parent.mkdir(exist_ok=True)
        with open_tiff(path, "w", width=64, height=64, count=len(names), dtype="uint16") as raster:
            raster.write(image.transpose(2, 0, 1))
            raster.descriptions = names

    (tmp_path / "masks").mkdir()
    names = ("blue", "green", "red", "nir", "swir")
    for index, (image, labels) in enumerate(scenes(2, 5, 3)):
        save(tmp_path / "images" / f"{index}.tif", image, names)
        tifffile.imwrite(tmp_path / "masks" / f"{index}.tif", labels.astype("u1"))
    model = fit(tmp_path, bands=["NIR", 0])
    assert model.bands == (3, 0)
    assert (model.label(tmp_path / "images" / "1.tif").labels == labels).mean() > 0.9
    save(tmp_path / "turned.tif", image, names[::-1])
    for wrong, message in [
        (tmp_path / "turned.tif", r"turned.tif has 5 bands \(swir, nir"),
        (image[..., :4], r"has 4 bands, but the model is for 5 bands \(blue"),
        (image.astype("u1"), "holds uint8, but the model was fitted on uint16"),
    ]:
        with pytest.raises(pyscene.InputError, match=message):
            model.label(wrong)
    with pytest.raises(pyscene.InputError, match="from 0 to 4, or among blue"):
        fit(tmp_path, bands=[5])
    with pytest.raises(pyscene.InputError, match="differ in their bands"):
        fit([*scenes(1, 5, 3), *scenes(1, 4, 3)])


def test_photos_as_floats_or_with_alpha_stand_for_their_bytes(fit):
    (image, labels), opaque = landscapes(1)[0], np.full((64, 64, 1), 255, np.uint8)
    forms = [image, image / 255, np.dstack([image, opaque])]
    expected = fit([(image, labels)]).label(image).labels
    for form in forms[1:]:
        model = fit([(form, labels)])
        for given in (image, form):
            np.testing.assert_array_equal(model.label(given).labels, expected)
