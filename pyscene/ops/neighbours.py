"""The exact nearest-neighbour search, and the class vote fused with it."""

from typing import Any

import torch
from torch import Tensor

from pyscene.ops.arrays import Array, as_tensor, like, optional_tensor
from pyscene.ops.extension import library, on_one_device, operators


def knn(queries: Array, keys: Array, k: int) -> tuple[Array, Array]:
    """Finds each query's k nearest keys by float32 Σ(q − k)², with no Q×N matrix in memory.

    Args:
        queries: Q×D.
        keys: N×D, of the same float type.
        k: how many neighbours, at least 1.

    Returns:
        Euclidean distances (float32) and indices (int64), both Q×min(k, N). The nearest comes
        first, and ties go to the lower index. A key that is not finite is no neighbour, and a
        place left empty holds inf and -1. A query that is not finite gets NaN and -1.

    >>> knn(torch.tensor([[0.0, 0.0]]), torch.tensor([[6.0, 8.0], [3.0, 4.0]]), 1)
    (tensor([[5.]]), tensor([[1]]))
    """
    distances, indices = operators.knn.default(*features(queries, keys), k)
    return like(queries, distances), like(queries, indices)


def knn_belief(
    queries: Array,
    keys: Array,
    key_labels: Array,
    num_classes: int,
    *,
    query_heights: Array | None = None,
    key_heights: Array | None = None,
    ranges: Array | None = None,
    max_candidates: int | None = None,
    k: int = 200,
    alpha: float = 5.0,
    gamma: float = 5.0,
) -> Array:
    """Lets each query's k nearest keys vote on its class (Shuai et al., equations 5 and 6).

    A neighbour votes for its label with exp(-alpha·distance - gamma·|height difference|).

    Args:
        queries: Q×D, or B×Q×D for a batch of images.
        keys: N×D, of the same float type.
        key_labels: N integers below `num_classes`. A key labelled -1 is no candidate.
        query_heights: Q or B×Q, from 0 to 1. Pass both kinds of height, or neither.
        key_heights: N, from 0 to 1.
        ranges: R×2 or B×R×2 integers: the rows [start, stop) of `keys` that are each image's
            candidates. They may be empty, overlap and come in any order. Other rows are not read.
        max_candidates: the most rows that one image's ranges cover, if known. It only sizes a
            GPU's workspace; an image that covers more is searched slowly, and still exactly.

    Returns:
        Q×num_classes or B×Q×num_classes in float32, with rows that sum to 1 and no gradient. With
        fewer than k candidates all vote, and with none the row is uniform.

    >>> keys = torch.tensor([[1.0], [-1.0], [9.0]])
    >>> knn_belief(torch.zeros(1, 1), keys, torch.tensor([0, 2, 1]), 3, k=2)
    tensor([[0.5000, 0.0000, 0.5000]])
    """
    belief = operators.knn_belief.default(
        *features(queries, keys),
        as_tensor(key_labels),
        num_classes,
        optional_tensor(query_heights),
        optional_tensor(key_heights),
        optional_tensor(ranges),
        2**31 if max_candidates is None else max_candidates,
        k,
        alpha,
        gamma,
    )
    return like(queries, belief)


def features(queries: Any, keys: Any) -> tuple[Tensor, Tensor]:
    queries, keys = as_tensor(queries), as_tensor(keys)
    # Autocast picks the type of a network's output, so there a mismatch is no mistake.
    if queries.dtype != keys.dtype and torch.is_autocast_enabled(queries.device.type):
        wider = torch.promote_types(queries.dtype, keys.dtype)
        return queries.to(wider), keys.to(wider)
    return queries, keys


library.impl("knn", torch.library.fallthrough_kernel, "Autograd")
library.impl("knn_belief", torch.library.fallthrough_kernel, "Autograd")


@torch.library.register_fake("pyscene::knn")
def _fake_knn(queries: Tensor, keys: Tensor, k: int, *rest: Any) -> tuple[Tensor, Tensor]:
    on_one_device(queries, keys, *rest)
    shape = queries.shape[0], torch.sym_min(k, keys.shape[0])
    return queries.new_empty(shape, dtype=torch.float32), queries.new_empty(shape, dtype=torch.long)


@torch.library.register_fake("pyscene::knn_belief")
def _fake_belief(queries: Tensor, keys: Tensor, labels: Tensor, classes: int, *rest: Any) -> Tensor:
    on_one_device(queries, keys, labels, *rest)
    return queries.new_empty((*queries.shape[:-1], classes), dtype=torch.float32)
