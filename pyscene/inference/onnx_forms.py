"""What ONNX gets in the place of operators that it lacks, or that torch would export wrongly.

Each serves one image of finite values, whose size is not known until the graph runs.
"""

import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from onnxscript import ir, opset18
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pyscene.ops import reference

op: Any = opset18
OPSET = 18
CANDIDATES_AT_ONCE = 8192
"""Bounds the matrix of distances in the vote."""


class PlainOperators(TorchFunctionMode):
    """Inside it, these operators run as plain torch ones, which the exporter knows."""

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.interpolate and kwargs["mode"] == "area":
            return _adaptive_avg_pool2d(args[0], kwargs["size"])
        with self if func in _DECOMPOSITIONS else nullcontext():
            return _DECOMPOSITIONS.get(func, func)(*args, **kwargs or {})


@contextmanager
def free_sizes(model: nn.Module) -> Iterator[None]:
    """transformers passes sizes through ``int``, which would fix them at the example's."""
    with ExitStack() as stack:
        for source in {inspect.getmodule(type(part)) for part in model.modules()}:
            if hasattr(source, "torch_int"):
                stack.enter_context(mock.patch.object(source, "torch_int", torch.sym_int))
        yield


def _squared_distances(queries: Tensor, keys: Tensor, offsets: Tensor | float = 0) -> Tensor:
    """Less each query's own squared length, which does not change its neighbours."""
    return torch.addmm(keys.square().sum(dim=1) + offsets, queries, keys.T, alpha=-2)


def _distances(queries: Tensor, squares: Tensor) -> Tensor:
    return (squares + queries.square().sum(dim=1, keepdim=True)).clamp_min(0).sqrt()


def _knn(queries: Tensor, keys: Tensor, k: int) -> tuple[Tensor, Tensor]:
    squares = _squared_distances(queries, keys)
    squares, indices = squares.topk(torch.sym_min(k, keys.shape[0]), largest=False)
    return _distances(queries, squares), indices


def _knn_belief(queries: Tensor, keys: Tensor, labels: Tensor, classes: int, *rest: Any) -> Tensor:
    query_heights, key_heights, ranges, count, k, alpha, gamma, _ = rest
    queries, k = queries[0], min(k, count)
    if not count:
        return queries.new_full((1, queries.shape[0], classes), 1 / classes)
    rows, is_spare = _rows(ranges[0], count)
    squares, nearest = [], []
    for start in range(0, count, CANDIDATES_AT_ONCE):
        some, spare = (part[start : start + CANDIDATES_AT_ONCE] for part in (rows, is_spare))
        found = _squared_distances(queries, keys[some], torch.where(spare, torch.inf, 0))
        found, places = found.topk(min(k, len(some)), largest=False)
        squares.append(found)
        nearest.append(some[places])
    found, places = torch.cat(squares, dim=1).topk(k, largest=False)
    voters = torch.cat(nearest, dim=1).gather(1, places)
    gaps = (key_heights[voters] - query_heights[0, :, None]).abs()
    logits = -alpha * _distances(queries, found) - gamma * gaps
    weights = logits.where(found < torch.inf, -torch.inf).softmax(dim=1)
    belief = queries.new_zeros(queries.shape[0], classes)
    return belief.scatter_add(1, labels.long()[voters], weights)[None]


def _rows(ranges: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The rows in R×2 ranges that do not overlap, in ``count`` slots, and which slots are spare."""
    ends, slots = (ranges[:, 1] - ranges[:, 0]).cumsum(0), torch.arange(count)
    ended = ends.new_zeros(count + 1).scatter_add(0, ends, torch.ones_like(ends)).cumsum(0)[:count]
    is_spare = ended == len(ranges)
    rows = slots + (ranges[:, 1] - ends)[ended.clamp_max(len(ranges) - 1)]
    return rows.where(~is_spare, 0), is_spare


def _adaptive_avg_pool2d(planes: Tensor, size: int | Sequence[int]) -> Tensor:
    def means(length: int, bins: int) -> Tensor:
        places, starts = torch.arange(length) * bins, torch.arange(bins)[:, None] * length
        inside = ((places + bins > starts) & (places < starts + length)).float()
        return inside / inside.sum(dim=1, keepdim=True)

    down, across = map(means, planes.shape[-2:], (size, size) if isinstance(size, int) else size)
    return down @ (planes @ across.T)


def _embedding_bag(
    indices: Tensor, rows: Tensor, *, per_sample_weights: Tensor, **_: Any
) -> Tensor:
    """Weighted sums. torch would export a loop over the bags."""
    return (per_sample_weights[:, None] @ F.embedding(indices, rows))[:, 0]


def _linspace(start: float, end: float, steps: int, **_: Any) -> Tensor:
    places = torch.arange(steps).float()
    return start + places * (end - start) / places.max().clamp_min(1)


def _cartesian_prod(down: Tensor, across: Tensor) -> Tensor:
    return torch.stack(torch.broadcast_tensors(down[:, None], across), dim=2).flatten(0, 1)


_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.pyscene.knn.default: _knn,
    torch.ops.pyscene.knn_belief.default: _knn_belief,
    torch.ops.pyscene.pyramid_pool.default: reference.pyramid_pool,
    F.adaptive_avg_pool2d: _adaptive_avg_pool2d,
    F.embedding_bag: _embedding_bag,
    torch.linspace: _linspace,
    torch.cartesian_prod: _cartesian_prod,
}


def _resize(cubic: bool) -> Callable[..., Any]:
    def resize(images: Any, size: Any, align_corners: bool = False, factors: Any = None) -> Any:
        """With antialiasing. Bytes go as in torch: across and then down, in fixed point.

        ONNX's Resize is one level off on some pixels, which is enough to retrieve another exemplar.
        """
        if images.dtype != ir.DataType.UINT8:
            sides = [op.Reshape(op.Cast(side, to=ir.DataType.INT64), [1]) for side in size]
            shape = op.Concat(op.Shape(images, end=2), *sides, axis=0)
            options = {"antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1}
            return op.Resize(images, None, None, shape, mode=("linear", "cubic")[cubic], **options)
        planes = op.Cast(images, to=ir.DataType.FLOAT)
        for side in size[::-1]:
            lines = op.Transpose(planes, perm=[3, 0, 1, 2])
            old = op.Squeeze(op.Shape(lines, end=1))
            taps, weights = _filter(_double(old), _double(side), cubic)
            terms = op.Gather(lines, taps) * op.Unsqueeze(weights, [2, 3, 4])
            sums = op.Transpose(op.ReduceSum(terms, [1], keepdims=0), perm=[1, 2, 0, 3])
            planes = op.Clip(op.Floor(sums + 0.5), 0.0, 255.0)
        return op.Cast(planes, to=ir.DataType.UINT8)

    return resize


def _filter(old: Any, new: Any, cubic: bool) -> tuple[Any, Any]:
    """For each of `new` pixels, which of the `old` lie under its filter, and their weights."""
    zero, half, one, two, radius = map(_double, (0, 0.5, 1, 2, 1 + cubic))
    centres = op.Unsqueeze(op.Range(zero, new, one) + half, [1]) * (old / new)
    width = op.Max(old / new, one)
    taps = op.Floor(centres - radius * width + half) + op.Range(zero, two * radius * width, one)
    x, inside = op.Abs(taps + half - centres) / width, op.Min(op.Max(taps, zero), old - one)
    weights = one - x
    if cubic:  # Keys' kernel with a = -0.5, less the factor that it shares with the linear one
        weights *= op.Where(x < one, one + x - (one + half) * x * x, half * (two - x) * (two - x))
    weights = op.Where(op.And(x < radius, op.Equal(taps, inside)), weights, zero)
    weights /= op.ReduceSum(weights, [1])
    units = _double([2.0**bits for bits in range(23)])  # the finest that fits 16 bits is taken
    unit = op.ReduceMax(op.Where(op.ReduceMax(weights) * units + half < _double(2**15), units, one))
    rounded = op.Sign(weights) * op.Floor(op.Abs(weights) * unit + half) / unit
    return op.Cast(inside, to=ir.DataType.INT64), op.Cast(rounded, to=ir.DataType.FLOAT)


def _double(number: Any) -> Any:
    if isinstance(number, ir.Value):
        return op.Cast(number, to=ir.DataType.DOUBLE)
    return op.Constant(value=ir.tensor(number, dtype=ir.DataType.DOUBLE))


def _divide(a: Any, b: Any) -> Any:
    """Sizes are found in float64, as in Python, or a tie could round to another grid of cells."""
    return op.Div(_double(a), _double(b))


def _multiply(a: Any, b: Any) -> Any:
    is_whole = all(
        isinstance(n, int) or getattr(n, "dtype", 0) == ir.DataType.INT64 for n in (a, b)
    )
    return op.Mul(a, b) if is_whole else op.Mul(_double(a), _double(b))


def _round(number: Any, digits: Any = None) -> Any:
    return op.Cast(op.Round(_double(number)), to=ir.DataType.INT64)


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    operator.truediv: _divide,
    operator.mul: _multiply,
    round: _round,
    torch.ops.aten._upsample_bilinear2d_aa.vec: _resize(cubic=False),
    torch.ops.aten._upsample_bicubic2d_aa.vec: _resize(cubic=True),
}
