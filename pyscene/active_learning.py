"""Which unlabelled images would teach a model the most.

This is transductive experimental design (Yu, Bi and Tresp, 2006). A linear model of the embeddings
is sure in the directions that the memory covers, and unsure far from it. We pick, again and again,
the image whose labels would most lower its variance at the cells that the real model doubts. So an
image counts if it is doubted, far from the memory and like many others; and once it is picked, its
near-duplicates have little left to add.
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

from pyscene import ops
from pyscene.data import Sample, fingerprint
from pyscene.data.log import log
from pyscene.data.tree import list_files, pictures
from pyscene.devices import Device
from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.model import Model, load
from pyscene.model.bank import MemoryBank
from pyscene.model.photos import as_photo
from pyscene.model.segmenter import Segmenter, float32_inference
from pyscene.model.views import views_of

DOUBTED, OTHERS = 48, 48
"""Cells that an image puts forward."""
SHORTLIST, FINALISTS = 4096, 256
"""The most images that are compared, and those that are compared anew before each pick."""
TWINS = 0.985
"""Images whose descriptors have this cosine are as good as the same."""
LEAST_DOUBT = 0.05
"""Added to every cell's, since a model of few images is often sure and wrong."""
LEAST_SHARE = 0.005
"""Added to every class's, so that a stray label does not decide."""
WORTH, PRIOR = 2.0, 0.1
"""The precision that an image of one thing gives, and that which there is without any."""
LIKENESS = 4.0
"""How fast two cells stop being the same evidence as their cosine falls."""


class Candidate(NamedTuple):
    promise: float
    """How doubtful and how new it is by itself."""
    index_: int
    cells: Tensor
    """At unit length. The doubted ones come first."""
    beliefs: Tensor
    """Of the doubted cells."""
    doubt: float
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
    """The ``n`` images that are most worth labelling next, the best first.

    Args:
        images: A folder, whose pictures come back as paths, or images of any kind that ``label``
            takes. Those that the model remembers are left out.
        model: A model, a bundled name or a path.
        device: Where to load a model that is given by name or path.
        on_error: Is told of each image that cannot be read. The others are still ranked.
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
    segmenter, seen = model._labeller(model.device), set(model.fingerprints.values())

    def candidates() -> Iterator[Candidate]:
        console = Console(stderr=True)
        quiet = not (progress and console.is_terminal)
        for index, image in enumerate(
            track(images, "Ranking", console=console, transient=True, disable=quiet)
        ):
            try:
                pixels = as_photo(image).pixels.permute(1, 2, 0).cpu().numpy()
            except InputError as error:
                on_error(error)
                continue
            if (key := fingerprint(pixels)) not in seen:
                seen.add(key)
                yield _candidate(segmenter, index, pixels)

    with float32_inference(model.device):
        shortlist = heapq.nlargest(max(SHORTLIST, n), candidates(), key=lambda one: one.promise)
        return [images[index] for index in _pick(shortlist, segmenter.bank, n)]


def _candidate(segmenter: Segmenter, index: int, pixels: np.ndarray) -> Candidate:
    settings, bank, parts = segmenter.settings, segmenter.bank, []
    everywhere = Sample("", pixels, np.zeros(pixels.shape[:2], np.int16))
    for view in views_of(everywhere, settings, segmenter.encoder):
        encoding = segmenter.encoder.encode(view.image[None].to(segmenter.device), settings.levels)
        grids = encoding.embeddings, segmenter.believe(encoding).joined
        parts.append((*(grid[0].flatten(1).T for grid in grids), encoding.descriptors))
    cells, beliefs, descriptors = map(torch.cat, zip(*parts, strict=True))

    doubts = 1 + LEAST_DOUBT - beliefs.amax(dim=1).cpu()
    ladder = doubts.cumsum(0)
    doubted = torch.searchsorted(ladder, (torch.arange(DOUBTED) + 0.5) / DOUBTED * ladder[-1])
    others = torch.from_numpy(np.random.default_rng(0).integers(len(cells), size=OTHERS))
    cells = cells[torch.cat([doubted, others])]
    distances = cells[:DOUBTED].norm(dim=1)
    if len(bank.keys):
        distances = ops.knn(cells[:DOUBTED], bank.keys, 1)[0][:, 0]
    doubt = float(doubts.mean())
    promise = doubt * float(distances.square().mean())
    descriptor = F.normalize(descriptors.sum(0), dim=0)
    return Candidate(promise, index, F.normalize(cells), beliefs[doubted], doubt, descriptor)


def _pick(candidates: list[Candidate], bank: MemoryBank, count: int) -> list[int]:
    if not candidates:
        return []
    offers = torch.stack([_evidence(one.cells) for one in candidates])
    doubted, precision = _doubted(candidates), _precision(bank)
    descriptors = torch.stack([one.descriptor for one in candidates])
    twinned = (descriptors @ bank.descriptors.T >= TWINS).any(dim=1)
    gains = torch.cat([_gains(part, precision, doubted) for part in offers.split(FINALISTS)])

    free, picks = torch.ones_like(twinned), []
    for _ in range(min(count, len(candidates))):
        allowed = (free & ~twinned if (free & ~twinned).any() else free).nonzero()[:, 0]
        # Gains seldom rise, so only those that led when they were last found can lead now.
        finalists = allowed[gains[allowed].argsort(descending=True, stable=True)[:FINALISTS]]
        gains[finalists] = _gains(offers[finalists], precision, doubted)
        best = int(finalists[gains[finalists].argmax()])
        picks.append(candidates[best].index_)
        precision, free[best] = precision + offers[best].T @ offers[best], False
        twinned |= descriptors @ descriptors[best] >= TWINS
    return picks


def _evidence(cells: Tensor) -> Tensor:
    """An image's unit cells, scaled by what they teach. Those of one region share its errors."""
    alike = ((cells @ cells.T - 1) * LIKENESS).exp().mean(dim=1, keepdim=True)
    return cells * (WORTH / len(cells) / alike.sqrt()).sqrt()


def _precision(bank: MemoryBank) -> Tensor:
    """What the remembered images have taught, D×D."""
    precision = PRIOR * torch.eye(bank.keys.shape[1], device=bank.keys.device)
    for start, stop in bank.spans.tolist():
        if stop > start:
            step = -(-(stop - start) // (DOUBTED + OTHERS))
            cells = _evidence(F.normalize(bank.keys[start:stop:step]))
            precision.addmm_(cells.T, cells)
    return precision


def _doubted(candidates: list[Candidate]) -> Tensor:
    """The second moment of the doubted cells, D×D. Each class counts about the same."""
    cells = torch.cat([one.cells[:DOUBTED] for one in candidates])
    beliefs = torch.cat([one.beliefs for one in candidates])
    doubts = cells.new_tensor([one.doubt for one in candidates]).repeat_interleave(DOUBTED)
    return cells.T * (doubts * (beliefs @ (beliefs.mean(dim=0) + LEAST_SHARE).reciprocal())) @ cells


def _gains(offers: Tensor, precision: Tensor, doubted: Tensor) -> Tensor:
    """How much variance each offer would take from the doubted cells, by Woodbury's identity."""
    moves = offers @ precision.inverse()
    overlaps = moves @ offers.mT
    overlaps.diagonal(dim1=1, dim2=2).add_(1)
    moves = torch.linalg.solve_triangular(torch.linalg.cholesky(overlaps), moves, upper=False)
    return (moves @ doubted * moves).sum(dim=(1, 2))
