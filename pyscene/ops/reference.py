"""Each operator in plain torch, as its specification. Nothing in the library falls back on these.

They compute in the type that they are given, so float64 arguments give the answer to test against.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def _distances(a: Tensor, b: Tensor) -> Tensor:
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


def knn(queries: Tensor, keys: Tensor, k: int) -> tuple[Tensor, Tensor]:
    distances = _distances(queries, keys).nan_to_num(torch.inf, torch.inf)
    distances, indices = (x[:, :k] for x in distances.sort(stable=True))
    indices = indices.where(distances.isfinite(), -1)
    return distances.where(queries.isfinite().all(1, keepdim=True), torch.nan), indices


def knn_belief(
    queries: Tensor,
    keys: Tensor,
    key_labels: Tensor,
    num_classes: int,
    *,
    query_heights: Tensor | None = None,
    key_heights: Tensor | None = None,
    ranges: Tensor | None = None,
    k: int = 200,
    alpha: float = 5.0,
    gamma: float = 5.0,
) -> Tensor:
    """For one image: queries are Q×D and ranges R×2."""
    if query_heights is None or key_heights is None:
        query_heights, key_heights = queries.new_zeros(len(queries)), keys.new_zeros(len(keys))
    rows = torch.arange(len(keys), device=keys.device)
    candidate = (key_labels.long() != -1) & keys.isfinite().all(1) & key_heights.isfinite()
    if ranges is not None:
        candidate &= ((ranges[:, :1] <= rows) & (rows < ranges[:, 1:])).any(0)

    distances, nearest = knn(queries, keys[candidate], k)
    nearest = rows[candidate][nearest]
    gaps = (key_heights[nearest] - query_heights[:, None]).abs()
    weights = (-alpha * distances - gamma * gaps).softmax(1)
    belief = queries.new_full(
        (len(queries), num_classes), 0 if candidate.any() else 1 / num_classes
    )
    belief.scatter_add_(1, key_labels[nearest].long(), weights)
    return belief.where((queries.isfinite().all(1) & query_heights.isfinite())[:, None], torch.nan)


def pairwise_hinge_loss(
    embeddings: Tensor, labels: Tensor, *, tau: float = 1.5, reduction: str = "sum"
) -> Tensor:
    labelled = labels.long() != -1
    x, labels = embeddings[labelled], labels[labelled]
    n = len(x)
    sign = torch.where(labels[:, None] == labels, 1, -1)
    margins = F.relu(1 - sign * (tau - (x[:, None] - x).square().sum(2)))
    total = margins[~torch.eye(n, dtype=torch.bool, device=x.device)].sum()
    return total / max(1, n * (n - 1) if reduction == "mean" else 2 * n)


def pyramid_pool(features: Tensor, levels: int = 2) -> Tensor:
    grids = [F.adaptive_avg_pool2d(features, 2**level) for level in range(levels)]
    return torch.cat([grid.permute(0, 2, 3, 1).flatten(1) for grid in grids], 1)


def feed_forward(
    tokens: Tensor,
    first: tuple[Tensor, Tensor],
    second: tuple[Tensor, Tensor] | None = None,
    *,
    epsilon: float | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """For tokens×features. A layer is its weight and its bias."""
    x = tokens if epsilon is None else F.layer_norm(tokens, tokens.shape[1:], eps=epsilon)
    x = F.linear(F.gelu(F.linear(x, *first)), *second) if second else F.linear(x, *first)
    return x if residual is None else x + residual


def attention(tokens: Tensor) -> Tensor:
    """For tokens×features, in heads of 64."""
    queries, keys, values = tokens.unflatten(1, (3, -1, 64)).permute(1, 2, 0, 3)
    return ((queries @ keys.mT / 8).softmax(2) @ values).transpose(0, 1).flatten(1)
