import numpy as np
import pytest
import torch

from pyscene.backbones import PatchNetwork
from pyscene.model import Settings
from pyscene.model.bank import MemoryBank
from pyscene.model.heads import ConvNetHeads
from pyscene.model.memory import BankFeatures, cell_labels, concatenate, thin
from pyscene.model.resize import centres
from pyscene.training.presets import LAYERS

CPU, SEEN = torch.device("cpu"), torch.ones(5, dtype=torch.bool)
HEADS = ConvNetHeads(PatchNetwork(5, LAYERS))


def random_memory(seed):
    """Forty images of 64 cells. Classes 2 to 4 are rare, and class 4 has under ten cells."""
    rng = np.random.default_rng(seed)
    parts = []
    for index in range(40):
        cells = rng.choice(5, (8, 8), p=[0.6, 0.384, 0.008, 0.007, 0.001])
        labels = torch.tensor(cells)
        embeddings = torch.tensor(rng.normal(size=(4, 8, 8)), dtype=torch.float32)
        keys, places = embeddings.flatten(1).T, torch.cartesian_prod(centres(8), centres(8))
        parts.append(
            BankFeatures(keys, labels.flatten(), places, keys[:1]).entry(HEADS, str(index), "")
        )
    return concatenate(parts)


@pytest.mark.parametrize("seed", range(5))
def test_rare_classes_are_topped_up_to_the_count_and_no_cell_votes_twice(seed):
    memory = random_memory(seed)
    bank = MemoryBank(memory, SEEN, Settings("patch", {}, auxiliary=10, rare=0.02), CPU)
    exemplars = bank.retrieve(bank.descriptors)
    for nearest, extra in zip(exemplars, bank.auxiliary(exemplars), strict=True):
        own = [cell for span in bank.spans[nearest].tolist() for cell in range(*span)]
        cells = own + [cell for span in extra.tolist() for cell in range(*span)]
        assert len(set(cells)) == len(cells) <= bank.max_candidates
        before, after, total = (
            memory.labels[some].long().bincount(minlength=5) for some in (own, cells, slice(None))
        )
        assert after[:2].tolist() == before[:2].tolist()
        assert after[2:].tolist() == before.maximum(total.clamp_max(10))[2:].tolist()


def test_the_vote_is_equation_5_over_the_exemplars_cells():
    memory = random_memory(0)
    bank = MemoryBank(memory, SEEN, Settings("patch", {}, auxiliary=0, neighbours=20, alpha=2), CPU)
    embeddings = torch.randn(1, 4, 4, 3, generator=torch.Generator().manual_seed(0))
    belief = bank.vote(embeddings, torch.tensor([[7, 2]]))
    cells = torch.cat([torch.arange(7 * 64, 8 * 64), torch.arange(2 * 64, 3 * 64)])
    distances, nearest = (
        (bank.index.keys[cells] - embeddings[0, :, 1, 2]).norm(dim=1).topk(20, largest=False)
    )
    heights = (cells[nearest] % 64 // 8 + 0.5) / 8
    weights = torch.exp(-2 * distances - 5 * (heights - 1.5 / 4).abs())
    expected = memory.labels[cells[nearest]].long().bincount(weights, minlength=5) / weights.sum()
    torch.testing.assert_close(belief[0, :, 1, 2], expected, atol=5e-3, rtol=0)


def test_a_cell_takes_its_commonest_label_even_from_one_pixel():
    mask = torch.full((8, 24), -1)
    mask[3, 9] = 4
    mask[:3, 16:], mask[3:, 16:] = 0, 2
    assert cell_labels(mask, 8).tolist() == [[-1, 4, 2]]


def test_thinning_keeps_every_class_and_favours_small_ones():
    labels = torch.tensor([-1] * 100 + [0] * 900 + [1] * 30 + [2])
    counts = labels[thin(labels, 100, 0.7)].bincount()
    assert counts.sum() == 100
    assert counts[1] / 30 > 2 * counts[0] / 900
    assert counts[2] == 1
