import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyscene import ops
from pyscene.ops import reference
from tests.ops.cases import dtypes, layouts, same_bits, seeded, seeds, sizes


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def with_gradient(pool):
    def run(features, levels, upstream):
        features = features.detach().requires_grad_()
        cells = pool(features, levels)
        return cells.detach(), torch.autograd.grad(cells, features, upstream)[0]

    return run


ours, plain = with_gradient(ops.pyramid_pool), with_gradient(reference.pyramid_pool)


def upstream_for(features, levels):
    return torch.randn(len(features), (4**levels - 1) // 3 * features.shape[1]).to(features.dtype)


def check(backend, features, levels, layout=lambda x: x):
    upstream = layout(upstream_for(features, levels))
    expected = plain(features.double(), levels, upstream.double())
    for result, right in zip(backend(ours, features, levels, upstream), expected, strict=True):
        assert result.dtype == features.dtype
        floor = 1e-6 * max(1, right.abs().max().item())
        torch.testing.assert_close(
            result.double(), right, rtol=torch.finfo(result.dtype).eps, atol=floor
        )


@pytest.mark.parametrize("layouts", [layouts, st.just(channels_last)], ids=["planar", "last"])
@seeded
@given(st.data(), seeds, dtypes, st.integers(1, 4), layouts)
def test_any_shape_type_and_strides(backend, layouts, data, seed, dtype, levels, upstream_layout):
    torch.manual_seed(seed)
    shape = [data.draw(sizes(top)) for top in backend.size((3, 70, 40, 40), (2, 34, 17, 33))]
    check(backend, data.draw(layouts)(torch.randn(shape).to(dtype)), levels, upstream_layout)


def test_the_order_of_levels_cells_and_channels(backend):
    plane = torch.tensor([[1.0, 2.0], [3.0, 6.0]])
    cells = backend(ops.pyramid_pool, torch.stack([plane, -plane])[None])
    assert cells.tolist() == [[3, -3, 1, -1, 2, -2, 3, -3, 6, -6]]


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
@pytest.mark.parametrize("shape", [(1, 3, 300, 500), (2, 700, 5, 3), (1, 2, 1, 1)])
def test_large_planes_many_channels_and_one_pixel(backend, shape, layout):
    check(backend, layout(torch.randn(shape)), 3)


@pytest.mark.parametrize("size", [(4, 8), (3, 11), (9, 7), (40, 9), (7, 45)])
def test_small_dense_planes(backend, dtype, size):
    """The CPU reads these without regard to their rows, and the end of each twice."""
    check(backend, torch.randn(2, backend.size(83, 17), *size).to(dtype), 3)


@pytest.mark.parametrize("size", [(3, 5), (130, 150)])
def test_the_deepest_pyramid(backend, size):
    check(backend, torch.randn(1, 2, *size), backend.size(8, 6))


def test_a_crop_of_channels_last_features(backend):
    check(backend, channels_last(torch.randn(2, 40, 12, 12))[:, 3:37, 1:, 2:9], 2)


def test_the_gradient_keeps_the_layout(backend):
    features = channels_last(torch.randn(2, 5, 4, 6))
    _, gradient = backend(ours, features, 2, upstream_for(features, 2))
    assert gradient.stride() == features.stride()


def test_sums_that_overflow_float16(backend):
    features = torch.full((1, 2, 8, 8), 60_000, dtype=torch.float16)
    assert (backend(ops.pyramid_pool, features) == 60_000).all()


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
def test_values_that_are_not_finite_stay_in_their_cells(backend, layout, dtype):
    features = torch.ones(1, 3, 5, 6, dtype=dtype)
    features[0, 0, 0, 0], features[0, 1, 2, 5] = torch.nan, -torch.inf
    same_bits(backend(ops.pyramid_pool, layout(features)), reference.pyramid_pool(features))


def test_results_round_as_torch_rounds(backend, dtype):
    """The mean of neighbouring values is a tie, and every second one must round down."""
    values = torch.arange(-(2**15), 2**15, backend.size(1, 97)).short()
    pairs = torch.stack([values, values + 1], 1).view(torch.float16).to(dtype)[None, :, None]
    same_bits(backend(ops.pyramid_pool, pairs, 1), pairs.float().mean((2, 3)).to(dtype))


@pytest.mark.parametrize("shape", [(0, 3, 4, 4), (2, 0, 4, 4)])
def test_no_images_or_no_channels(backend, shape):
    features = torch.ones(shape)
    cells, gradient = backend(ours, features, 2, upstream_for(features, 2))
    assert (cells.shape, gradient.shape) == ((shape[0], 5 * shape[1]), shape)


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
@pytest.mark.parametrize("levels", [1, 3])
def test_batching_and_threads_change_no_bit(backend, set_threads, layout, levels):
    features = layout(torch.randn(backend.size((4, 150, 83, 61), (3, 20, 9, 11))))
    upstream = upstream_for(features, levels)
    set_threads(1)
    first = backend(ours, features, levels, upstream)
    for threads in 2, 3:
        set_threads(threads)
        same_bits(backend(ours, features, levels, upstream), first)
        last = backend(ours, features[-1:], levels, upstream[-1:])
        same_bits(last, tuple(x[-1:] for x in first))


@pytest.mark.parametrize("height", [5, 70])
def test_rows_of_every_length(backend, dtype, height):
    """Each length ends on its own kind of load and store, and tall strips are read another way."""
    for length in range(1, 84, backend.size(1, 41)):
        check(backend, torch.randn(1, 18, height, length).to(dtype), 2)
        check(backend, channels_last(torch.randn(1, length, height, 3).to(dtype)), 2)


def test_pixels_that_share_their_memory(backend):
    check(backend, torch.randn(2, 20, 1, 1).expand(2, 20, 40, 5), 2)
    check(backend, torch.randn(2, 1, 1, 19).expand(2, 20, 70, 19), 2)


def test_the_second_derivative(backend):
    def curvature(pool):
        def run(features):
            loss = pool(features.requires_grad_()).pow(3).sum()
            (gradient,) = torch.autograd.grad(loss, features, create_graph=True)
            return torch.autograd.grad(gradient.square().sum(), features)[0]

        return run

    features = torch.randn(1, 2, 3, 4)
    expected = curvature(reference.pyramid_pool)(features.clone())
    torch.testing.assert_close(backend(curvature(ops.pyramid_pool), features), expected)


@pytest.mark.parametrize("shape", [(2, 17, 7, 7), (1, 3, 57, 19), (3, 33, 1, 1)])
def test_one_cell_of_dense_planes(backend, dtype, shape):
    check(backend, torch.randn(shape).to(dtype), 1)
