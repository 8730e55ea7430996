"""The memory laid out for search: exemplar retrieval and the vote (Shuai et al., section 4.2)."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from pyscene import ops
from pyscene.model.caching import cached
from pyscene.model.config import Settings
from pyscene.model.memory import PLACE_RANGE, Memory
from pyscene.model.resize import centres


class MemoryBank(nn.Module):
    """Every step has a fixed shape, so a GPU never waits for the host."""

    index: ops.Index

    def __init__(
        self,
        memory: Memory,
        seen: Tensor,
        settings: Settings,
        device: torch.device,
        previous: "MemoryBank | None" = None,
    ) -> None:
        """``seen`` says of each class whether the classifier was trained on it.

        If ``memory`` continues that of a ``previous`` bank, only its new keys are packed.
        """
        super().__init__()
        self.memory, self.settings, self.channels = memory, settings, len(seen)
        owners = torch.repeat_interleave(memory.counts)
        known = len(previous.index) if previous else 0
        keys = (
            memory.codes[known:]
            .to(device)
            .float()
            .mul_(memory.scales[owners[known:], None].to(device))
        )
        self.index = copy.copy(previous.index) if previous else ops.Index(keys[:0])
        self.index.add(keys)
        self.heights = nn.Buffer(memory.places[:, 0] / PLACE_RANGE)
        self.labels = nn.Buffer(memory.labels.clone())
        # Without a decoder, the added images vote in channels of their own.
        if settings.added_weight and not settings.decode and memory.added.any():
            self.labels.add_(len(seen) * memory.added[owners])
            self.channels *= 2

        # The keys of an entry that a correction hides stay in the index, but are never candidates.
        current, stops = memory.current(), memory.counts.cumsum(0)
        self.names = [memory.names[index] for index in current]
        self.descriptors = nn.Buffer(memory.descriptors[current].float())
        self.spans = nn.Buffer(torch.stack([stops - memory.counts, stops], dim=1)[current])
        counts = memory.counts[current]
        rows = torch.isin(owners, torch.tensor(current)).nonzero()[:, 0]
        labels = memory.labels[rows].long()
        totals = labels.bincount(minlength=len(seen))
        quotas = settings.auxiliary * (totals < settings.rare * len(labels))
        if settings.unseen_auxiliary:
            quotas[~seen] = settings.unseen_auxiliary
        self.auxiliary = AuxiliarySet(rows, labels, torch.repeat_interleave(counts), quotas)
        largest = counts.topk(min(settings.exemplars, len(counts))).values
        self.max_candidates = int(largest.sum()) + len(self.auxiliary.cells)
        self.to(device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "MemoryBank":
        """``Module.to`` calls this, and knows nothing of the index."""
        super()._apply(fn, recurse)
        if self.index.keys.device != self.spans.device:
            self.index = ops.Index(self.index.keys.to(self.spans.device))
        return self

    def retrieve(self, descriptors: Tensor) -> Tensor:
        """The nearest remembered images of each descriptor, as indices into ``names``."""
        return ops.knn(descriptors, self.descriptors, self.settings.exemplars)[1]

    def candidates(self, exemplars: Tensor) -> Tensor:
        """For B×E exemplars, B×R×2 ranges of the cells that may vote. None overlap."""
        return torch.cat([self.spans[exemplars], self.auxiliary(exemplars)], dim=1)

    def vote(self, embeddings: Tensor, exemplars: Tensor) -> Tensor:
        """B×channels×rows×columns, by equations 5 and 6."""
        batch, _, rows, columns = embeddings.shape
        belief = self.index.belief(
            embeddings.flatten(2).mT,
            self.labels,
            self.channels,
            query_heights=_heights(batch, rows, columns, embeddings.device),
            key_heights=self.heights,
            ranges=self.candidates(exemplars),
            max_candidates=self.max_candidates,
            k=self.settings.neighbours,
            alpha=self.settings.alpha,
            gamma=self.settings.gamma,
        )
        return belief.mT.unflatten(2, (rows, columns))

    def voters(self, queries: Tensor, heights: Tensor, exemplars: Tensor) -> tuple[Tensor, Tensor]:
        """The Q×k keys and weights that ``vote`` adds up, for Q×D cells of one image."""
        ranges = self.candidates(exemplars[None])[0].tolist()
        candidates = self.spans.new_tensor(sorted(key for span in ranges for key in range(*span)))
        distances, nearest = ops.knn(queries, self.index.keys[candidates], self.settings.neighbours)
        apart = (self.heights[keys := candidates[nearest]] - heights[:, None]).abs()
        return keys, (-self.settings.alpha * distances - self.settings.gamma * apart).softmax(dim=1)


@cached
def _heights(batch: int, rows: int, columns: int, device: torch.device) -> Tensor:
    return centres(rows, device)[:, None].expand(-1, columns).flatten().expand(batch, -1)


class AuxiliarySet(nn.Module):
    """Cells that top each class up to its quota of candidates.

    A class has a fixed list of that many cells, spread over the memory. An image takes the first
    ones that its exemplars do not already hold, until the quota is reached.
    """

    def __init__(self, rows: Tensor, labels: Tensor, owners: Tensor, quotas: Tensor) -> None:
        super().__init__()
        totals = labels.bincount(minlength=len(quotas))
        sizes = quotas.minimum(totals)
        listed = sizes.nonzero()[:, 0]
        slots = torch.repeat_interleave(sizes[listed])  # the lists lie one after the other
        classes = listed[slots]
        firsts = (sizes.cumsum(0) - sizes)[classes]
        spread = (torch.arange(len(slots)) - firsts + 0.5) / sizes[classes] * totals[classes]
        cells = labels.argsort(stable=True)[(totals.cumsum(0) - totals)[classes] + spread.long()]

        images = int(owners[-1]) + 1 if len(owners) else 0
        holdings = (owners * len(quotas) + labels).bincount(minlength=images * len(quotas))
        self.holdings = nn.Buffer(holdings.view(images, len(quotas))[:, listed])
        self.cells, self.owners = nn.Buffer(rows[cells]), nn.Buffer(owners[cells])
        self.slots, self.firsts = nn.Buffer(slots), nn.Buffer(firsts)
        self.quotas = nn.Buffer(quotas[listed])

    def forward(self, exemplars: Tensor) -> Tensor:
        """For B×E exemplars, B×R×2 ranges of one cell or none."""
        others = self.cells.new_ones(len(exemplars), len(self.holdings)).scatter_(1, exemplars, 0)
        free = others.index_select(1, self.owners)
        earlier = free.cumsum(dim=1).sub_(free)
        earlier -= earlier.index_select(1, self.firsts)
        missing = self.quotas - self.holdings[exemplars].sum(dim=1)
        taken = free.mul_(earlier < missing.index_select(1, self.slots))
        return torch.stack([self.cells.expand_as(taken), self.cells + taken], dim=2)
