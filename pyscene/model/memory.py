"""The remembered images: a descriptor for each, and some of its labelled cells."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.model.config import Settings
from pyscene.model.heads import Heads

CODE_RANGE = 127
PLACE_RANGE = 255


@dataclass(frozen=True)
class Memory:
    """Cells lie image by image. An image's entry depends on no other, so edits are exact.

    A correction is a later entry for the same pixels. It hides earlier ones until it is removed.
    """

    names: tuple[str, ...]
    fingerprints: tuple[str, ...]
    descriptors: Tensor
    """Images×E float16."""
    counts: Tensor
    """How many cells each image has."""
    scales: Tensor
    """What each image's codes are multiplied by."""
    added: Tensor
    """Whether each image came after the training."""
    codes: Tensor
    """Cells×D int8: the keys."""
    labels: Tensor
    """int16."""
    places: Tensor
    """Cells×2 uint8: down and across the image, from 0 to ``PLACE_RANGE``."""

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def check(self, num_classes: int) -> None:
        per_image = (self.fingerprints, self.descriptors, self.counts, self.scales, self.added)
        per_cell = (self.codes, self.labels, self.places)
        if (
            any(len(part) != len(self.names) for part in per_image)
            or any(len(part) != self.counts.sum() for part in per_cell)
            or (self.counts < 1).any()
            or ((self.labels < 0) | (self.labels >= num_classes)).any()
        ):
            raise ValueError("the memory contradicts itself")

    def current(self) -> list[int]:
        """The entries that no correction hides."""
        added = enumerate(zip(self.fingerprints, self.added.tolist(), strict=True))
        latest = {pixels: index for index, (pixels, is_added) in added if is_added}
        return [i for i, pixels in enumerate(self.fingerprints) if latest.get(pixels, i) == i]

    def without(self, names: Collection[str]) -> "Memory":
        """Drop each name's latest added entry or, if it has none, all of its entries."""
        added = {self.names[index]: index for index in self.added.nonzero()[:, 0].tolist()}
        entries = enumerate(self.names)
        return self.subset(
            [i for i, name in entries if name not in names or added.get(name, i) != i]
        )

    def subset(self, kept: list[int]) -> "Memory":
        images = torch.zeros(len(self.names), dtype=torch.bool)
        images[kept] = True
        cells = images.repeat_interleave(self.counts)
        return dataclasses.replace(
            self,
            names=tuple(self.names[index] for index in kept),
            fingerprints=tuple(self.fingerprints[index] for index in kept),
            descriptors=self.descriptors[images],
            counts=self.counts[images],
            scales=self.scales[images],
            added=self.added[images],
            codes=self.codes[cells],
            labels=self.labels[cells],
            places=self.places[cells],
        )


def concatenate(parts: Sequence[Memory]) -> Memory:
    return Memory(
        tuple(name for part in parts for name in part.names),
        tuple(fingerprint for part in parts for fingerprint in part.fingerprints),
        **{key: torch.cat([getattr(part, key) for part in parts]) for key in parts[0].tensors()},
    )


class BankFeatures(NamedTuple):
    """The cells that an image keeps, before the metric makes keys of them."""

    features: Tensor
    labels: Tensor
    places: Tensor
    pooled: Tensor
    """The mean feature of each part of the pyramid."""

    @classmethod
    def of(
        cls, heads: Heads, settings: Settings, limit: int, views: Iterable[tuple[Tensor, ...]]
    ) -> "BankFeatures":
        """At most ``limit`` cells, from each view's features, mask and places."""
        parts = []
        for features, mask, places in views:
            cells, pooled = heads.bank_features(features[None], settings.levels)
            labels = cell_labels(mask, len(mask) // cells.shape[2]).flatten()
            parts.append((cells[0].flatten(1).T, labels, places, pooled))
        features, labels, places, pooled = (
            torch.cat(part).cpu() for part in zip(*parts, strict=True)
        )
        kept = thin(labels, limit, settings.thinning)
        return cls(features[kept], labels[kept], places[kept], pooled.mean(dim=0))

    def entry(self, heads: Heads, name: str, fingerprint: str, added: bool = False) -> Memory:
        """The memory of this one image."""
        device = next(heads.parameters()).device
        keys, descriptor = heads.embed(self.features.to(device), self.pooled.to(device))
        scale = keys.abs().max().clamp_min(1e-12) / CODE_RANGE
        return Memory(
            names=(name,),
            fingerprints=(fingerprint,),
            descriptors=descriptor[None].to("cpu", torch.float16),
            counts=torch.tensor([len(keys)]),
            scales=scale[None].cpu(),
            added=torch.tensor([added]),
            codes=(keys / scale).round().to("cpu", torch.int8),
            labels=self.labels.to(torch.int16),
            places=(self.places * PLACE_RANGE).round().to(torch.uint8),
        )


def cell_labels(mask: Tensor, cell: int) -> Tensor:
    """Each cell's commonest label. One labelled pixel is enough, so thin strokes count."""
    present, ids = mask.unique(return_inverse=True)
    pixels = F.pixel_unshuffle(ids[None], cell).permute(1, 2, 0)
    votes = torch.zeros(*pixels.shape[:2], len(present))
    votes.scatter_add_(2, pixels, torch.ones(pixels.shape))
    votes[..., present < 0] = 0.5
    return present[votes.argmax(dim=2)].long()


def thin(labels: Tensor, limit: int, power: float) -> Tensor:
    """The indices, in order, of at most ``limit`` labelled cells.

    A class's quota grows as its area to this ``power``, and is at least one.
    """
    cells = (labels >= 0).nonzero()[:, 0]
    if len(cells) <= limit:
        return cells
    generator = torch.Generator().manual_seed(0)
    turn = torch.empty(len(labels))
    for label in labels[cells].unique():
        members = (labels == label).nonzero()[:, 0]
        order = torch.randperm(len(members), generator=generator)
        turn[members] = order / len(members) ** power
    return cells[turn[cells].argsort(stable=True)[:limit]].sort().values
