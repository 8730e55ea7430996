"""What only a real GPU can show."""

import subprocess
import sys

import pytest
import torch

from pyscene import ops
from pyscene.ops import reference
from tests.ops import test_hinge as hinge
from tests.ops import test_knn_belief as vote
from tests.ops import test_pool as pool
from tests.ops.cases import same_bits
from tests.ops.conftest import NO_GPU

pytestmark = NO_GPU


def belief(queries, keys, labels, ranges):
    return [ops.knn_belief(queries, keys, labels, 33, ranges=ranges, max_candidates=6000)]


def ranges_for(images):
    starts = torch.randint(99_000, (images, 6))
    return torch.stack([starts, starts + 1000], 2)


# Each gives a function that returns arrays, and new inputs for it.
CALLS = {
    "knn": lambda: (lambda *x: ops.knn(*x, 50), [torch.randn(500, 48), torch.randn(9000, 48)]),
    "knn_belief": lambda: (
        belief,
        [
            torch.randn(40, 1024, 32),
            torch.randn(100_000, 32),
            torch.randint(-1, 33, (100_000,)),
            ranges_for(40),
        ],
    ),
    "hinge": lambda: (hinge.ours, [torch.randn(3000, 64) / 9, torch.randint(-1, 9, (3000,))]),
    "pool": lambda: (
        lambda features, upstream: pool.ours(features, 2, upstream),
        [torch.randn(64, 48, 33, 32), torch.randn(64, 5 * 48)],
    ),
}


@pytest.fixture(params=CALLS)
def draw(request):
    def on(device="cuda"):
        function, inputs = CALLS[request.param]()
        return function, [tensor.to(device) for tensor in inputs]

    return on


def test_every_run_gives_the_same_bits(draw):
    function, inputs = draw()
    first = function(*inputs)
    for _ in range(50):
        same_bits(function(*inputs), first)


def test_a_side_stream(draw):
    """The inputs arrive late on that stream, so a kernel on any other would read zeros."""
    function, inputs = draw()
    expected = function(*inputs)
    late = [torch.zeros_like(tensor) for tensor in inputs]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        result = function(*map(torch.Tensor.copy_, late, inputs))
    torch.cuda.synchronize()
    same_bits(result, expected)


def test_a_captured_graph_follows_new_inputs(draw):
    """Capture also fails if a call waits for the GPU."""
    function, inputs = draw()
    function(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function(*inputs)
    for _ in range(2):
        for tensor, fresh in zip(inputs, draw()[1], strict=True):
            tensor.copy_(fresh)
        graph.replay()
        same_bits(result, function(*inputs))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_gpu_that_is_not_the_current_one(draw):
    function, inputs = draw("cuda:1")
    result = function(*inputs)
    assert {tensor.device.index for tensor in result} == {1}
    assert torch.cuda.current_device() == 0
    with torch.cuda.device(1):
        same_bits(result, function(*inputs))


def test_cupy_arrays_go_in_and_out_without_a_copy():
    cupy = pytest.importorskip("cupy")
    features = cupy.random.default_rng(0).random((64, 64, 32, 64), dtype=cupy.float32)[..., ::2]
    torch.cuda.reset_peak_memory_stats()
    ours, theirs = torch.cuda.memory_allocated(), cupy.get_default_memory_pool().total_bytes()
    cells = ops.pyramid_pool(features)
    assert isinstance(cells, cupy.ndarray)
    assert torch.cuda.max_memory_allocated() - ours < features.nbytes / 10
    assert cupy.get_default_memory_pool().total_bytes() == theirs
    same_bits(torch.from_dlpack(cells), ops.pyramid_pool(torch.from_dlpack(features)))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_cupy_arrays_on_a_gpu_that_is_not_the_current_one():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Device(1):
        keys = cupy.random.default_rng(0).random((300, 8), dtype=cupy.float32)
    _, indices = ops.knn(keys, keys, 1)
    assert (indices.device.id, torch.cuda.current_device()) == (1, 0)
    assert indices.get()[:, 0].tolist() == list(range(300))


def test_cupy_arrays_on_a_stream_of_their_own():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        keys = cupy.random.default_rng(0).random((200_000, 64), dtype=cupy.float32)
        _, indices = ops.knn(keys[:1000], keys, 1)
        assert indices[:, 0].tolist() == list(range(1000))


@pytest.mark.parametrize(
    ("q", "n", "d", "k"),
    [
        (1024, 7168, 64, 200),
        (1369, 27_380, 384, 30),
        (1024, 262_144, 64, 200),
        (40_000, 3000, 8, 5),
    ],
)
def test_the_search_at_full_size(q, n, d, k):
    """Real tensor cores stay within the filter's bound."""
    queries, keys = torch.randn(q, d, device="cuda"), torch.randn(n, d, device="cuda")
    expected = torch.cdist(queries.double(), keys.double()).topk(k, largest=False).values
    torch.testing.assert_close(ops.knn(queries, keys, k)[0].double(), expected, rtol=2e-6, atol=0)


def test_the_vote_at_full_size():
    arguments = vote.problem(1024, 7168, 64)
    on_gpu = {name: x.cuda() if torch.is_tensor(x) else x for name, x in arguments.items()}
    expected = vote.in_float64(arguments)
    torch.testing.assert_close(ops.knn_belief(**on_gpu).cpu(), expected, rtol=1e-4, atol=1e-6)


def test_the_hinge_at_full_size():
    embeddings, labels = hinge.on_a_grid(2048, 32).cuda(), torch.randint(33, (2048,)).cuda()
    hinge.check(lambda function, *inputs: function(*inputs), embeddings, labels)


def test_over_two_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 16 * 2**30:
        pytest.skip("needs 16 GB")
    keys = torch.randn(2**25 + 2**10, 64, dtype=torch.float16, device="cuda")
    assert ops.knn(keys[-3:], keys, 1)[1][:, 0].tolist() == list(range(len(keys))[-3:])
    features = keys.view(-1, 64, 32, 32)
    expected = reference.pyramid_pool(features[-2:].float()).half()
    torch.testing.assert_close(ops.pyramid_pool(features)[-2:], expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("knn_belief(x, x, labels, 2)", "key_labels must be -1"),
        ("knn_belief(x, x, labels, 4, ranges=labels[None, 2:] + 2)", "ranges must satisfy"),
        ("pairwise_hinge_loss(x, labels - 2)", "labels must be -1"),
    ],
)
def test_bad_data_trips_an_assertion_on_the_device(call, message):
    """Which ends the CUDA context, so each case has a process of its own."""
    script = (
        "import torch; from pyscene import ops; "
        "x, labels = torch.ones(4, 2).cuda(), torch.arange(4).cuda(); "
        f"ops.{call}; torch.cuda.synchronize()"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode != 0
    assert message in result.stdout + result.stderr
