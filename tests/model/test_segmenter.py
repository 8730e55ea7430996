import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pyscene
from pyscene.backbones import PretrainedBackbone
from tests.scenes import LANDSCAPE, landscapes

PAIRS = landscapes(5, seed=1)
BATCH = torch.tensor(np.array([image for image, _ in PAIRS])).permute(0, 3, 1, 2)


@pytest.mark.parametrize("fixture", ["model", "pretrained"])
def test_the_module_gives_the_beliefs_of_label_inside_a_users_network(fixture, request):
    model = request.getfixturevalue(fixture).with_settings(edges=0)
    network = torch.nn.Sequential(model.segmenter()).train()
    expected = np.array([result.global_belief for result in model.label([i for i, _ in PAIRS])])
    for batch in (BATCH, BATCH.float(), BATCH / 255):
        found = F.interpolate(network(batch)[1].global_, (64, 64), mode="bilinear")
        np.testing.assert_allclose(found, expected, atol=0.01)
    with pytest.raises(pyscene.InputError, match="B×3×H×W"):
        network(BATCH[0])


def test_changing_the_module_leaves_the_model_alone(pretrained):
    expected = pretrained.label(PAIRS[0][0]).confidence
    for weights in pretrained.segmenter().parameters():
        weights.zero_()
    np.testing.assert_array_equal(pretrained.label(PAIRS[0][0]).confidence, expected)


@pytest.mark.parametrize("scale", [0, 1.5])
def test_kept_features_spare_the_backbone_and_change_nothing(scale, tiny, monkeypatch):
    def everything(images):
        pairs = [(image, labels) for image, (_, labels) in zip(images, PAIRS, strict=True)]
        model = pyscene.fit(pairs[:2], classes=LANDSCAPE, short_side=112, scale=scale, **tiny)
        model.add(pairs[2:3], LANDSCAPE)
        (pick,) = pyscene.suggest(images, model, 1)
        result = model.label(images[4])
        votes = result.explain(5, 5).votes
        return model.digest, [one is pick for one in images], result.confidence.tolist(), votes

    expected = everything([image for image, _ in PAIRS])
    kept = [pyscene.Features(image) for image, _ in PAIRS]
    assert everything(kept) == expected
    monkeypatch.setattr(PretrainedBackbone, "forward", None)
    assert everything(pickle.loads(pickle.dumps(kept))) == expected


def test_features_of_another_backbone_are_not_mistaken_for_ones_own(model, pretrained):
    kept = pretrained.features(PAIRS[0][0])
    np.testing.assert_array_equal(model.label(kept).confidence, model.label(PAIRS[0][0]).confidence)
    assert len(kept.maps) == 2
