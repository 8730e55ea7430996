"""The turns that only the CUDA kernels take, which the operators' own tests are too small for."""

import pytest
import torch

from pyscene import ops
from pyscene.ops import reference
from tests import emulator
from tests.ops import test_hinge as hinge
from tests.ops import test_index as index
from tests.ops import test_knn as knn
from tests.ops import test_knn_belief as vote
from tests.ops import test_pool as pool
from tests.ops.cases import same_bits
from tests.ops.conftest import NO_GPU

pytestmark = pytest.mark.parametrize(
    "backend", ["emulator", pytest.param("cuda", marks=NO_GPU)], indirect=True
)


@pytest.fixture(params=[1, 132], ids=["small card", "large card"])
def card(request, backend):
    """A small card works in many rounds and loops, and a large one splits the work finely."""
    if backend.name == "emulator":
        before = emulator.module().set_multiprocessors(request.param)
        yield
        emulator.module().set_multiprocessors(before)
    elif request.param == 1:
        pytest.skip("a real card has one size")
    else:
        yield


@pytest.mark.parametrize(
    ("q", "n", "d", "k"),
    [
        pytest.param(130, 1500, 64, 200, id="two query tiles"),
        pytest.param(3, 1100, 96, 5, id="queries fill the stages"),
        pytest.param(3, 1100, 97, 5, id="queries stream"),
        pytest.param(2, 9000, 8, 30, id="groups fold"),
        pytest.param(2, 6000, 8, 257, id="more groups"),
        pytest.param(2, 6000, 8, 1025, id="a sort off the chip"),
        pytest.param(2, 6000, 8, 4097, id="more neighbours than groups"),
        pytest.param(300, 2100, 4, 2, id="rounds of queries"),
        pytest.param(1, 3, 65_540, 2, id="too wide to filter"),
    ],
)
def test_search(backend, card, q, n, d, k):
    knn.check(backend, torch.randn(q, d), torch.randn(n, d), k)


def test_float16_errors_that_all_point_one_way(backend):
    """The neighbour meets the features that round down, and its rivals those that round up."""
    down, up = torch.full((32,), 1 + 2**-11 - 2**-20), torch.full((32,), 1 + 2**-11 + 2**-20)
    query, keys = torch.zeros(65), torch.zeros(3, 65)
    query[:32] = keys[0, :32] = down
    query[32:64] = keys[1:, 32:64] = up
    keys[1:, 64] = torch.tensor([2**-5, 2**-4])  # two rivals, so that the cut lies close
    _, indices = backend(ops.knn, torch.stack([query, -query]), keys, 1)  # centred as they are
    assert indices[0].item() == 0


def test_rows_that_do_not_fit_the_frame(backend):
    """The frame is fitted to every other query here, and never to a key."""
    queries, keys = torch.randn(64, 8), torch.randn(3000, 8)
    queries[1] *= 1e6
    keys[::100] = queries[1] + 1e4 * torch.randn(30, 8)
    knn.check(backend, queries, keys, 5)
    knn.check(backend, queries[:4], keys * 1e6, 5)


def test_a_key_just_outside_the_frame_beats_one_inside(backend):
    queries = torch.tensor([[1.0], [4090.0], [-1.0], [0.0]]).repeat(16, 1)  # the scale is 16
    _, indices = backend(ops.knn, queries, torch.tensor([[4080.0], [4096.0]]), 1)
    assert indices[1].item() == 1


@pytest.mark.parametrize("max_candidates", [0, 256, None])
def test_images_with_more_candidates_than_promised(backend, card, max_candidates):
    images = [vote.problem(5, 5000, 8) for _ in range(3)]
    own = {
        name: torch.stack([each[name] for each in images]) for name in ("queries", "query_heights")
    }
    own["ranges"] = torch.tensor([[[7, 200]], [[300, 4900]], [[4000, 4257]]])
    beliefs = backend(ops.knn_belief, **images[0] | own, k=20, max_candidates=max_candidates)
    for i, belief in enumerate(beliefs):
        alone = images[0] | {name: value[i] for name, value in own.items()} | {"k": 20}
        same_bits(belief, vote.check(backend, alone))


@pytest.mark.parametrize("count", [4096, 4097])
def test_as_many_ranges_as_fit_the_chip_and_more(backend, count):
    starts = torch.randint(20_000, (count,))
    ranges = torch.stack([starts, starts + torch.randint(1, 4, (count,))], 1)
    vote.check(backend, vote.problem(3, 20_003, 8) | {"ranges": ranges})


@pytest.mark.parametrize("indexed", [False, True])
def test_more_duplicates_than_a_list_holds(backend, card, indexed):
    """Two queries overflow, one with its best keys last, and the others of their tile do not."""
    arguments = vote.problem(5, 24_000, 4) | {"k": 7, "ranges": torch.tensor([[3, 23_990]])}
    queries, keys = arguments["queries"], arguments["keys"]
    keys[::4], queries[1], queries[3] = 3, 3, 3 + 2**-10
    keys[-40::4] = queries[3]
    belief = backend(index.belief if indexed else ops.knn_belief, **arguments)
    torch.testing.assert_close(belief, vote.in_float64(arguments))
    _, nearest = backend(index.search if indexed else ops.knn, queries, keys, 7)
    same_bits(nearest, reference.knn(queries.double(), keys.double(), 7)[1])


@pytest.mark.parametrize("n", [2100, 8300, 33_000])
def test_the_first_sweep_takes_a_sample_of_many_keys(backend, n):
    knn.check(backend, torch.randn(3, 8), torch.randn(n, 8), 1)


def test_duplicates_among_too_many_keys_to_mark(backend):
    """The bank is long enough, but the emulator is spared all but the range."""
    n = 1_100_000
    arguments = vote.problem(1, n, 1) | {"k": 3, "ranges": torch.tensor([[5, 37_003]])}
    arguments["keys"].fill_(1)[37_002] = 0
    arguments["key_labels"][:37_003].clamp_(min=0)[6] = -1
    vote.check(backend, arguments)


def test_more_classes_and_votes_than_threads(backend):
    labels = {"key_labels": torch.randint(300, (2500,)), "num_classes": 300}
    vote.check(backend, vote.problem(3, 2500, 8) | labels | {"k": 1500})


@pytest.mark.parametrize(
    ("kind", "transform"),
    {
        "normal": lambda x: x,
        "common offset": lambda x: x + 1e4,
        "tiny": lambda x: x * 1e-9,
        "huge": lambda x: x * 1e9,
        "look-alikes side by side": lambda x: x[x[:, 0].argsort()] * torch.arange(1.0, 65) ** -1,
    }.items(),
)
def test_the_filter_lets_few_keys_through(backend, kind, transform):
    """A filter that passed everything would still give the right answer."""
    if backend.name != "emulator":
        pytest.skip("only the emulator counts them")
    keys, k = transform(torch.randn(7168 + 32, 64)), 200
    is_query = torch.arange(len(keys)) % 225 == 0
    emulator.module().take_atomic_total()
    ops.knn(keys[is_query], keys[~is_query], k)
    assert k <= emulator.module().take_atomic_total() / 32 <= 1.25 * k


@pytest.mark.parametrize(("n", "d"), [(300, 64), (150, 65), (161, 130), (70, 260), (33, 520)])
def test_hinge(backend, card, n, d):
    """From 65 features on, teams of 2, 4 and 8 warps share rows, and then several teams."""
    embeddings, labels = hinge.on_a_grid(n, d), torch.randint(-1, 4, (n,))
    loss, _ = hinge.check(backend, embeddings, labels)
    same_bits(backend(ops.pairwise_hinge_loss, embeddings, labels), loss)


def test_hinge_of_values_that_float16_cannot_hold(backend):
    """With so large a tau, no pair is near the hinge."""
    hinge.check(backend, torch.randn(100, 40), torch.randint(3, (100,)), tau=1e3)


@pytest.mark.parametrize("apart", [3, 10, 40, 1000])
def test_hinge_of_clusters_far_from_their_centre(backend, apart):
    labels = torch.arange(90) % 6
    centres = apart * torch.eye(70)[labels // 2]
    hinge.check(backend, hinge.on_a_grid(90, 70) + centres, labels)


@pytest.mark.parametrize("rows", [(1, 3), (0, 2)], ids=["outside the sample", "inside it"])
def test_hinge_with_outliers(backend, rows):
    embeddings, labels = hinge.on_a_grid(64, 8) * 1.001, torch.arange(64) % 2
    embeddings[rows, 0], labels[list(rows)] = torch.tensor([1e6, -1e6]), torch.tensor([7, 8])
    hinge.check(backend, embeddings, labels)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(
    "shape",
    [
        pytest.param((70, 4, 5, 4), id="more groups than blocks"),
        pytest.param((2, 72, 9, 32), id="a last group that is not full"),
        pytest.param((2, 4, 7, 600), id="sums off the chip"),
        pytest.param((1, 1, 1029, 68), id="strips in parts"),
    ],
)
def test_pool(backend, dtype, shape, layout):
    pool.check(backend, torch.randn(shape).to(dtype).contiguous(memory_format=layout), 3)


@pytest.mark.parametrize("levels", [1, 2, 5])
def test_a_large_image_pools_alike_alone_and_in_a_batch(backend, card, levels):
    images = pool.channels_last(torch.randn(2, 3, 515, 129))
    pool.check(backend, images[1:], levels)
    same_bits(*(backend(ops.pyramid_pool, x, levels)[-1] for x in (images, images[1:])))


@pytest.mark.parametrize("offset", [1, 2, 4])
def test_dense_arrays_that_start_off_their_alignment(backend, dtype, offset):
    def shifted(x):
        return x.new_empty(offset + x.numel(), dtype=dtype)[offset:].view(x.shape).copy_(x)

    aligned = torch.randn(40, 8).to(dtype)
    knn.check(backend, aligned, shifted(torch.randn(40, 8)), 3)
    knn.check(backend, shifted(torch.randn(40, 8)), aligned, 3)
    hinge.check(backend, shifted(hinge.on_a_grid(40, 8)), torch.randint(3, (40,)))
    pool.check(backend, shifted(torch.randn(2, 4, 4, 8)), 2)
