"""Keys that are prepared once and searched often."""

import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyscene.ops.arrays import Array, as_tensor, like, optional_tensor
from pyscene.ops.extension import operators
from pyscene.ops.neighbours import features


@dataclass
class _Storage:
    """Shared by an index and its copies. Rows are only appended, so each reads its own prefix."""

    keys: Tensor
    packed: Tensor
    used: int = 0

    @classmethod
    def allocate(cls, keys: Tensor, count: int) -> "_Storage":
        capacity = count + count // 4 + 128
        with torch.inference_mode(False):  # or rows could be appended only in that mode
            packed = operators.allocate_packed.default(keys, capacity)
            return cls(keys.new_empty(capacity, keys.shape[1]), packed)

    def append(self, *parts: Tensor) -> "_Snapshot":
        end = self.used
        for part in parts:
            # Through `data`, since earlier rows stay as autograd may have saved them.
            self.keys.data[end : (end := end + len(part))] = part.detach()
        operators.pack_keys.default(self.keys[:end], self.used, self.packed)
        self.used = end
        return _Snapshot(self.keys[:end], self)


class _Snapshot(NamedTuple):
    keys: Tensor
    storage: _Storage


class Index:
    """An exact nearest-neighbour index: `knn` and `knn_belief` on keys that are packed once.

    Results are those of the two functions, bit for bit. Any number of threads may search and add at
    once; a search sees all of an `add` or none of it. `copy.copy(index)` shares the keys and takes
    no time, and adding to either index leaves the other as it was. A pickle holds only the keys.

    Args:
        keys: N×D in float32, float16 or bfloat16, as a torch, NumPy or CuPy array; N may be 0.
            They are copied, and the index lives on their device.

    >>> index = Index(torch.tensor([[6.0, 8.0]]))
    >>> index.add(torch.tensor([[3.0, 4.0]]))
    >>> index.search(torch.zeros(1, 2), k=2)
    (tensor([[ 5., 10.]]), tensor([[1, 0]]))
    """

    def __init__(self, keys: Any) -> None:
        keys = as_tensor(keys)
        self._snapshot = _Storage.allocate(keys, len(keys)).append(keys)
        self._lock = threading.Lock()  # shared with copies, as the storage is

    @property
    def keys(self) -> Tensor:
        """All N×D keys in the order of their indices. It is no copy, so do not write to it."""
        return self._snapshot.keys

    def __len__(self) -> int:
        return len(self.keys)

    def add(self, keys: Any) -> None:
        """Appends keys, which get the next indices. Returns nothing.

        The time is in proportion to M, amortised: the earlier keys are copied only when they have
        grown by a quarter, or when a copy of this index has already added to the shared storage.

        Args:
            keys: M×D, of the index's type and on its device.

        >>> index = Index(torch.zeros(5, 2))
        >>> index.add(torch.ones(3, 2))
        >>> len(index)
        8
        """
        more = as_tensor(keys)
        with self._lock:
            own, storage = self._snapshot
            if (more.shape[1:], more.dtype, more.device) != (own.shape[1:], own.dtype, own.device):
                raise ValueError(
                    f"keys must be M×{own.shape[1]} in {own.dtype} on {own.device}, as the index's "
                    f"are, not {tuple(more.shape)} in {more.dtype} on {more.device}"
                )
            count = len(own) + len(more)
            if storage.used == len(own) and count <= len(storage.keys):
                self._snapshot = storage.append(more)
            elif len(more):
                self._snapshot = _Storage.allocate(own, count).append(own, more)

    def search(self, queries: Array, k: int) -> tuple[Array, Array]:
        """Finds each query's k nearest keys, as `knn` does.

        Args:
            queries: Q×D, of the keys' type and on their device.
            k: how many neighbours, at least 1.

        Returns:
            Euclidean distances (float32) and indices (int64), both Q×min(k, N), nearest first.

        >>> Index(torch.tensor([[6.0, 8.0], [3.0, 4.0]])).search(torch.zeros(1, 2), k=1)
        (tensor([[5.]]), tensor([[1]]))
        """
        keys, storage = self._snapshot
        distances, indices = operators.knn.default(*features(queries, keys), k, storage.packed)
        return like(queries, distances), like(queries, indices)

    def belief(
        self,
        queries: Array,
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
        """Lets each query's k nearest keys vote on its class, as `knn_belief` does.

        A neighbour votes for its label with exp(-alpha·distance - gamma·|height difference|).

        Args:
            queries: Q×D or B×Q×D, of the keys' type and on their device.
            key_labels: N integers below `num_classes`. A key labelled -1 is no candidate.
            query_heights: Q or B×Q, from 0 to 1. Pass both kinds of height, or neither.
            key_heights: N, from 0 to 1.
            ranges: R×2 or B×R×2 integers: the rows [start, stop) that are each image's candidates.
            max_candidates: the most rows that one image's ranges cover; it sizes a GPU's workspace.

        Returns:
            Q×num_classes or B×Q×num_classes in float32, with rows that sum to 1.

        >>> index = Index(torch.tensor([[1.0], [-1.0], [9.0]]))
        >>> index.belief(torch.zeros(1, 1), torch.tensor([0, 2, 1]), 3, k=2)
        tensor([[0.5000, 0.0000, 0.5000]])
        """
        keys, storage = self._snapshot
        belief = operators.knn_belief.default(
            *features(queries, keys),
            as_tensor(key_labels),
            num_classes,
            *map(optional_tensor, (query_heights, key_heights, ranges)),
            2**31 if max_candidates is None else max_candidates,
            k,
            alpha,
            gamma,
            storage.packed,
        )
        return like(queries, belief)

    def __copy__(self) -> "Index":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[type["Index"], tuple[Tensor]]:
        # The packed form suits only this kind of device, and a view would save the spare room too.
        return type(self), (self.keys.clone(),)

    def __repr__(self) -> str:
        return "Index({}×{} keys in {} on {})".format(
            *self.keys.shape, self.keys.dtype, self.keys.device
        )
