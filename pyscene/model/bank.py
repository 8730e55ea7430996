"""The memory laid out for search: exemplar retrieval and the vote (Shuai et al., section 4.2)."""

from functools import lru_cache

import torch
from torch import Tensor

from pyscene import ops
from pyscene.model.memory import PLACE_RANGE, Memory
from pyscene.model.resize import centres
from pyscene.model.settings import Settings


class MemoryBank:
    """Every step has a fixed shape, so a GPU never waits for the host."""

    def __init__(
        self, memory: Memory, seen: Tensor, settings: Settings, device: torch.device
    ) -> None:
        """``seen`` says of each class whether the network was trained on it."""
        self.settings, self.channels = settings, len(seen)
        labels, owners = memory.labels.long(), torch.repeat_interleave(memory.counts)
        stops = memory.counts.cumsum(0)
        self.descriptors = memory.descriptors.to(device).float()
        self.spans = torch.stack([stops - memory.counts, stops], dim=1).to(device)
        self.keys = memory.codes.to(device).float().mul_(memory.scales[owners, None].to(device))
        self.heights = memory.places[:, 0].to(device) / PLACE_RANGE
        self.labels = memory.labels.to(device)
        if settings.added_weight and memory.added.any():  # they vote in channels of their own
            self.labels = (labels + len(seen) * memory.added[owners]).to(device, torch.int16)
            self.channels *= 2

        totals = labels.bincount(minlength=len(seen))
        quotas = settings.auxiliary * (totals < settings.rare * len(labels))
        if settings.unseen_auxiliary:
            quotas[~seen] = settings.unseen_auxiliary
        self.auxiliary = AuxiliarySet(labels, owners, quotas, device)
        largest = memory.counts.topk(min(settings.exemplars, len(memory.counts))).values
        self.max_candidates = int(largest.sum()) + len(self.auxiliary.cells)

    def retrieve(self, descriptors: Tensor) -> Tensor:
        """The nearest remembered images of each descriptor, nearest first."""
        return ops.knn(descriptors, self.descriptors, self.settings.exemplars)[1]

    def candidates(self, exemplars: Tensor) -> Tensor:
        """For B×E exemplars, B×R×2 ranges of the cells that may vote. None overlap."""
        return torch.cat([self.spans[exemplars], self.auxiliary.ranges(exemplars)], dim=1)

    def vote(self, embeddings: Tensor, exemplars: Tensor) -> Tensor:
        """B×channels×rows×columns, by equations 5 and 6."""
        batch, _, rows, columns = embeddings.shape
        belief = ops.knn_belief(
            embeddings.flatten(2).mT,
            self.keys,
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


@lru_cache(maxsize=64)
def _heights(batch: int, rows: int, columns: int, device: torch.device) -> Tensor:
    return centres(rows, device).repeat_interleave(columns).expand(batch, -1)


class AuxiliarySet:
    """Cells that top each class up to its quota of candidates.

    A class has a fixed list of that many cells, spread over the memory. A photo takes the first
    ones that its exemplars do not already hold, until the quota is reached.
    """

    def __init__(
        self, labels: Tensor, owners: Tensor, quotas: Tensor, device: torch.device
    ) -> None:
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
        self.holdings = holdings.view(images, len(quotas))[:, listed].to(device)
        self.cells, self.owners = cells.to(device), owners[cells].to(device)
        self.slots, self.firsts = slots.to(device), firsts.to(device)
        self.quotas = quotas[listed].to(device)

    def ranges(self, exemplars: Tensor) -> Tensor:
        """For B×E exemplars, B×R×2 ranges of one cell or none."""
        others = self.cells.new_ones(len(exemplars), len(self.holdings)).scatter_(1, exemplars, 0)
        free = others.index_select(1, self.owners)
        earlier = free.cumsum(dim=1).sub_(free)
        earlier -= earlier.index_select(1, self.firsts)
        missing = self.quotas - self.holdings[exemplars].sum(dim=1)
        taken = free.mul_(earlier < missing.index_select(1, self.slots))
        return torch.stack([self.cells.expand_as(taken), self.cells + taken], dim=2)
