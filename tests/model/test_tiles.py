import numpy as np
import pytest
import torch

import pyscene
from pyscene.inference.strategies import Strategy
from pyscene.model import Beliefs, Segmenter
from tests.scenes import FIELD, QUICK, fields

((IMAGE, TRUTH),) = fields(1, 700, seed=1)


@pytest.fixture(scope="module", params=["dinov2", "paper"])
def tiled(request, tiny):
    options = tiny if request.param == "dinov2" else QUICK
    return pyscene.fit(fields(2, 500), classes=FIELD, scale=1, short_side=112, **options)


def strips(model, image, **options):
    tops, *parts = zip(
        *model.label_strips(lambda a, b: image[a:b], image.shape[:2], **options), strict=True
    )
    assert list(tops) == [0, *np.cumsum([len(part) for part in parts[0]])[:-1]]
    return [np.concatenate(part) for part in parts]


def test_objects_of_30_pixels_in_large_images_are_found_with_the_scale_left_to_fit(tiny):
    model = pyscene.fit(fields(1, 1500), classes=FIELD, **tiny)
    assert (model.settings.scale, model.settings.gamma) == (14 / 15, 0)
    assert pyscene.evaluate(model, fields(1, 1500, seed=1)).per_class["car"].iou > 0.7


def test_tiles_agree_with_the_truth_and_their_beliefs_with_the_labels(tiled):
    result = tiled.label(IMAGE)
    assert (result.labels == TRUTH).mean() > 0.98
    assert (result.labels[TRUTH == 2] == 2).mean() > 0.7
    np.testing.assert_array_equal(result.labels, result.probabilities.argmax(axis=0))
    np.testing.assert_allclose(result.global_belief.sum(axis=0), 1, atol=1e-4)
    assert sorted(result.exemplars) == sorted(tiled.fingerprints)


@pytest.mark.parametrize("shape", [(1, 1), (13, 700), (700, 3), (113, 225), (333, 127)])
def test_strips_are_the_whole_images_labels(tiled, shape):
    image = IMAGE[: shape[0], : shape[1]]
    result, (labels, confidence) = tiled.label(image), strips(tiled, image)
    assert labels.shape == shape
    np.testing.assert_array_equal(labels, result.labels)
    np.testing.assert_array_equal(confidence, result.confidence)


def test_no_seam_shows_between_strips_or_tiles(tiled, monkeypatch):
    labels, confidence = strips(tiled, IMAGE)
    for shift in [(37, 53), (-5, 400)]:
        assert (strips(tiled, IMAGE, shift=shift)[0] != labels).mean() < 0.01
    monkeypatch.setattr("pyscene.inference.strategies.STRIP_VALUES", 1)
    np.testing.assert_allclose(strips(tiled, IMAGE)[1], confidence, atol=0.01)


def test_a_blend_of_tiles_has_no_step(tiled, monkeypatch):
    """Tiles that flatly contradict each other still fade from one to the next."""
    count = iter(range(10**6))

    def contradict(_, encoding):
        flat = [
            torch.eye(3)[next(count) % 2, :, None, None].expand_as(one) for one in encoding.logits
        ]
        return Beliefs(
            *[torch.stack(flat).to(tiled.device)] * 3,
            encoding.logits[:, :0],
            torch.zeros(len(flat), 0),
        )

    monkeypatch.setattr(Segmenter, "believe", contradict)
    belief = tiled.label(np.zeros((112, 700, 3), np.uint8)).probabilities[0]
    assert np.ptp(belief) > 0.99
    assert np.abs(np.diff(belief)).max() < 0.06


def test_the_chosen_tiles_hold_the_rare_class_and_stand_for_the_rest(tiled):
    labels = np.zeros((1120, 1120), np.int16)
    labels[960:970, 30:40] = 2
    pixels = torch.zeros(3, 1120, 1120, dtype=torch.uint8)
    views = Strategy.of(tiled.settings, tiled.state.backbone).views(pixels, labels, 30)
    (rare,) = (view for view in views if view.mask.max() == 2)
    assert (len(views), rare.weight) == (30, 1)
    assert sum(view.weight for view in views) == pytest.approx(100, rel=0.4)
    np.testing.assert_allclose(rare.places.mean(dim=0), [0.85, 0.05], atol=0.06)


def test_a_whole_scene_model_has_no_strips(model):
    with pytest.raises(pyscene.InputError, match="fixed scale"):
        strips(model, IMAGE)


def test_an_explanation_adds_up_where_tiles_overlap(tiled):
    result = tiled.label(IMAGE[:300, :300])
    for pixel in [(0, 0), (100, 95), (299, 190)]:
        votes = result.explain(*pixel).votes
        sums = [sum(vote.weight for vote in votes if vote.label == name) for name in FIELD]
        np.testing.assert_allclose(sums, result.global_belief[:, pixel[0], pixel[1]], atol=0.01)
