import io

import numpy as np
import pytest
import torch
from PIL import Image

import pyscene
from tests.scenes import LANDSCAPE, landscapes

IMAGE, TRUTH = landscapes(1, seed=1)[0]


def test_a_result_holds_what_it_promises(model):
    result = model.label(IMAGE)
    assert list(result.classes) == LANDSCAPE
    assert (result.labels == TRUTH).mean() > 0.9
    for belief in (result.probabilities, result.local_belief, result.global_belief):
        assert belief.shape == (3, *TRUTH.shape)
        np.testing.assert_allclose(belief.sum(axis=0), 1, atol=1e-5)
    halves = (result.local_belief + result.global_belief) / 2
    np.testing.assert_allclose(result.probabilities, halves, atol=1e-6)
    np.testing.assert_array_equal(result.labels, result.probabilities.argmax(axis=0))
    np.testing.assert_array_equal(result.confidence, result.probabilities.max(axis=0))
    assert len(set(result.exemplars) & model.fingerprints.keys()) == 5


def test_a_remembered_image_is_its_own_nearest_exemplar(model):
    assert model.label(landscapes(12)[7][0]).exemplars[0] == list(model.fingerprints)[7]


def test_every_kind_of_image_gives_the_same_labels_as_its_own_kind(model, tmp_path):
    expected = model.label(IMAGE).labels
    Image.fromarray(IMAGE).save(path := tmp_path / "a.png")
    frozen = IMAGE.copy()
    frozen.flags.writeable = False
    flipped = IMAGE[::-1].copy()[::-1]
    for image in (path, str(path), Image.open(path), IMAGE / 255, frozen, flipped):
        labels = model.label(image).labels
        assert isinstance(labels, np.ndarray)
        np.testing.assert_array_equal(labels, expected)
    planes = torch.tensor(IMAGE).permute(2, 0, 1)
    for tensor in (planes, planes.contiguous(), (planes / 255).requires_grad_()):
        result = model.label(tensor)
        assert torch.equal(result.labels, torch.tensor(expected))
        assert isinstance(result.global_belief, torch.Tensor)


@pytest.mark.parametrize("size", [(1, 1), (7, 13), (50, 500), (1201, 997)])
def test_labels_come_back_at_the_images_size(model, size):
    result = model.label(Image.fromarray(IMAGE).resize(size[::-1]))
    assert result.labels.shape == result.confidence.shape == size
    assert 0 < result.confidence.min() <= result.confidence.max() <= 1


def test_a_large_photo_and_a_panorama_are_seen_at_the_fitted_scale(model):
    large = model.label(IMAGE.repeat(16, axis=0).repeat(16, axis=1)).labels
    assert (large[8::16, 8::16] == TRUTH).mean() > 0.9
    assert (model.label(np.tile(IMAGE, (1, 10, 1))).labels == np.tile(TRUTH, 10)).mean() > 0.85


@pytest.mark.parametrize("grey", [0, 128, 255])
def test_a_flat_image_has_finite_beliefs(model, grey):
    assert np.isfinite(model.label(np.full((40, 40), grey, np.uint8)).probabilities).all()


def test_a_list_gives_what_each_image_gives_alone(model):
    images = [IMAGE, IMAGE[:40], *(image for image, _ in landscapes(3, seed=2)), IMAGE[:, :33]]
    for image, result in zip(images, model.label(images), strict=True):
        alone = model.label(image)
        assert result.exemplars == alone.exemplars
        np.testing.assert_allclose(result.probabilities, alone.probabilities, atol=1e-2)
    assert model.label([]) == []


@pytest.mark.parametrize("fixture", ["model", "pretrained"])
def test_the_callers_autocast_changes_nothing(fixture, request):
    model = request.getfixturevalue(fixture)
    with torch.autocast("cpu"):
        inside = model.label(IMAGE).probabilities
    np.testing.assert_array_equal(inside, model.label(IMAGE).probabilities)


def test_a_result_keeps_its_image_when_the_caller_reuses_the_buffer(model):
    for frame in (IMAGE.copy(), torch.tensor(IMAGE).permute(2, 0, 1)):
        result = model.label(frame)
        frame[:] = 0
        assert result.overlay() == model.label(IMAGE).overlay()


def test_a_result_is_saved_and_shown(model, tmp_path):
    result = model.label(IMAGE)
    result.save(tmp_path / "mask.png")
    with Image.open(tmp_path / "mask.png") as mask:
        assert mask.mode == "P"
        np.testing.assert_array_equal(mask, result.labels)
    assert Image.open(io.BytesIO(result._repr_png_())).size == result.overlay().size


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.label(torch.zeros(2, 3, 8, 8)), "batch as a list"),
        (lambda model: model.label(torch.zeros(8, 8, 3)), "C×H×W"),
        (lambda model: model.label(IMAGE, device="gpu"), "cuda:N"),
        (lambda model: model.label(IMAGE, device="cuda:99"), "no GPU"),
        (lambda model: model.context_maps(IMAGE), "no context learner"),
        (lambda model: model.with_settings(cells=3), "not cells"),
        (lambda model: model.with_settings(vote_weight=2), "from 0 to 1"),
        (lambda model: pyscene.label(IMAGE, "outdor"), "one of: outdoor"),
    ],
)
def test_mistakes_are_named(model, call, message):
    with pytest.raises(pyscene.InputError, match=message):
        call(model)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_agrees_with_the_cpu_and_keeps_arrays_where_they_are(model):
    result = model.label(torch.tensor(IMAGE).permute(2, 0, 1).cuda())
    assert result.labels.is_cuda
    assert (result.labels.cpu().numpy() == model.label(IMAGE).labels).mean() >= 0.995
    cupy = pytest.importorskip("cupy")
    assert isinstance(model.label(cupy.asarray(IMAGE)).labels, cupy.ndarray)


def test_an_image_unlike_the_memory_is_unfamiliar_until_it_is_added(pretrained):
    stripes = np.array([(255, 0, 255), (255, 255, 0)], np.uint8)[np.indices((64, 64))[1] // 16 % 2]
    assert (pretrained.label(IMAGE).familiar, pretrained.label(stripes).familiar) == (True, False)
    pretrained.add([(stripes, TRUTH)], LANDSCAPE)
    assert pretrained.label(stripes).familiar
    pretrained.remove(list(pretrained.fingerprints)[3:])
    assert pretrained.label(IMAGE).familiar is None


def test_objects_are_the_connected_regions(pretrained):
    (ball,) = (one for one in pretrained.label(IMAGE).objects(20) if one["class"] == "ball")
    assert ball["area"] == pytest.approx((TRUTH == 2).sum(), rel=0.1)
    assert ball["centre"] == pytest.approx(np.argwhere(TRUTH == 2).mean(axis=0)[::-1], abs=1.5)
