import numpy as np
import pytest
import torch

from pyscene.backbones import PatchNetwork
from pyscene.inference.strategies import View
from pyscene.training.cache import FeatureCache, flatten
from pyscene.training.presets import LAYERS
from pyscene.training.scratch.config import TrainConfig
from pyscene.training.scratch.metric import nearest_others
from pyscene.training.scratch.sampling import HybridSampler, hybrid_shares
from pyscene.training.scratch.views import CachedViews


@pytest.mark.parametrize("seed", range(10))
def test_rare_classes_reach_eta_and_the_rest_keep_their_proportions(seed):
    pixels = (np.random.default_rng(seed).lognormal(4, 3, 33)).astype(int)
    shares = hybrid_shares(pixels, 0.01)
    assert shares.sum() == pytest.approx(1)
    assert shares[pixels > 0].min() >= 0.01 - 1e-12
    assert not shares[pixels == 0].any()
    common = shares > 0.01
    np.testing.assert_allclose(
        shares[common] / shares[common].sum(), pixels[common] / pixels[common].sum()
    )


def test_more_classes_than_eta_allows_share_equally():
    np.testing.assert_allclose(hybrid_shares(np.arange(1, 301), 0.01), 1 / 300)


def sampler(**changes):
    """Bright class 1 beside dark class 0, and a speck of class 2 in one image of four."""
    labels = np.zeros((4, 128, 128), np.int16)
    labels[:, :, 96:] = 1
    labels[0, 40:48, 40:48] = 2
    cache, config = FeatureCache(None), TrainConfig(eta=0.05, **changes)
    for index, mask in enumerate(torch.tensor(labels)):
        view = View((mask == 1).expand(3, -1, -1).byte() * 200, mask, torch.zeros(256, 2))
        cache.write(f"image {index}", flatten("view", [view]))
    return HybridSampler(
        CachedViews(cache, range(4), 3), PatchNetwork(3, LAYERS), config.crop, config
    )


@pytest.mark.parametrize("crop", [8, 64])
def test_a_rare_class_has_its_share_of_the_loss_with_patches_and_with_crops(crop):
    hybrid = sampler(crop=crop, batch_size=600)
    batch = hybrid.batch(np.random.default_rng(1), torch.device("cpu"))
    labels = hybrid.network.without_margin(batch.labels)
    weighed = labels[labels >= 0].bincount() * hybrid.weights
    np.testing.assert_allclose(weighed / weighed.sum(), [0.7125, 0.2375, 0.05], rtol=0.3)


def test_zoomed_and_flipped_crops_line_up_with_their_labels():
    batch = sampler(jitter=0).batch(np.random.default_rng(0), torch.device("cpu"))
    inside = batch.labels >= 0
    assert ((batch.inputs[:, 0] > 0.55) == (batch.labels == 1))[inside].float().mean() > 0.998
    assert batch.inputs[:, 0][~inside].abs().mean() < 0.01


def test_an_image_is_not_its_own_exemplar_even_among_twins():
    descriptors = torch.tensor([[0.0], [0.0], [0.0], [0.0], [5.0]])
    assert nearest_others(descriptors, 2) == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]
    assert nearest_others(descriptors[:1], 2) == [[0]]
