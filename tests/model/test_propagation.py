import pytest
import torch

import pyscene
from pyscene.model.propagation import COUNT, OWN_DISTANCE, STEPS, neighbour_graph, spread
from tests.scenes import landscapes


def beliefs(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).softmax(dim=1)


def test_spreading_is_label_propagation_within_each_image():
    affinity, first = beliefs(2, 35, 9) * 5, beliefs(2, 3, 5, 7)
    squares = (affinity[:, None] - affinity[:, :, None]).square().sum(dim=3)
    far = squares > squares.kthvalue(COUNT, dim=2, keepdim=True).values
    squares += torch.eye(35) * OWN_DISTANCE**2
    walk, expected = (-squares / 2).masked_fill(far, -torch.inf).softmax(dim=2), first.flatten(2)
    for _ in range(STEPS):
        expected = 0.25 * first.flatten(2) + 0.75 * expected @ walk.mT
    torch.testing.assert_close(spread(first, neighbour_graph(affinity), 0.75).flatten(2), expected)


def test_a_stray_cell_is_outvoted_unless_it_looks_different():
    affinity = torch.cartesian_prod(torch.arange(8.0), torch.arange(8.0))[None] / 6
    labels = torch.zeros(64, dtype=torch.long)
    affinity[0, 3] += 5
    labels[3] = labels[40] = 1
    belief = torch.eye(2)[labels].T.view(1, 2, 8, 8)
    found = spread(belief, neighbour_graph(affinity), 0.9).argmax(dim=1).flatten()
    assert found.nonzero()[:, 0].tolist() == [3]


def test_a_cell_alone_keeps_its_belief():
    belief = beliefs(2, 3, 1, 1)
    torch.testing.assert_close(spread(belief, neighbour_graph(torch.ones(2, 1, 4)), 1), belief)


def test_it_changes_the_local_belief_alone_and_needs_a_backbone(pretrained, model):
    image = landscapes(1, seed=1)[0][0]
    none, full = (pretrained.with_settings(spread=amount).label(image) for amount in (0, 1))
    assert (none.global_belief == full.global_belief).all()
    assert abs(none.local_belief - full.local_belief).max() > 0.1
    assert full.local_belief.sum(axis=0) == pytest.approx(1, abs=1e-5)
    with pytest.raises(pyscene.InputError, match="pretrained"):
        model.with_settings(spread=0.5)
