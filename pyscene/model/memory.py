"""The remembered images: a descriptor for each, and some of its labelled cells."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

CODE_RANGE = 127
PLACE_RANGE = 255
THINNING_POWER = 0.7
"""A class's quota of an image's cells grows as its area to this power, which favours the small."""


@dataclass(frozen=True)
class Memory:
    """Cells lie image by image. An image's part depends on no other, so edits are exact."""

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

    def without(self, names: Collection[str]) -> "Memory":
        kept = [index for index, name in enumerate(self.names) if name not in names]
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


def memorise(
    name: str, fingerprint: str, descriptor: Tensor, keys: Tensor, labels: Tensor, places: Tensor
) -> Memory:
    """The memory of one image, from the cells that it is to keep."""
    scale = keys.abs().max().clamp_min(1e-12) / CODE_RANGE
    return Memory(
        names=(name,),
        fingerprints=(fingerprint,),
        descriptors=descriptor[None].half(),
        counts=torch.tensor([len(keys)]),
        scales=scale[None],
        added=torch.tensor([False]),
        codes=(keys / scale).round().to(torch.int8),
        labels=labels.to(torch.int16),
        places=(places * PLACE_RANGE).round().to(torch.uint8),
    )


def cell_labels(mask: Tensor, cell: int) -> Tensor:
    """Each cell's commonest label. One labelled pixel is enough, so thin strokes count."""
    present, ids = mask.unique(return_inverse=True)
    pixels = F.pixel_unshuffle(ids[None], cell).permute(1, 2, 0)
    votes = torch.zeros(*pixels.shape[:2], len(present))
    votes.scatter_add_(2, pixels, torch.ones(pixels.shape))
    votes[..., present < 0] = 0.5
    return present[votes.argmax(dim=2)].long()


def thin(labels: Tensor, limit: int) -> Tensor:
    """The indices, in order, of at most ``limit`` labelled cells. Each class keeps one or more."""
    cells = (labels >= 0).nonzero()[:, 0]
    if len(cells) <= limit:
        return cells
    generator = torch.Generator().manual_seed(0)
    turn = torch.empty(len(labels))
    for label in labels[cells].unique():
        members = (labels == label).nonzero()[:, 0]
        order = torch.randperm(len(members), generator=generator)
        turn[members] = order / len(members) ** THINNING_POWER
    return cells[turn[cells].argsort(stable=True)[:limit]].sort().values
