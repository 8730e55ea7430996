"""An index gives the bits that the plain operators give."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyscene import ops
from tests.ops import test_knn_belief as vote
from tests.ops.cases import dtypes, layouts, same_bits, seeded, seeds, sizes
from tests.ops.test_knn import HARD


def grown(keys):
    """Made in uneven steps, some of which fit the spare room. A copy then adds decoys after it."""
    n = len(keys)
    first, *rest = keys.tensor_split([n // 3, n * 7 // 8, n * 15 // 16, max(n - 1, 0)])
    index = ops.Index(first)
    for part in rest:
        index.add(part)
    copy.copy(index).add(keys[:5])
    return index


def search(queries, keys, k):
    return grown(keys).search(queries, k)


def belief(keys, **arguments):
    return grown(keys).belief(**arguments)


def check(backend, queries, keys, k):
    same_bits(backend(search, queries, keys, k), backend(ops.knn, queries, keys, k))


def check_vote(backend, arguments):
    same_bits(backend(belief, **arguments), backend(ops.knn_belief, **arguments))


@seeded
@given(st.data(), seeds, dtypes, layouts, st.sampled_from([None, *HARD]))
def test_any_shape_type_and_data(backend, data, seed, dtype, layout, kind):
    torch.manual_seed(seed)
    q, n, d, k = (
        data.draw(sizes(top)) for top in backend.size((60, 9000, 130, 70), (5, 300, 70, 20))
    )
    rows = HARD.get(kind, torch.clone)(torch.randn(q + n, d)).to(dtype)
    check(backend, layout(rows[n:]), layout(rows[:n]), k)


@pytest.mark.parametrize("q", [1, 3, 5, 7, 16, 24, 25, 130])
def test_many_chunks_on_any_number_of_threads(backend, set_threads, q):
    queries, keys = torch.randn(q, 40), torch.randn(backend.size(40_001, 401), 40)
    keys[:q] = queries  # so that the decoys would be found
    for threads in backend.size((1, 3), (1,)):
        set_threads(threads)
        check(backend, queries, keys, 10)


def test_a_bank_beyond_the_cache(backend, set_threads):
    """Its later keys have 4-bit codes too. Those pay for low-rank keys, and not for noise."""
    if backend.name in ("emulator", "portable"):
        pytest.skip("it has no 4-bit codes")
    keys = torch.randn(14_001, 4) @ torch.randn(4, 993)
    keys[-2000:-1000], keys[-7, 3], keys[-9, 5] = torch.randn(1000, 993), torch.nan, 1e30
    arguments = vote.problem(2, len(keys), 1) | {"k": 5}
    arguments["key_labels"].clamp_(min=0)[::500] = -1
    index = grown(keys.to(backend.device))
    for q, threads in (1, 1), (3, 2), (6, 1):
        set_threads(threads)
        for queries in keys[-q:] + 0.1, keys[-1500:][:q] * 0.5:
            same_bits(backend(index.search, queries, 10), backend(ops.knn, queries, keys, 10))
    del arguments["keys"]
    arguments |= {"queries": keys[-2:], "ranges": torch.tensor([[70, 12_000], [12_010, 13_999]])}
    same_bits(backend(index.belief, **arguments), backend(ops.knn_belief, keys=keys, **arguments))


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, 1e30])
def test_values_that_are_not_finite(backend, bad):
    queries, keys = torch.randn(4, 33), torch.randn(backend.size(6000, 300), 33)
    queries[1, 32] = keys[::5, 3] = bad
    check(backend, queries, keys, 7)


def test_later_keys_far_from_the_first(backend):
    keys = torch.randn(backend.size(8000, 400), 32)
    keys[len(keys) * 15 // 16 :] += 1e7
    check(backend, keys[[0, -1, -9]] + 1, keys, 5)


@pytest.mark.parametrize(("q", "n", "d"), [(0, 5, 3), (4, 0, 3), (4, 900, 0), (2, 9, 4100)])
def test_empty_sizes_and_rows_too_wide_to_pack(backend, q, n, d):
    check(backend, torch.randn(q, d), torch.randn(n, d), 20)


@seeded
@given(st.data(), seeds, st.integers(0, 6), st.sampled_from([0, 0.02, 1]), st.booleans())
def test_the_vote_with_any_ranges(backend, data, seed, count, unlabelled, promised):
    torch.manual_seed(seed)
    q, n, k = (data.draw(sizes(top)) for top in backend.size((30, 20_000, 40), (3, 900, 20)))
    arguments = vote.problem(2 * q, n, 48) | {"k": k}
    arguments["key_labels"].clamp_(min=0)[torch.rand(n) < unlabelled] = -1
    arguments["key_heights"][torch.rand(n) < unlabelled] = torch.nan
    for name in "queries", "query_heights":
        arguments[name] = arguments[name].unflatten(0, (2, q))
    ranges = torch.randint(n + 1, (2, count, 2)).sort().values
    most = int(ranges.diff().sum(1).max()) if promised else n // 2
    check_vote(backend, arguments | {"ranges": ranges, "max_candidates": most})


def test_ranges_that_meet_inside_a_tile_and_bad_labels_between_them(backend):
    n = backend.size(9000, 1400)
    arguments = vote.problem(3, n, 48) | {"k": 9}
    arguments["keys"][[4, 700, 702]] = arguments["queries"]
    arguments["key_labels"][[4, 700, 702]] = 99
    ranges = torch.tensor([[5, 700], [701, 702], [703, 750], [750, n - 1]])
    check_vote(backend, arguments | {"ranges": ranges})


def test_a_bad_label_is_an_error(host_backend):
    arguments = vote.problem(2, 900, 48) | {"k": 3}
    arguments["key_labels"][500] = 99
    with pytest.raises(ValueError, match="key_labels must be -1"):
        belief(**arguments)


def test_a_search_reads_the_packed_keys(backend):
    """Keys are changed behind the index's back, where only a search that packs would see them."""
    queries = torch.randn(2, 64, device=backend.device)
    index = ops.Index(torch.randn(backend.size(20_000, 600), 64, device=backend.device))
    rows = torch.arange(len(index), device=backend.device)
    hidden = ops.knn(queries, index.keys, len(index))[1][0, -1]
    index.keys[hidden] = queries[0]
    assert index.search(queries, 1)[1][0] != hidden
    assert index.belief(queries, (rows == hidden).long(), 2, k=1)[0, 1] == 0


def test_copies_go_their_own_ways(device):
    keys, left, right = torch.randn(3, 5000, 32, device=device)
    base = ops.Index(keys)
    first, second = copy.copy(base), copy.copy(base)
    first.add(left[:100])
    second.add(right[:50])
    assert first.keys.data_ptr() == base.keys.data_ptr() != second.keys.data_ptr()
    queries = torch.stack([keys[0], left[0], right[0]])
    for index, more in (base, keys[:0]), (first, left[:100]), (second, right[:50]):
        same_bits(index.search(queries, 3), ops.knn(queries, torch.cat([keys, more]), 3))


def test_adding_one_key_at_a_time_moves_the_keys_rarely():
    index, moved = ops.Index(torch.empty(0, 4)), 0
    for key in torch.randn(3000, 1, 4):
        before = index.keys
        index.add(key)
        moved += len(before) * (index.keys.data_ptr() != before.data_ptr())
    assert len(index) == 3000
    assert moved < 5 * 3000


def test_it_keeps_its_own_keys_in_any_mode():
    keys = torch.randn(50, 4)
    with torch.inference_mode():
        index = ops.Index(keys.numpy())
    expected, weight = keys.clone(), torch.ones(4, requires_grad=True)
    keys.zero_()
    product = index.keys @ weight
    index.add(torch.ones(1, 4, requires_grad=True))
    product.sum().backward()
    same_bits(index.keys[:50], expected)
    assert not index.keys.requires_grad
    assert isinstance(index.search(np.ones((1, 4), np.float32), 1)[1], np.ndarray)


def test_a_pickle_holds_only_the_keys(device):
    index = ops.Index(torch.randn(5000, 16, device=device))
    saved = pickle.dumps(index)
    assert len(saved) < 1.01 * index.keys.nbytes
    for twin in pickle.loads(saved), copy.deepcopy(index):
        same_bits(twin.search(index.keys[:3], 5), index.search(index.keys[:3], 5))


def test_threads_search_while_others_add():
    keys = torch.randn(6000, 32)
    index = ops.Index(keys[:4000])

    def work(part):
        index.add(part)
        seen = copy.copy(index)
        same_bits(seen.search(part[:2], 4), ops.knn(part[:2], seen.keys, 4))
        assert not index.search(part, 1)[0].any()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, keys[4000:].split(7)))
    same_bits(index.keys.sort(0).values, keys.sort(0).values)


def test_compile_without_a_graph_break():
    index, queries = ops.Index(torch.randn(900, 8)), torch.randn(2, 8)
    compiled = torch.compile(index.search, fullgraph=True, backend="aot_eager")
    same_bits(compiled(queries, 3), index.search(queries, 3))


@pytest.mark.parametrize(
    "more",
    [torch.ones(3), torch.ones(2, 4), torch.ones(2, 3).half(), torch.ones(2, 3, device="meta")],
)
def test_keys_that_do_not_match_are_refused(more):
    index = ops.Index(torch.ones(5, 3))
    with pytest.raises(ValueError, match=r"keys must be M×3 in torch.float32 on cpu"):
        index.add(more)
    assert len(index) == 5


@pytest.mark.parametrize("keys", [torch.ones(3), torch.ones(2, 3).double()])
def test_bad_first_keys_are_refused(keys):
    with pytest.raises(ValueError, match="keys must be"):
        ops.Index(keys)
