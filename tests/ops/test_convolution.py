"""Winograd's convolution against torch's in float64."""

import copy

import pytest
import torch
from torch import nn

from pyscene.ops.convolution import can_convolve, convolve, winograd_filters
from tests.ops.cases import same_bits


@pytest.fixture
def cpu(backend):
    if backend.name in ("emulator", "cuda"):
        pytest.skip("only the CPU has this kernel")


def ours(conv, maps):
    return convolve(maps, winograd_filters(conv), conv)


@pytest.mark.parametrize(
    ("shape", "outputs", "padding"),
    [
        ((1, 16, 3, 3), 16, 0),
        ((1, 16, 1, 1), 32, 1),
        ((3, 48, 13, 22), 112, 1),
        ((1, 128, 34, 37), 128, 0),
        ((0, 16, 5, 5), 16, 0),
    ],
)
def test_it_is_the_relu_of_the_convolution(cpu, shape, outputs, padding):
    conv, maps = nn.Conv2d(shape[1], outputs, 3, padding=padding), torch.randn(shape)
    exact = copy.deepcopy(conv).double()(maps.double()).relu()
    torch.testing.assert_close(ours(conv, maps).double(), exact, rtol=0, atol=5e-5)


def test_neither_the_threads_nor_the_batch_change_a_bit(cpu, set_threads):
    conv, maps = nn.Conv2d(32, 48, 3), torch.randn(3, 32, 21, 30)
    set_threads(1)
    alone = torch.cat([ours(conv, one) for one in maps.split(1)])
    set_threads(3)
    same_bits(ours(conv, maps), alone)


def test_what_the_kernel_cannot_run_is_left_to_torch():
    others = (16, 16, 5), (16, 16, 3, 2), (4, 16, 3), (16, 33, 3), (16, 16, 3, 1, 0, 2)
    assert all(winograd_filters(nn.Conv2d(*other)) is None for other in others)
    maps = torch.zeros(1, 16, 4, 4)
    assert can_convolve(maps)
    assert not any(map(can_convolve, (maps.bfloat16(), maps.to("meta"), maps.requires_grad_())))


@pytest.mark.parametrize("shape", [(1, 32, 4, 4), (1, 16, 2, 4)])
def test_an_input_that_does_not_suit_the_filters_is_refused(shape):
    with pytest.raises(ValueError, match="filters"):
        ours(nn.Conv2d(16, 16, 3), torch.zeros(shape))
