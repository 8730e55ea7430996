"""Labelled pixels: a few are drawn from each step, and those like an image are retrieved."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene import ops
from pyscene.annotate.annotation import Annotation
from pyscene.annotate.features import ImageFeatures
from pyscene.annotate.steps import Step
from pyscene.annotate.storage import UNLABELLED

PIXELS = {"brush": 48, "polygon": 96, "fill": 96, "accept": 256, "import": 384}
"""Drawn from a step of each kind."""
SURVEYED = 1 << 20
KEY_SIZE, NEIGHBOURS, PER_CLASS = 128, 4, 16
PROBES, LEAST_UNCERTAINTY = 96, 0.25


class Samples(NamedTuple):
    """N labelled pixels. Any first few of them are a fair sample of every step."""

    tokens: Tensor
    pixels: Tensor
    labels: Tensor
    sources: Tensor
    """N×4: the index of the image and of the step, the row and the column."""
    prior_labels: Tensor
    prior_confidence: Tensor
    """What a model made of them. One that was fitted on them is taken to be right."""

    def take(self, index: Tensor | slice) -> "Samples":
        return Samples._make(part[index] for part in self)

    @staticmethod
    def join(parts: Sequence["Samples"]) -> "Samples":
        return Samples._make(map(torch.cat, zip(*parts, strict=True)))


def draw_pixels(annotation: Annotation, step: Step) -> np.ndarray:
    """N×3 rows, columns and labels of some pixels that a step set, in a random order.

    A class's number grows with the root of its area.
    """
    box, where, labels = annotation.pixels(step)
    stride = max(math.ceil(math.sqrt(np.count_nonzero(where) / SURVEYED)), 1)
    where, labels = where[::stride, ::stride], labels[::stride, ::stride]
    rng, indices = np.random.default_rng(0), np.flatnonzero(where)
    if not len(indices):
        return np.zeros((0, 3), int)
    found, chosen = labels[where], []
    roots = np.sqrt(np.bincount(found))
    for label in np.flatnonzero(roots):
        count = math.ceil(PIXELS[step.kind] * roots[label] / roots.sum())
        # With repeats, so that a dot weighs as much as a long stroke.
        chosen.append(rng.choice(np.flatnonzero(found == label), count))
    order = rng.permutation(np.concatenate(chosen))
    rows, columns = np.multiply(np.divmod(indices[order], where.shape[1]), stride)
    return np.c_[rows + box[0].start, columns + box[1].start, found[order]]


def sample(
    index: int, features: ImageFeatures, mask: np.ndarray, drawn: Sequence[np.ndarray], limit: int
) -> Samples:
    """Of the pixels `drawn` from each step, those that have a class and still keep it."""
    steps = np.repeat(np.arange(len(drawn)), [len(part) for part in drawn])
    ranks = np.concatenate([[], *(np.arange(len(part)) / max(len(part), 1) for part in drawn)])
    rows, columns, labels = np.concatenate([np.zeros((0, 3), int), *drawn]).T
    # The latest steps come first among equals, should there be more steps than places.
    order = np.lexsort([-steps, ranks])
    order = order[((mask[rows, columns] == labels) & (labels != UNLABELLED))[order]][:limit]
    sources = torch.from_numpy(np.c_[np.full_like(steps, index), steps, rows, columns][order])
    (tokens, pixels), kept = features.at(sources[:, 2:]), torch.from_numpy(labels[order])
    return Samples(tokens.half(), pixels, kept, sources, kept, torch.ones(len(kept)))


def keys_of(tokens: Tensor) -> Tensor:
    """Tokens are a random projection, so their first values are one too."""
    return F.normalize(tokens.flatten(0, -2)[:, :KEY_SIZE].float())


def probes_of(tokens: Tensor) -> Tensor:
    """A few keys that stand for a whole image."""
    keys = keys_of(tokens)
    return keys[torch.randperm(len(keys), generator=torch.Generator().manual_seed(0))[:PROBES]]


class Memory:
    """The samples of any number of images, of which a bounded number bears on a prediction."""

    def __init__(self, parts: Sequence[Samples]) -> None:
        self.samples = Samples.join(parts)
        self.index = ops.Index(keys_of(self.samples.tokens))

    def retrieve(self, tokens: Tensor, count: int) -> Samples:
        """Each token votes for its nearest samples. Every class keeps its best few."""
        labels = self.samples.labels
        _, nearest = self.index.search(keys_of(tokens), NEIGHBOURS)
        votes = torch.bincount(nearest.flatten(), minlength=len(labels)).float()
        votes += torch.rand(len(labels), generator=torch.Generator().manual_seed(0))
        for label in labels.unique():
            own = (labels == label).nonzero()[:, 0]
            votes[own[votes[own].argsort(descending=True)[:PER_CLASS]]] += nearest.numel()
        return self.samples.take(votes.argsort(descending=True)[:count])

    def uncertainty(self, keys: Tensor) -> Tensor:
        """How far the nearest samples of each key disagree, from 0 to 1."""
        labels = self.samples.labels
        return 1 - self.index.belief(keys, labels, int(labels.max()) + 1, k=16, gamma=0).amax(1)


def most_useful(candidates: dict[int, Tensor], seen: list[Tensor], memory: Memory | None) -> int:
    """The image that brings the candidates' uncertain parts nearest to something labelled.

    This is one greedy step of facility location, on the images' probes.
    """
    keys = torch.cat(list(candidates.values()))
    weights = LEAST_UNCERTAINTY + (memory.uncertainty(keys) if memory else 0)

    def distances(probes: Tensor) -> Tensor:
        return ops.knn(keys, probes, 2)[0][:, -1]  # a probe is its own nearest

    now = distances(torch.cat(seen)) if seen else torch.tensor(2.0)
    gains = {i: ((now - distances(own)).relu() * weights).sum() for i, own in candidates.items()}
    return max(gains, key=lambda index: float(gains[index]))
