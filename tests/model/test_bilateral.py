import numpy as np
import torch

from pyscene.model import Settings
from pyscene.model.bilateral import bilateral_upsample
from tests.scenes import landscapes


def refine(belief, guide):
    return bilateral_upsample(belief, guide, Settings("patch", {}))


def test_refined_beliefs_are_probabilities_and_a_flat_belief_stays_flat():
    generator = torch.Generator().manual_seed(0)
    guide = torch.randint(256, (3, 15, 21), dtype=torch.uint8, generator=generator)
    fine = refine(torch.randn(4, 5, 7, generator=generator).softmax(dim=0), guide)
    assert fine.shape == (4, 15, 21)
    assert fine.min() >= 0
    torch.testing.assert_close(fine.sum(dim=0), torch.ones(15, 21))
    torch.testing.assert_close(
        refine(torch.full((1, 5, 7), 0.3), guide), torch.full((1, 15, 21), 0.3)
    )


def test_an_edge_inside_a_cell_moves_to_the_images_edge():
    guide = torch.zeros(3, 12, 24, dtype=torch.uint8)
    guide[..., 9:] = 200
    right = (torch.arange(6) >= 2).float().expand(3, 6)
    for turn in (lambda planes: planes, lambda planes: planes.mT):
        labels = refine(turn(torch.stack([1 - right, right])), turn(guide)).argmax(dim=0)
        assert torch.equal(labels, turn(guide)[0].long() // 200)


def test_following_edges_mends_the_labels_along_them(pretrained):
    def mistakes(model):
        return sum(np.count_nonzero(model.label(image).labels != truth) for image, truth in pairs)

    pairs = landscapes(6, seed=1)
    assert mistakes(pretrained) < 0.6 * mistakes(pretrained.with_settings(edges=0))
