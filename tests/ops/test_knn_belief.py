import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyscene import ops
from pyscene.ops import reference
from tests.ops.cases import dtypes, layouts, same_bits, seeded, seeds, sizes

CLASSES = 7


def problem(q, n, d):
    """Whole-number features, whose distances round alike in every precision and often tie."""
    return {
        "queries": torch.randint(-8, 9, (q, d)) / 16,
        "keys": torch.randint(-8, 9, (n, d)) / 16,
        "key_labels": torch.randint(-1, CLASSES, (n,)),
        "num_classes": CLASSES,
        "query_heights": torch.rand(q),
        "key_heights": torch.rand(n),
    }


def in_float64(arguments):
    return reference.knn_belief(
        **{
            name: value.double() if torch.is_tensor(value) and value.is_floating_point() else value
            for name, value in arguments.items()
        }
    ).float()


def check(backend, arguments):
    belief = backend(ops.knn_belief, **arguments)
    torch.testing.assert_close(belief, in_float64(arguments), rtol=1e-4, atol=1e-6, equal_nan=True)
    return belief


@seeded
@given(st.data(), seeds, dtypes, dtypes, layouts, st.booleans(), st.floats(0, 20), st.floats(0, 20))
def test_any_shape_type_and_strides(
    backend, data, seed, dtype, height_type, layout, heights, alpha, gamma
):
    torch.manual_seed(seed)
    q, n, d, k = (
        data.draw(sizes(top)) for top in backend.size((130, 4100, 70, 260), (34, 300, 40, 40))
    )
    arguments = problem(q, n, d) | {"k": k, "alpha": alpha, "gamma": gamma}
    types = {
        "queries": dtype,
        "keys": dtype,
        "query_heights": height_type,
        "key_heights": height_type,
    }
    types["key_labels"] = data.draw(
        st.sampled_from([torch.int8, torch.int16, torch.int32, torch.int64])
    )
    arguments |= {name: layout(arguments[name].to(kind)) for name, kind in types.items()}
    if not heights:
        del arguments["query_heights"], arguments["key_heights"]
    check(backend, arguments)


def test_equations_5_and_6_by_hand(backend):
    belief = backend(
        ops.knn_belief,
        torch.zeros(1, 2),
        torch.tensor([[0.3, 0.4], [0.0, 0.1], [0.6, 0.8], [5.0, 5.0]]),
        torch.tensor([0, 200, 0, 1], dtype=torch.uint8),
        256,
        query_heights=torch.tensor([0.5]),
        key_heights=torch.tensor([0.5, 0.0, 0.75, 0.5]),
        k=3,
        alpha=2.0,
        gamma=4.0,
    )
    near, nearest, far = torch.tensor([-2 * 0.5, -2 * 0.1 - 4 * 0.5, -2 * 1.0 - 4 * 0.25]).softmax(
        0
    )
    expected = torch.zeros(1, 256)
    expected[0, 0], expected[0, 200] = near + far, nearest
    torch.testing.assert_close(belief, expected)


@seeded
@given(st.data(), seeds, st.integers(1, 3), st.integers(0, 12), layouts)
def test_each_image_searches_its_own_ranges(backend, data, seed, images, count, layout):
    torch.manual_seed(seed)
    q, n, k = (data.draw(sizes(top)) for top in backend.size((100, 3000, 60), (17, 400, 20)))
    arguments = problem(images * q, n, 12) | {"k": k}
    starts = torch.randint(n + 1, (images, count))
    lengths = torch.randint(n // 3 + 1, starts.shape) * torch.randint(2, starts.shape)
    batch = {
        "queries": arguments["queries"].view(images, q, -1),
        "query_heights": arguments["query_heights"].view(images, q),
        "ranges": layout(torch.stack([starts, (starts + lengths).clamp(max=n)], 2)),
    }
    hint = data.draw(st.none() | st.integers(0, 2 * n))  # a wrong one must change nothing
    beliefs = backend(ops.knn_belief, **arguments | batch, max_candidates=hint)
    for image, belief in enumerate(beliefs):
        alone = arguments | {name: value[image] for name, value in batch.items()}
        same_bits(check(backend, alone), belief)


def test_thousands_of_single_rows_beside_long_ranges(backend):
    q, n, singles = backend.size((100, 20_000, 2500), (6, 3000, 600))
    rows = torch.randint(n, (singles,))
    ranges = torch.stack([rows, rows + torch.randint(2, rows.shape)], 1)
    ranges = torch.cat([ranges, torch.tensor([[n - 300, n], [0, 500], [400, 700], [0, 500]])])
    check(backend, problem(q, n, 16) | {"ranges": ranges.int(), "k": 50})


def test_rows_outside_the_ranges_are_not_read(backend):
    arguments = problem(20, 300, 8) | {"ranges": torch.tensor([[100, 200]]), "k": 10}
    expected = backend(ops.knn_belief, **arguments)
    arguments["key_labels"][:100] = arguments["key_labels"][200:] = 10**9
    same_bits(backend(ops.knn_belief, **arguments), expected)


def test_it_votes_among_the_neighbours_that_knn_finds(backend):
    q, n = backend.size((100, 1000), (10, 200))
    queries, keys = torch.randn(q, 30), torch.randn(n, 30)
    belief = backend(ops.knn_belief, queries, keys, torch.arange(n), n, k=20, alpha=0.0)
    same_bits(
        belief.nonzero()[:, 1].view(q, 20), backend(ops.knn, queries, keys, 20)[1].sort().values
    )


@pytest.mark.parametrize("scale", [2.0**10, 2.0**40])
def test_weights_that_all_underflow(backend, scale):
    """The keys are equally far, so the heights alone decide."""
    arguments = problem(5, 40, 40) | {"queries": torch.zeros(5, 40), "keys": torch.eye(40) * scale}
    belief = backend(ops.knn_belief, **arguments)
    torch.testing.assert_close(belief, in_float64(arguments | {"alpha": 0.0}))


@pytest.mark.parametrize("q", [2, 90])
def test_batching_threads_and_repeats_change_no_bit(backend, set_threads, q):
    q, n = backend.size((q, 30_000), (q // 2, 500))
    arguments = problem(q, n, 20) | {"queries": torch.randn(q, 20), "k": 60}
    set_threads(1)
    first = backend(ops.knn_belief, **arguments)
    for threads in backend.size((1, 2, 3, 8), (1,)):
        set_threads(threads)
        same_bits(backend(ops.knn_belief, **arguments), first)
    last = {name: arguments[name][-1:] for name in ("queries", "query_heights")}
    same_bits(backend(ops.knn_belief, **arguments | last), first[-1:])


@pytest.mark.parametrize("name", ["queries", "keys", "query_heights", "key_heights"])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_values_that_are_not_finite(backend, name, bad):
    arguments = problem(*backend.size((100, 1500), (9, 150)), 10) | {"k": 15}
    arguments[name][::4] = bad
    belief = check(backend, arguments)
    assert belief[0].isnan().all() == name.startswith("quer")
    assert belief[1].isfinite().all()


@pytest.mark.parametrize("n", [0, 50])
def test_no_candidates_give_a_uniform_row(backend, n):
    arguments = problem(3, n, 4) | {"key_labels": torch.full((n,), -1)}
    torch.testing.assert_close(check(backend, arguments), torch.full((3, CLASSES), 1 / CLASSES))


@pytest.mark.parametrize("shape", [(0, 4), (0, 3, 4), (2, 0, 4)])
def test_no_queries(backend, shape):
    belief = backend(ops.knn_belief, torch.ones(shape), torch.ones(5, 4), torch.zeros(5).long(), 3)
    assert belief.shape == (*shape[:-1], 3)


@pytest.mark.parametrize("label", [CLASSES, -2, 2**32])
def test_a_label_out_of_range_is_an_error(host_backend, set_threads, label):
    set_threads(2)
    arguments = problem(*host_backend.size((200, 3000), (4, 200)), 8)
    arguments["key_labels"][-1] = label
    with pytest.raises(ValueError, match="key_labels must be -1"):
        ops.knn_belief(**arguments)


@pytest.mark.parametrize("rows", [(-1, 3), (3, 51), (9, 8), (2**40, 2**41)])
def test_a_range_outside_the_bank_is_an_error(host_backend, rows):
    with pytest.raises(ValueError, match="ranges must satisfy"):
        ops.knn_belief(**problem(4, 50, 8), ranges=torch.tensor([(0, 5), rows]))
