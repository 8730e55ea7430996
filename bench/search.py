"""The search and the vote: their data, and how results are checked."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

import pyscene
from bench import search_peers
from bench.case import Call, Case, Work, share_of_close_rows
from pyscene import ops
from pyscene.ops import reference

CLASSES = 33
ALPHA = GAMMA = 5.0
CHECKED_QUERIES = 8


def normal(rows: int, width: int, device: torch.device) -> Tensor:
    return torch.randn(rows, width, device=device).mul_(width**-0.5)


def clustered(rows: int, width: int, device: torch.device) -> Tensor:
    centres = normal(50, width, device)[torch.randint(50, (rows,), device=device)]
    return centres.add_(normal(rows, width, device), alpha=0.05)


def farthest_first(rows: int, width: int, device: torch.device) -> Tensor:
    """Queries are the last rows, so for each of them nearly every key beats all before it."""
    directions = F.normalize(normal(rows, width, device))
    return directions.mul_(torch.linspace(4, 0, rows, device=device)[:, None])


def cnn(rows: int, width: int, device: torch.device) -> Tensor:
    """The bundled model's embeddings of real photos, in the order that it remembers them."""
    memory = pyscene.load("outdoor").state.memory
    if rows > len(memory.codes) or width > memory.codes.shape[1]:
        raise ValueError(f"the bundled model has only {tuple(memory.codes.shape)} features")
    scales = memory.scales.repeat_interleave(memory.counts)[:rows, None]
    return (memory.codes[:rows, :width].float() * scales).to(device)


DATA = {"normal": normal, "clustered": clustered, "farthest-first": farthest_first, "cnn": cnn}


def vote(
    squares: Tensor, indices: Tensor, labels: Tensor, query_heights: Tensor, key_heights: Tensor
) -> Tensor:
    """What a peer's search is followed by. Everything has a leading axis of images."""
    flat = indices.flatten(1)
    gaps = (key_heights.gather(1, flat).view_as(indices) - query_heights[..., None]).abs()
    weights = (-ALPHA * squares.clamp(min=0).sqrt() - GAMMA * gaps).softmax(2)
    belief = weights.new_zeros(*indices.shape[:2], CLASSES)
    return belief.scatter_add_(2, labels.gather(1, flat).view_as(indices), weights)


compiled_vote = torch.compile(vote)


@dataclass(frozen=True, kw_only=True)
class Knn(Case):
    operator, family = "knn", "search"
    indexed: ClassVar[bool] = False
    Q: int
    N: int
    D: int
    k: int
    data: str = "normal"

    def audition(self) -> Case | None:
        return replace(self, Q=256) if self.Q > 512 and self.Q * self.N > 3e8 else None

    def prepare(self, device: torch.device) -> Work:
        queries, keys = self.features(1, device)
        rows, nearest = self.sample(queries[0], keys[0])
        expected = (queries[0, rows, None].double() - keys[0, nearest].double()).norm(dim=2)

        def peer(name: str) -> Call:
            search = self.peers(device)[name](queries, keys, nearest.shape[1], True)

            def call() -> tuple[Tensor, Tensor]:
                squares, indices = search()
                return squares[0].clamp(min=0).sqrt_(), indices[0]

            return call

        def agreement(result: tuple[Tensor, Tensor]) -> float:
            found = result[1][rows].sort().values == nearest.sort().values
            return found.all(1).double().mean().item() * share_of_close_rows(
                result[0][rows], expected, 1e-5
            )

        if self.indexed:
            ours = partial(ops.Index(keys[0]).search, queries[0], self.k)
        else:
            ours = partial(ops.knn, queries[0], keys[0], self.k)
        work = self.work(ours, peer, agreement, queries, keys, 12 * nearest.shape[1])
        if self.indexed:  # which reads a byte for each value, or two on a GPU
            packed = torch.int16 if keys.is_cuda else torch.int8
            work.read = [queries, torch.ones_like(keys, dtype=packed)]
        return work

    def peers(self, device: torch.device) -> dict[str, Callable[..., search_peers.Search]]:
        peers = search_peers.on(device, self.indexed)
        if self.Q > 16:  # it holds all the scores
            peers.pop("NumPy", None)
        return peers

    def features(self, images: int, device: torch.device) -> tuple[Tensor, Tensor]:
        rows = DATA[self.data](images * (self.N + self.Q), self.D, device)
        keys, queries = rows.to(getattr(torch, self.dtype)).split(
            [images * self.N, images * self.Q]
        )
        return queries.view(images, self.Q, self.D), keys.view(images, self.N, self.D)

    def sample(self, queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Some queries, and their neighbours in float64. Near ties for last place are left out."""
        rows = torch.randperm(self.Q, device=keys.device)[:CHECKED_QUERIES]
        chunks = keys.split(max(1, 2**20 // self.D))
        distances = torch.cat([torch.cdist(queries[rows].double(), c.double()) for c in chunks], 1)
        distances, nearest = distances.topk(min(self.k + 1, self.N), largest=False)
        clear = distances[:, -1] > distances[:, -min(2, self.N)] * (1 + 1e-6)
        clear = clear if self.k < self.N and clear.any() else torch.ones_like(clear)
        return rows[clear], nearest[clear, : self.k]

    def work(
        self, ours: Call, peer: Any, agreement: Any, queries: Tensor, keys: Tensor, row_bytes: int
    ) -> Work:
        peers: dict[str, Callable[[], Call]] = {
            name: partial(peer, name) for name in self.peers(keys.device)
        }
        rows = len(queries) * self.Q
        arithmetic = "float16" if keys.is_cuda else "int8"
        operations = 2 * rows * self.N * self.D
        return Work(
            ours, peers, agreement, [queries, keys], rows * row_bytes, operations, arithmetic
        )


@dataclass(frozen=True, kw_only=True)
class Index(Knn):
    """Index.search. Neither side's time includes preparing the keys."""

    operator, family, indexed = "index", "index", True


@dataclass(frozen=True, kw_only=True)
class KnnBelief(Knn):
    operator = "knn_belief"
    images: int = 1  # each with N keys of its own, in one bank

    def prepare(self, device: torch.device) -> Work:
        queries, keys = self.features(self.images, device)
        labels = torch.randint(CLASSES, keys.shape[:2], device=device)
        heights = (
            torch.rand(queries.shape[:2], device=device),
            torch.rand(labels.shape, device=device),
        )
        rows, nearest = self.sample(queries[-1], keys[-1])
        near = nearest.unique()
        expected = reference.knn_belief(
            queries[-1, rows].double(),
            keys[-1, near].double(),
            labels[-1, near],
            CLASSES,
            query_heights=heights[0][-1, rows].double(),
            key_heights=heights[1][-1, near].double(),
            k=self.k,
        )

        def peer(name: str) -> Call:
            search = self.peers(device)[name](queries, keys, nearest.shape[1], False)
            finish = compiled_vote if name.endswith("compiled") else vote
            return lambda: finish(*search(), labels, *heights)

        starts = torch.arange(self.images, device=device)[:, None] * self.N
        ours = partial(
            ops.knn_belief,
            queries,
            keys.flatten(0, 1),
            labels.flatten(),
            CLASSES,
            query_heights=heights[0],
            key_heights=heights[1].flatten(),
            ranges=torch.stack([starts, starts + self.N], 2) if self.images > 1 else None,
            max_candidates=self.N,
            k=self.k,
        )

        def agreement(belief: Tensor) -> float:
            return share_of_close_rows(belief[-1, rows], expected, 1e-4)

        work = self.work(ours, peer, agreement, queries, keys, 4 * CLASSES)
        work.read += [labels, *heights]
        return work
