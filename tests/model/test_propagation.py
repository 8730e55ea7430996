import pytest
import torch

import pyscene
from pyscene.model import Settings
from pyscene.model.propagation import neighbour_graph, propagate
from tests.scenes import landscapes

COUNT, OWN_DISTANCE, STEPS = 20, 1.5, 3


def spread(belief, affinity, amount):
    options = {"spread_cells": COUNT, "spread_self": OWN_DISTANCE, "spread_steps": STEPS}
    settings = Settings("pretrained", {}, spread=amount, **options)
    return propagate(belief, neighbour_graph(affinity, settings), settings)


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
    torch.testing.assert_close(spread(first, affinity, 0.75).flatten(2), expected)


def test_a_stray_cell_is_outvoted_unless_it_looks_different():
    affinity = torch.cartesian_prod(torch.arange(8.0), torch.arange(8.0))[None] / 6
    labels = torch.zeros(64, dtype=torch.long)
    affinity[0, 3] += 5
    labels[3] = labels[40] = 1
    belief = torch.eye(2)[labels].T.view(1, 2, 8, 8)
    found = spread(belief, affinity, 0.9).argmax(dim=1).flatten()
    assert found.nonzero()[:, 0].tolist() == [3]


def test_a_cell_alone_keeps_its_belief():
    belief = beliefs(2, 3, 1, 1)
    torch.testing.assert_close(spread(belief, torch.ones(2, 1, 4), 1), belief)


def test_it_changes_the_local_belief_alone_and_needs_a_backbone(pretrained, model):
    image = landscapes(1, seed=1)[0][0]
    none, full = (pretrained.with_settings(spread=amount).label(image) for amount in (0, 1))
    assert (none.global_belief == full.global_belief).all()
    assert abs(none.local_belief - full.local_belief).max() > 0.1
    assert full.local_belief.sum(axis=0) == pytest.approx(1, abs=1e-5)
    with pytest.raises(pyscene.InputError, match="pretrained"):
        model.with_settings(spread=0.5)
