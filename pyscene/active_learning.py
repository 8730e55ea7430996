"""Active learning: which unlabelled images would improve a model the most.

This is transductive experimental design (Yu, Bi and Tresp, 2006). A linear model of the embeddings
has little variance in the directions that the memory covers. We greedily pick the image whose
labels would most lower its variance at the cells where the real model is uncertain. So an image
counts if it is uncertain, far from the memory and like many others, and once it is picked its
near-duplicates have little to add.
"""

import heapq
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from rich.console import Console
from rich.progress import track
from torch import Tensor

from pyscene.data import fingerprint
from pyscene.data.log import log
from pyscene.data.tree import list_files, pictures
from pyscene.devices import Device
from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.inference import Features, Model, load
from pyscene.inference.inputs import Photo, as_photo, extract
from pyscene.inference.strategies import Strategy
from pyscene.model import Segmenter
from pyscene.model.bank import MemoryBank
from pyscene.model.segmenter import float32_inference

UNCERTAIN, OTHERS = 48, 48
"""Cells that are sampled from an image."""
SHORTLIST, FINALISTS = 4096, 256
"""The most images that are compared, and those that are compared anew before each pick."""
DUPLICATE = 0.985
"""Images whose descriptors have this cosine are as good as the same."""
LEAST_UNCERTAINTY = 0.05
"""Added to every cell's, since a model of few images is often sure and wrong."""
LEAST_SHARE = 0.005
"""Added to every class's, so that a stray label does not decide."""
IMAGE_PRECISION, PRIOR = 2.0, 0.1
"""The precision that an image of one thing gives, and that which there is without any."""
DECORRELATION = 4.0
"""How fast two cells stop being the same evidence as their cosine falls."""


class Candidate(NamedTuple):
    priority: float
    """How uncertain and how novel it is by itself."""
    index_: int
    cells: Tensor
    """At unit length. The uncertain ones come first."""
    beliefs: Tensor
    """Of the uncertain cells."""
    uncertainty: float
    descriptor: Tensor


def suggest(
    images: StrPath | Iterable[Any],
    model: StrPath | Model,
    n: int = 10,
    *,
    device: Device = None,
    on_error: Callable[[InputError], object] = log.warning,
    progress: bool = True,
) -> list[Any]:
    """Find the images that are most worth labelling next, the best first.

    Args:
        images: A folder, whose pictures come back as paths, or images of any kind that ``label``
            takes. Those that the model remembers are left out.
        model: A model, a bundled name or a path.
        n: How many to name.
        device: Where to load a model that is given by name or path.
        on_error: Is told of each image that cannot be read. The others are still ranked.
        progress: Whether to show progress on a terminal.

    Returns:
        The chosen images, as they were given.

    Example:
        >>> import pyscene, skimage.data
        >>> images = [skimage.data.rocket(), skimage.data.coffee(), skimage.data.rocket()]
        >>> len(pyscene.suggest(images, "outdoor", n=3))  # a copy has nothing to add
        2
    """
    if not isinstance(n, int) or n < 1:
        raise InputError(f"The number to suggest must be a whole number, 1 or more, not {n!r}.")
    if isinstance(images, str | os.PathLike):
        if not (folder := Path(images)).is_dir():
            raise InputError(f"{folder}: is not a folder")
        if not (images := [file.location for file in pictures(list_files(folder))]):
            raise InputError(f"{folder}: holds no pictures")
    images = list(images)
    model = model if isinstance(model, Model) else load(model, device)
    segmenter, seen = Segmenter(model.state, model.device), set(model.fingerprints.values())

    def candidates() -> Iterator[Candidate]:
        console = Console(stderr=True)
        quiet = not (progress and console.is_terminal)
        for index, image in enumerate(
            track(images, "Ranking", console=console, transient=True, disable=quiet)
        ):
            try:
                kept = image if isinstance(image, Features) else Features(image)
                photo = as_photo(kept, model.state.scaling)
            except InputError as error:
                on_error(error)
                continue
            if (key := fingerprint(kept.image)) not in seen:
                seen.add(key)
                yield _candidate(segmenter, index, photo)

    with float32_inference(model.device):
        shortlist = heapq.nlargest(max(SHORTLIST, n), candidates(), key=lambda one: one.priority)
        return [images[index] for index in _pick(shortlist, segmenter.bank, n)]


def _candidate(segmenter: Segmenter, index: int, photo: Photo) -> Candidate:
    settings, bank, parts = segmenter.settings, segmenter.bank, []
    everywhere = np.zeros(photo.pixels.shape[1:], np.int16)
    strategy = Strategy.of(settings, segmenter.backbone)
    for view in strategy.views(photo.pixels.cpu(), everywhere, settings.added_tiles):
        image = view.image[None].to(segmenter.device)
        encoding = segmenter.encode(image, extract(segmenter.backbone, image, [photo.maps]))
        grids = encoding.embeddings, segmenter.believe(encoding).fused
        parts.append((*(grid[0].flatten(1).T for grid in grids), encoding.descriptors))
    cells, beliefs, descriptors = map(torch.cat, zip(*parts, strict=True))

    uncertainties = 1 + LEAST_UNCERTAINTY - beliefs.amax(dim=1).cpu()
    cumulative = uncertainties.cumsum(0)
    uncertain = torch.searchsorted(
        cumulative, (torch.arange(UNCERTAIN) + 0.5) / UNCERTAIN * cumulative[-1]
    )
    others = torch.from_numpy(np.random.default_rng(0).integers(len(cells), size=OTHERS))
    cells = cells[torch.cat([uncertain, others])]
    distances = cells[:UNCERTAIN].norm(dim=1)
    if len(bank.index):
        distances = bank.index.search(cells[:UNCERTAIN], 1)[0][:, 0]
    uncertainty = float(uncertainties.mean())
    priority = uncertainty * float(distances.square().mean())
    descriptor = F.normalize(descriptors.sum(0), dim=0)
    return Candidate(
        priority, index, F.normalize(cells), beliefs[uncertain], uncertainty, descriptor
    )


def _pick(candidates: list[Candidate], bank: MemoryBank, count: int) -> list[int]:
    if not candidates:
        return []
    evidence = torch.stack([_evidence(one.cells) for one in candidates])
    uncertain, precision = _second_moment(candidates), _precision(bank)
    descriptors = torch.stack([one.descriptor for one in candidates])
    duplicate = (descriptors @ bank.descriptors.T >= DUPLICATE).any(dim=1)
    gains = torch.cat([_gains(part, precision, uncertain) for part in evidence.split(FINALISTS)])

    free, picks = torch.ones_like(duplicate), []
    for _ in range(min(count, len(candidates))):
        allowed = (free & ~duplicate if (free & ~duplicate).any() else free).nonzero()[:, 0]
        # Gains seldom rise, so only those that led when they were last found can lead now.
        finalists = allowed[gains[allowed].argsort(descending=True, stable=True)[:FINALISTS]]
        gains[finalists] = _gains(evidence[finalists], precision, uncertain)
        best = int(finalists[gains[finalists].argmax()])
        picks.append(candidates[best].index_)
        precision, free[best] = precision + evidence[best].T @ evidence[best], False
        duplicate |= descriptors @ descriptors[best] >= DUPLICATE
    return picks


def _evidence(cells: Tensor) -> Tensor:
    """The second moment of the uncertain cells, D×D. Classes count about equally."""
    alike = ((cells @ cells.T - 1) * DECORRELATION).exp().mean(dim=1, keepdim=True)
    return cells * (IMAGE_PRECISION / len(cells) / alike.sqrt()).sqrt()


def _precision(bank: MemoryBank) -> Tensor:
    """The linear model's precision matrix after the remembered images, D×D."""
    precision = PRIOR * torch.eye(bank.index.keys.shape[1], device=bank.index.keys.device)
    for start, stop in bank.spans.tolist():
        if stop > start:
            step = -(-(stop - start) // (UNCERTAIN + OTHERS))
            cells = _evidence(F.normalize(bank.index.keys[start:stop:step]))
            precision.addmm_(cells.T, cells)
    return precision


def _second_moment(candidates: list[Candidate]) -> Tensor:
    """The second moment of the uncertain cells, D×D. Each class counts about the same."""
    cells = torch.cat([one.cells[:UNCERTAIN] for one in candidates])
    beliefs = torch.cat([one.beliefs for one in candidates])
    uncertainties = cells.new_tensor([one.uncertainty for one in candidates]).repeat_interleave(
        UNCERTAIN
    )
    return (
        cells.T
        * (uncertainties * (beliefs @ (beliefs.mean(dim=0) + LEAST_SHARE).reciprocal()))
        @ cells
    )


def _gains(evidence: Tensor, precision: Tensor, uncertain: Tensor) -> Tensor:
    """The variance that each image takes from the uncertain cells, by Woodbury's identity."""
    moves = evidence @ precision.inverse()
    overlaps = moves @ evidence.mT
    overlaps.diagonal(dim1=1, dim2=2).add_(1)
    moves = torch.linalg.solve_triangular(torch.linalg.cholesky(overlaps), moves, upper=False)
    return (moves @ uncertain * moves).sum(dim=(1, 2))
