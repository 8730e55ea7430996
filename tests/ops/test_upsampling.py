import pytest
import torch
import torch.nn.functional as F

from pyscene.ops.upsampling import upsample, upsample_argmax

SIZES = [(1, 1), (3, 200), (56, 72), (131, 97), (2, 1000)]


def belief(sharpness, shape=(12, 7, 9)):
    bias = torch.arange(shape[0])[:, None, None] / 3
    return ((torch.randn(shape) + bias) * sharpness).softmax(dim=0)


@pytest.mark.parametrize("size", SIZES)
def test_upsampling_is_bilinear(size):
    cells = belief(2)
    expected = F.interpolate(cells[None].double(), size, mode="bilinear")[0]
    torch.testing.assert_close(upsample(cells, *size), expected.float(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("sharpness", [0, 1, 20])
def test_the_kernel_gives_the_very_argmax_of_the_upsampled_belief(backend, size, sharpness):
    strided = belief(sharpness).permute(1, 2, 0).contiguous().permute(2, 0, 1)
    for cells in (strided, belief(sharpness, (1, 1, 1)), belief(sharpness, (3, 40, 1))):
        labels, confidence = backend(upsample_argmax, cells, *size)
        pixels = backend(upsample, cells, *size)
        assert torch.equal(confidence, pixels.amax(dim=0))
        assert torch.equal(labels.long(), pixels.argmax(dim=0))


def test_values_that_are_not_finite_still_give_labels_in_range(backend):
    cells = belief(1)
    cells[:, :3], cells[4, 5] = torch.nan, torch.inf
    labels, _ = backend(upsample_argmax, cells, 50, 70)
    assert 0 <= labels.min() <= labels.max() < 12


def test_the_operator_is_registered_rightly(device):
    torch.library.opcheck(torch.ops.pyscene.upsample_argmax.default, (belief(1).to(device), 20, 30))


@pytest.mark.parametrize(
    ("cells", "side", "message"),
    [
        (torch.zeros(3, 4), 8, "classes×rows×columns"),
        (torch.zeros(0, 4, 4), 8, "classes×rows×columns"),
        (torch.zeros(3, 4, 4).half(), 8, "float32"),
        (torch.zeros(3, 4, 4), 0, "positive"),
    ],
)
def test_bad_arguments_are_named(cells, side, message):
    with pytest.raises(ValueError, match=message):
        upsample_argmax(cells, side, side)
