import pytest
import torch
import torch.nn.functional as F

from pyscene.model.scale import resize_labels, working_size
from pyscene.model.upsampling import decide, upsample


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (56, 72), (613, 457), (2, 70_000)])
@pytest.mark.parametrize("sharpness", [0, 1, 20])
def test_decisions_are_those_of_the_bilinear_probabilities(size, sharpness):
    scores = torch.randn(12, 7, 9, generator=torch.Generator().manual_seed(0))
    belief = (scores * sharpness + torch.arange(12)[:, None, None] * sharpness / 3).softmax(dim=0)
    pixels = upsample(belief, *size)
    expected = F.interpolate(belief[None], size, mode="bilinear")[0]
    torch.testing.assert_close(pixels, expected, atol=1e-5, rtol=0)
    labels, confidence = decide(belief, *size)
    assert torch.equal(labels.long(), pixels.argmax(dim=0))
    assert torch.equal(confidence, pixels.amax(dim=0))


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
    assert working_size(size, 256, 8) == expected


def test_a_thin_stroke_survives_shrinking():
    mask = torch.full((1600, 1600), -1, dtype=torch.int16)
    mask[803] = 0
    assert (resize_labels(mask, (100, 100)) == 0).sum() == 100
