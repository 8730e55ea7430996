"""The memory laid out for search: exemplar retrieval and the vote (Shuai et al., section 4.2)."""

import torch
from torch import Tensor

from pyscene import ops
from pyscene.model.memory import PLACE_RANGE, Memory, centres
from pyscene.model.settings import Settings


class Bank:
    """Every step has a fixed shape, so a GPU never waits for the host."""

    def __init__(
        self, memory: Memory, num_classes: int, settings: Settings, device: torch.device
    ) -> None:
        self.num_classes, self.settings = num_classes, settings
        owners = torch.repeat_interleave(memory.counts)
        stops = memory.counts.cumsum(0)
        self.descriptors = memory.descriptors.to(device).float()
        self.spans = torch.stack([stops - memory.counts, stops], dim=1).to(device)
        self.keys = memory.codes.to(device).float().mul_(memory.scales[owners, None].to(device))
        self.labels = memory.labels.to(device)
        self.heights = memory.places[:, 0].to(device) / PLACE_RANGE
        self.auxiliary = AuxiliarySet(memory.labels.long(), owners, settings, device)
        largest = memory.counts.topk(min(settings.exemplars, len(memory.counts))).values
        self.max_candidates = int(largest.sum()) + self.auxiliary.cells.numel()

    def retrieve(self, descriptors: Tensor) -> Tensor:
        """The nearest remembered images of each descriptor, nearest first."""
        return ops.knn(descriptors, self.descriptors, self.settings.exemplars)[1]

    def vote(self, embeddings: Tensor, exemplars: Tensor) -> Tensor:
        """The global belief, B×classes×rows×columns, by equations 5 and 6."""
        batch, _, rows, columns = embeddings.shape
        heights = centres(rows, embeddings.device)[:, None].expand(batch, rows, columns)
        belief = ops.knn_belief(
            embeddings.flatten(2).mT,
            self.keys,
            self.labels,
            self.num_classes,
            query_heights=heights.flatten(1),
            key_heights=self.heights,
            ranges=torch.cat([self.spans[exemplars], self.auxiliary.ranges(exemplars)], dim=1),
            max_candidates=self.max_candidates,
            k=self.settings.neighbours,
            alpha=self.settings.alpha,
            gamma=self.settings.gamma,
        )
        return belief.mT.unflatten(2, (rows, columns))


class AuxiliarySet:
    """Cells that top each rare class up to ``settings.auxiliary`` candidates.

    Each rare class has a fixed list of that many cells, spread over the memory. A photo takes
    the first ones that its exemplars do not already hold, until the count is reached.
    """

    def __init__(
        self, labels: Tensor, owners: Tensor, settings: Settings, device: torch.device
    ) -> None:
        self.count = settings.auxiliary
        totals = labels.bincount()
        rare = ((totals > 0) & (totals < settings.rare * len(labels))).nonzero()[:, 0]
        images = int(owners[-1]) + 1 if len(owners) else 0
        cells = torch.zeros(len(rare), self.count, dtype=torch.int64)
        holdings = torch.zeros(images, len(rare), dtype=torch.int64)
        for slot, label in enumerate(rare):
            members = (labels == label).nonzero()[:, 0]
            size = min(len(members), self.count)
            cells[slot, :size] = members[(centres(size) * len(members)).long()]
            holdings[:, slot] = owners[members].bincount(minlength=images)
        self.cells, self.owners = cells.to(device), owners[cells].to(device)
        self.listed = (torch.arange(self.count) < totals[rare, None]).to(device)
        self.holdings = holdings.to(device)

    def ranges(self, exemplars: Tensor) -> Tensor:
        """For B×E exemplars, B×R×2 ranges of one cell or none."""
        consulted = self.listed.new_zeros(len(exemplars), len(self.holdings))
        consulted.scatter_(1, exemplars, True)
        free = self.listed & ~consulted[:, self.owners]
        missing = self.count - self.holdings[exemplars].sum(dim=1)
        taken = free & (free.cumsum(dim=2) <= missing[..., None])
        return torch.stack([self.cells.expand_as(taken), self.cells + taken], dim=3).flatten(1, 2)
