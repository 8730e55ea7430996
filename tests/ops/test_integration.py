"""The operators among torch's machinery, and with NumPy and CuPy."""

import doctest
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

from pyscene import ops
from pyscene.ops import hinge, index, neighbours, pool
from tests.ops.cases import same_bits

ROOT = Path(__file__).parents[2]


def rows(n, device, dtype=torch.float32):
    return torch.randn(n, 6, device=device).to(dtype).requires_grad_()


def operator_calls(device, dtype):
    queries, keys = rows(8, device, dtype), rows(20, device, dtype)
    labels, heights = torch.arange(20, device=device) % 3, torch.rand(20, device=device)
    ranges = torch.tensor([[[0, 9]], [[5, 20]]], device=device)
    vote = keys, labels, 3, heights[:8].view(2, 4), heights, ranges, 15, 4, 5.0, 5.0
    features = torch.randn(2, 3, 5, 4, device=device, dtype=dtype)
    channels_last = features.contiguous(memory_format=torch.channels_last)
    cells = torch.randn(2, 15, device=device, dtype=dtype, requires_grad=True)
    return {
        "knn": (queries, keys, 4),
        "knn/k above N": (queries, keys, 50),
        "knn_belief": (queries, keys, labels, 3, None, None, None, 20, 4, 5.0, 5.0),
        "knn_belief/batched": (queries.detach().view(2, 4, 6), *vote),
        "pairwise_hinge": (keys, labels, 1.5, False, True),
        "pairwise_hinge/no gradient": (keys.detach(), labels, 1.5, True, False),
        "pyramid_pool": (features.requires_grad_(), 2),
        "pyramid_pool/channels last": (channels_last.requires_grad_(), 3),
        "pyramid_pool_backward": (cells, 5, 4, 2, False),
        "pyramid_pool_backward/channels last": (cells, 5, 4, 2, True),
    }


@pytest.mark.parametrize("name", operator_calls("cpu", torch.float32))
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_opcheck(name, device, dtype):
    operator = getattr(torch.ops.pyscene, name.partition("/")[0]).default
    torch.library.opcheck(operator, operator_calls(device, dtype)[name])


def everything(features, keys, labels):
    queries = features.flatten(2).mT
    belief = ops.knn_belief(queries, keys, labels, 3, k=5)
    distances, indices = ops.knn(queries[0], keys, 4)
    loss = ops.pairwise_hinge_loss(keys, labels) + ops.pyramid_pool(features).square().sum()
    return loss, belief, distances, indices


def test_compile_without_a_graph_break(device):
    compiled = torch.compile(everything, fullgraph=True, dynamic=True)
    for n in 20, 31:
        features = torch.randn(2, 6, n // 4, 9, device=device, requires_grad=True)
        keys, labels = rows(n, device), torch.arange(n, device=device) % 3
        results = []
        for function in everything, compiled:
            outputs = function(features, keys, labels)
            results.append((*outputs, *torch.autograd.grad(outputs[0], (features, keys))))
        torch.testing.assert_close(*results)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_autocast_takes_a_networks_output_and_rounds_nothing(device, half):
    network = torch.nn.Linear(6, 6, device=device)
    keys, labels = rows(20, device), torch.arange(20, device=device) % 3
    with torch.autocast(device, half):
        queries = network(keys)
        inside = ops.knn(queries, keys, 3), ops.knn_belief(queries, keys, labels, 3)
        loss, cells = ops.pairwise_hinge_loss(queries, labels), ops.pyramid_pool(keys[None, None])
    assert queries.dtype == half
    exact = queries.float()
    same_bits(inside, (ops.knn(exact, keys, 3), ops.knn_belief(exact, keys, labels, 3)))
    same_bits(cells, ops.pyramid_pool(keys[None, None]))
    torch.testing.assert_close(loss, ops.pairwise_hinge_loss(exact, labels))
    loss.backward()
    assert network.weight.grad.abs().sum() > 0


def test_compile_where_nothing_needs_a_gradient():
    inputs = torch.randn(2, 6, 4, 5), torch.randn(20, 6), torch.arange(20) % 3
    compiled = torch.compile(everything, fullgraph=True, backend="eager")
    same_bits(compiled(*inputs), everything(*inputs))


def test_the_search_has_no_gradient():
    keys = rows(5, "cpu")
    assert not ops.knn(keys, keys, 2)[0].requires_grad
    assert not ops.knn_belief(keys, keys, torch.arange(5), 5).requires_grad


def read_only(x):
    x.flags.writeable = False
    return x


VIEWS = {
    "plain": lambda x: x,
    "read-only": read_only,
    "Fortran": np.asfortranarray,
    "flipped": lambda x: np.flip(np.flip(x).copy()),
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
}


@pytest.mark.parametrize("view", VIEWS)
def test_numpy_in_and_out(view):
    tensors = torch.randn(2, 6, 4, 5), torch.randn(20, 6), torch.arange(20) % 3
    features, keys, labels = (VIEWS[view](x.numpy().copy()) for x in tensors)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        results = calls_on(features, keys, labels)
    for result, expected in zip(results, calls_on(*tensors), strict=True):
        assert isinstance(result, np.ndarray)
        np.testing.assert_allclose(result, expected, atol=1e-6)


def calls_on(features, keys, labels):
    searches = *ops.knn(keys, keys, 3), ops.knn_belief(keys, keys, labels, 3)
    return *searches, ops.pairwise_hinge_loss(keys, labels), ops.pyramid_pool(features)


@pytest.mark.parametrize("view", ["plain", "read-only", "Fortran"])
def test_numpy_arrays_are_not_copied(view):
    array = VIEWS[view](np.ones((4, 3), np.float32))
    assert ops.arrays.as_tensor(array).data_ptr() == array.ctypes.data


@pytest.mark.skipif(not ops.runs_on("cuda"), reason="needs a GPU and the CUDA kernels")
def test_cupy_in_and_out():
    cupy = pytest.importorskip("cupy")
    tensors = [
        x.cuda() for x in (torch.randn(2, 6, 4, 5), torch.randn(20, 6), torch.arange(20) % 3)
    ]
    arrays = [cupy.from_dlpack(x) for x in tensors]
    assert ops.arrays.as_tensor(arrays[0]).data_ptr() == tensors[0].data_ptr()
    for result, expected in zip(calls_on(*arrays), calls_on(*tensors), strict=True):
        assert isinstance(result, cupy.ndarray)
        same_bits(torch.from_dlpack(result), expected)


@pytest.mark.parametrize("module", [hinge, index, neighbours, pool])
def test_the_docstrings_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed


def test_the_manuals_examples():
    page = (ROOT / "docs" / "operators.md").read_text(encoding="utf-8")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(example, names)
    torch.testing.assert_close(names["shares"].sum(1), torch.ones(len(names["shares"])))


PEAK = """
import sys, torch
from bench.timing import PeakMemory
from pyscene import ops
assert "torch._dynamo" not in sys.modules
torch.set_num_threads(2)
x, labels = torch.randn(30_000, 8, requires_grad=True), torch.randint(4, (30_000,))
with PeakMemory(x.device) as peak:
    ops.knn(x, x, 10)
    ops.knn_belief(x, x, labels, 4, k=10)
    ops.pairwise_hinge_loss(x, labels).backward()
print(peak.bytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from Linux")
def test_no_matrix_of_all_pairs_is_held():
    peak = int(subprocess.check_output([sys.executable, "-c", PEAK], cwd=ROOT))
    assert 0 < peak < 30_000**2 / 16  # half a bit for each pair
