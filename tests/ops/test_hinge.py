import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyscene import ops
from pyscene.ops import reference
from tests.ops.cases import dtypes, layouts, same_bits, seeded, seeds, sizes


def with_gradient(loss_function):
    def run(embeddings, labels, **options):
        embeddings = embeddings.detach().requires_grad_()
        loss = loss_function(embeddings, labels, **options)
        return loss.detach(), torch.autograd.grad(loss * 3, embeddings)[0]

    return run


ours, plain = with_gradient(ops.pairwise_hinge_loss), with_gradient(reference.pairwise_hinge_loss)


def check(backend, embeddings, labels, **options):
    loss, gradient = backend(ours, embeddings, labels, **options)
    expected_loss, expected = plain(embeddings.double(), labels, **options)
    torch.testing.assert_close(loss, expected_loss.float(), rtol=1e-5, atol=1e-7)
    assert gradient.dtype == embeddings.dtype
    rounding = torch.finfo(gradient.dtype)
    floor = 1e-5 * expected.norm(dim=1).sum().item() / max(len(expected), 1) + rounding.tiny
    torch.testing.assert_close(gradient.double(), expected, rtol=rounding.eps + 1e-5, atol=floor)
    return loss, gradient


def on_a_grid(n, d):
    """Squared distances near 1.5 that every precision finds exactly, so no pair changes sides."""
    return (torch.randn(n, d) * (0.75 / max(d, 1)) ** 0.5 * 64).round() / 64


@seeded
@given(st.data(), seeds, dtypes, layouts, st.sampled_from(["sum", "mean"]), st.integers(1, 12))
def test_any_shape_type_and_strides(backend, data, seed, dtype, layout, reduction, quarters):
    torch.manual_seed(seed)
    n, d = (data.draw(sizes(top)) for top in backend.size((260, 70), (70, 40)))
    embeddings, labels = layout(on_a_grid(n, d).to(dtype)), layout(torch.randint(-1, 4, (n,)))
    check(backend, embeddings, labels, tau=quarters / 4, reduction=reduction)


def test_equation_7_by_hand(backend):
    embeddings = torch.tensor([[0.0], [1.0], [2.5], [7.0]])
    loss = backend(ops.pairwise_hinge_loss, embeddings, torch.tensor([0, 0, 1, -1]))
    same_class, across = 1 - (1.5 - 1), 1 + (1.5 - 1.5**2)  # the third pair is far enough apart
    assert loss.item() == pytest.approx(2 * (same_class + across) / (2 * 3))


def test_wide_embeddings(backend):
    n, d = backend.size((90, 1030), (20, 300))
    check(backend, on_a_grid(n, d), torch.randint(3, (n,)))


@pytest.mark.parametrize("least_label", [-1, 0])
def test_more_rows_than_one_batch_of_strips(backend, least_label):
    n = backend.size(2200, 200)
    check(backend, on_a_grid(n, 2), torch.randint(least_label, 30, (n,)))


def test_a_large_common_offset(backend):
    check(backend, on_a_grid(70, 16) + 4096, torch.randint(3, (70,)))


@pytest.mark.parametrize(
    ("apart", "spread", "tau"), [(1e5, 1, 1.5), (1e3, 1, 1.5), (30, 2**-10, 0.5), (1, 2**-14, 0.5)]
)
@pytest.mark.parametrize("many", [False, True])
def test_tight_classes_far_apart(backend, apart, spread, tau, many):
    """Each row's gradient is a sum of short differences between long vectors."""
    n, d = (backend.size(2200, 130), 3) if many else (70, 37)
    labels = torch.arange(n) % 3
    centres = (apart * torch.randn(3, d)).round() + torch.eye(3, d) * 4
    check(backend, centres[labels] + spread * on_a_grid(n, d), labels, tau=tau)


def test_one_stray_row_costs_the_others_no_accuracy(backend):
    embeddings, labels = on_a_grid(40, 16), torch.randint(3, (40,))
    embeddings[0], labels[0] = 1e8, 3
    check(backend, embeddings, labels)


def test_squares_that_overflow_float16(backend):
    check(backend, (on_a_grid(40, 16) * 2048).half(), torch.randint(3, (40,)))


def test_identical_embeddings(backend):
    loss, gradient = check(backend, torch.full((50, 8), 0.25), torch.arange(50) % 2)
    assert loss > 0
    assert not gradient.any()


def test_labels_that_differ_only_past_32_bits(backend):
    check(backend, on_a_grid(40, 8), torch.randint(4, (40,)) << 32)


@pytest.mark.parametrize(("n", "d", "label"), [(0, 4, 0), (1, 4, 0), (5, 4, -1), (5, 0, 0)])
@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_nothing_to_compare(backend, n, d, label, reduction):
    loss, _ = check(backend, torch.randn(n, d), torch.full((n,), label), reduction=reduction)
    assert loss == 0


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_values_that_are_not_finite(backend, bad):
    embeddings, labels = on_a_grid(30, 8), torch.arange(30) % 3
    embeddings[7, 2], labels[7] = bad, -1
    check(backend, embeddings, labels)
    labels[7] = 9
    assert backend(ops.pairwise_hinge_loss, embeddings, labels).isnan()


@pytest.mark.parametrize("n", [200, 2300])
def test_threads_repeats_and_the_gradient_change_no_bit(backend, set_threads, n):
    n = backend.size(n, 100)
    embeddings, labels = torch.randn(n, 24) / 5, torch.randint(5, (n,))
    set_threads(1)
    first = backend(ours, embeddings, labels)
    same_bits(backend(ops.pairwise_hinge_loss, embeddings, labels), first[0])
    for threads in backend.size((1, 2, 3, 7), (1,)):
        set_threads(threads)
        same_bits(backend(ours, embeddings, labels), first)


def test_a_label_below_minus_one_is_an_error(host_backend):
    with pytest.raises(ValueError, match="labels must be -1"):
        ops.pairwise_hinge_loss(torch.ones(3, 2), torch.tensor([0, -100, 1]))


def test_a_second_derivative_is_refused():
    embeddings = torch.randn(4, 2, requires_grad=True)
    loss = ops.pairwise_hinge_loss(embeddings, torch.arange(4))
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(loss, embeddings, create_graph=True)
