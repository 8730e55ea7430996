import pytest
import torch

from pyscene.model import Settings
from pyscene.model.resize import resize_labels, working_size


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ((256, 256), (256, 256)),
        ((4000, 6000), (256, 384)),
        ((500, 5000), (256, 2560)),
        ((1, 1), (256, 256)),
        ((1, 100_000), (8, 8192)),
    ],
)
def test_the_short_side_sets_the_scale(size, expected):
    assert working_size(size, Settings("patch", {}, short_side=256), 8) == expected


def test_a_thin_stroke_survives_shrinking():
    mask = torch.full((1600, 1600), -1, dtype=torch.int16)
    mask[803] = 0
    assert (resize_labels(mask, (100, 100)) == 0).sum() == 100
