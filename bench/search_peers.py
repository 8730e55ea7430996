"""Other libraries' exact searches.

Each takes B×Q×D queries and B×N×D keys, does what it can beforehand, and returns a call that gives
squared distances and indices, both B×Q×k. They need be in order only if `ordered`.
Beside an index, a peer may also keep what it derives from the keys.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

Found = tuple[Tensor, Tensor]
Search = Callable[[], Found]


def nearest_by_product(
    queries: Tensor, keys: Tensor, norms: Tensor, k: int, ordered: bool
) -> Found:
    scores = torch.baddbmm(norms[:, None], queries, keys.mT, alpha=-2)
    scores, indices = scores.topk(k, largest=False, sorted=ordered)
    return scores.float() + queries.float().square().sum(2, keepdim=True), indices


compiled_by_product = torch.compile(nearest_by_product)


def joined(parts: list[Found], axis: int) -> Found:
    if len(parts) == 1:
        return parts[0]
    return torch.cat([part[0] for part in parts], axis), torch.cat(
        [part[1] for part in parts], axis
    )


def chunked(
    nearest: Callable[..., Found],
    dtype: torch.dtype,
    queries: Tensor,
    keys: Tensor,
    k: int,
    ordered: bool,
    indexed: bool = False,
) -> Search:
    """Tiles of scores are small enough for a CPU's last cache, and large enough to fill a GPU."""
    queries, keys = queries.to(dtype), keys.to(dtype)
    tile = 2**29 if keys.is_cuda else 2**22
    columns = min(keys.shape[1], max(tile // min(queries.shape[1], 128), k))
    rows = max(1, tile // columns // len(keys))

    def prepare(start: int) -> tuple[Tensor, Tensor]:
        chunk = keys[:, start : start + columns]
        norms = torch.linalg.vector_norm(chunk, dim=2).square_()
        # On a CPU, products with few queries are quicker if each feature's values lie together.
        return chunk.mT.contiguous().mT if indexed and not keys.is_cuda else chunk, norms

    starts = range(0, keys.shape[1], columns)
    prepared = {start: prepare(start) for start in starts if indexed}

    def call() -> Found:
        parts = []
        for start in starts:
            chunk, norms = prepared.get(start) or prepare(start)
            count = min(k, chunk.shape[1])
            found = [
                nearest(block, chunk, norms, count, ordered) for block in queries.split(rows, 1)
            ]
            squares, indices = joined(found, 1)
            parts.append((squares, indices + start if start else indices))
        squares, indices = joined(parts, 2)
        if len(parts) > 1:
            squares, best = squares.topk(k, largest=False, sorted=ordered)
            indices = indices.gather(2, best)
        return squares, indices

    return call


def each_image(searches: list[Callable[[], Any]], as_tensor: Callable[[Any], Tensor]) -> Search:
    def call() -> Found:
        found = [search() for search in searches]
        return joined([(as_tensor(s)[None], as_tensor(i)[None].long()) for s, i in found], 0)

    return call


def faiss_knn(queries: Tensor, keys: Tensor, k: int, ordered: bool) -> Search:
    import faiss

    pairs = zip(queries.float().numpy(), keys.float().numpy(), strict=True)
    return each_image([partial(faiss.knn, q, x, k) for q, x in pairs], torch.from_numpy)


def faiss_index(queries: Tensor, keys: Tensor, k: int, ordered: bool) -> Search:
    import faiss

    index = faiss.IndexFlatL2(keys.shape[2])
    index.add(keys[0].float().numpy())
    index.sync_l2norms()
    return each_image([partial(index.search, queries[0].float().numpy(), k)], torch.from_numpy)


def numpy_index(queries: Tensor, keys: Tensor, k: int, ordered: bool) -> Search:
    """NumPy's BLAS has the quickest matrix-vector product on some CPUs."""
    q, x = queries[0].float().numpy(), keys[0].float().numpy()
    norms = np.einsum("nd,nd->n", x, x)

    def search(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = (-2 * block) @ x.T
        scores += norms
        nearest = scores.argpartition(k - 1)[:, :k]
        nearest = np.take_along_axis(nearest, np.take_along_axis(scores, nearest, 1).argsort(), 1)
        return np.take_along_axis(scores, nearest, 1) + (block * block).sum(1)[:, None], nearest

    return each_image([partial(search, q)], torch.from_numpy)


def scikit_learn(queries: Tensor, keys: Tensor, k: int, ordered: bool) -> Search:
    import sklearn
    from sklearn.neighbors import NearestNeighbors

    sklearn.set_config(assume_finite=True)
    index = partial(NearestNeighbors, n_neighbors=k, algorithm="brute", metric="sqeuclidean")
    pairs = zip(queries.float().numpy(), keys.float().numpy(), strict=True)
    return each_image([partial(index().fit(x).kneighbors, q) for q, x in pairs], torch.from_numpy)


def torch_cdist(queries: Tensor, keys: Tensor, k: int, ordered: bool) -> Search:
    queries, keys = queries.float(), keys.float()
    blocks = queries.split(max(1, 2**29 // keys[..., 0].numel()), 1)

    def call() -> Found:
        found = [
            torch.cdist(block, keys).topk(k, largest=False, sorted=ordered) for block in blocks
        ]
        distances, indices = joined([(each.values, each.indices) for each in found], 1)
        return distances.square(), indices

    return call


def cupy_knn(queries: Tensor, keys: Tensor, k: int, ordered: bool) -> Search:
    import cupy

    def search(q: Any, x: Any) -> tuple[Any, Any]:
        with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
            scores = (x * x).sum(1) - (2 * q) @ x.T
            order = scores.argsort(1) if ordered else scores.argpartition(k - 1, 1)
            indices = order[:, :k]
            return cupy.take_along_axis(scores, indices, 1) + (q * q).sum(1)[:, None], indices

    pairs = zip(cupy.from_dlpack(queries.float()), cupy.from_dlpack(keys.float()), strict=True)
    return each_image([partial(search, q, x) for q, x in pairs], torch.from_dlpack)


def keops(queries: Tensor, keys: Tensor, k: int, ordered: bool) -> Search:
    from pykeops.torch import LazyTensor

    squares = LazyTensor(queries.float()[:, :, None]).sqdist(LazyTensor(keys.float()[:, None]))
    return partial(squares.Kmin_argKmin, k, dim=2)


def flashlib_knn(queries: Tensor, keys: Tensor, k: int, ordered: bool) -> Search:
    from flashlib import flash_knn

    def call() -> Found:
        squares, indices = flash_knn(queries, keys, k)
        return squares, indices.long()

    return call


def on(device: torch.device, indexed: bool = False) -> dict[str, Callable[..., Search]]:
    tiled = partial(chunked, indexed=indexed)
    peers: dict[str, Callable[..., Search]] = {
        "torch": partial(tiled, nearest_by_product, torch.float32),
        "torch, compiled": partial(tiled, compiled_by_product, torch.float32),
    }
    if device.type == "cpu" and indexed:
        return peers | {"FAISS": faiss_index, "NumPy": numpy_index}
    if device.type == "cpu":
        return peers | {"FAISS": faiss_knn, "scikit-learn": scikit_learn}
    return peers | {
        "torch cdist": torch_cdist,
        "torch float16": partial(tiled, nearest_by_product, torch.float16),
        "torch float16, compiled": partial(tiled, compiled_by_product, torch.float16),
        "CuPy": cupy_knn,
        "KeOps": keops,
        "FlashLib": flashlib_knn,
    }
