"""The remembered images: a descriptor for each, and some of its labelled cells."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.model.config import Settings
from pyscene.model.heads import Heads

_NONE = torch.zeros(0)
CODE_RANGE = 127
PLACE_RANGE = 255
ERROR_POINTS, ERROR_CLASSES = 4, 4
"""A cell's errors are kept at so many points along each side, for so many classes."""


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
    error_counts: Tensor
    """How many cells of each image have a decoder's errors. Only added images do."""
    error_keys: Tensor = _NONE.to(torch.int8)
    """Those cells' features, M×F."""
    error_classes: Tensor = _NONE.to(torch.int16)
    errors: Tensor = _NONE.to(torch.int8)
    """M×classes×points²: the true share minus the predicted one, times ``CODE_RANGE``."""

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def check(self, num_classes: int) -> None:
        per_image = (self.fingerprints, self.descriptors, self.counts, self.scales, self.added)
        errors = (self.error_keys, self.error_classes, self.errors)
        per_cell = (self.codes, self.labels, self.places)
        if (
            any(len(part) != len(self.names) for part in (*per_image, self.error_counts))
            or any(len(part) != self.error_counts.sum() for part in errors)
            or ((self.error_classes < 0) | (self.error_classes >= num_classes)).any()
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
        cells, errors = (images.repeat_interleave(n) for n in (self.counts, self.error_counts))
        rows = dict.fromkeys(("descriptors", "counts", "scales", "added", "error_counts"), images)
        rows |= dict.fromkeys(("codes", "labels", "places"), cells)
        rows |= (
            dict.fromkeys(("error_keys", "error_classes", "errors"), errors) if errors.any() else {}
        )
        return Memory(
            tuple(self.names[index] for index in kept),
            tuple(self.fingerprints[index] for index in kept),
            **{name: getattr(self, name)[chosen] for name, chosen in rows.items()},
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
            error_counts=torch.tensor([0]),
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
