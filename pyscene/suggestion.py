"""Which unlabelled images would teach a model the most.

Every image puts forward some of its cells, mostly ones that the model doubts. A cell is served by
the nearest labelled cell, at first one of the memory. We pick, again and again, the image whose
own cells would serve the doubted ones best. So an image counts if it is doubted, far from the
memory and like many others; and once it is picked, its near-duplicates have nothing left to add.
Each class counts about the same, as it does in the mean IoU.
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
from pyscene.model.labeller import Labeller, float32_inference
from pyscene.model.photos import as_photo
from pyscene.model.views import views_of

DOUBTED, OTHERS = 48, 48
"""Cells that an image puts forward."""
SHORTLIST, JURY = 4096, 8192
"""The most images that are compared, and the most doubted cells that they are compared on."""
TWINS = 0.985
"""Images whose descriptors have this cosine are as good as the same."""
LEAST_DOUBT = 0.2
"""Added to every cell's, since a model of few images is often sure and wrong."""
LEAST_SHARE = 0.005
"""Added to every class's, so that a stray label does not decide."""


class Candidate(NamedTuple):
    promise: float
    """How doubtful and how new it is by itself."""
    index_: int
    cells: Tensor
    """The doubted ones come first."""
    distances: Tensor
    """Of each doubted cell, to the memory."""
    beliefs: Tensor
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
    labeller, seen = model._labeller(model.device), set(model.fingerprints.values())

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
                yield _candidate(labeller, index, pixels)

    with float32_inference(model.device):
        shortlist = heapq.nlargest(max(SHORTLIST, n), candidates(), key=lambda one: one.promise)
        return [images[index] for index in _pick(shortlist, labeller.bank.descriptors, n)]


def _candidate(labeller: Labeller, index: int, pixels: np.ndarray) -> Candidate:
    settings, bank, parts = labeller.settings, labeller.bank, []
    everywhere = Sample("", pixels, np.zeros(pixels.shape[:2], np.int16))
    for view in views_of(everywhere, settings, labeller.encoder):
        encoding = labeller.encoder.encode(view.image[None].to(labeller.device), settings.levels)
        grids = encoding.embeddings, labeller.believe(encoding).joined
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
    return Candidate(
        promise,
        index,
        cells,
        distances,
        beliefs[doubted],
        doubt,
        F.normalize(descriptors.sum(0), dim=0),
    )


def _pick(candidates: list[Candidate], remembered: Tensor, count: int) -> list[int]:
    if not candidates:
        return []
    each = min(max(JURY // len(candidates), 1), DOUBTED)
    seats = ((torch.arange(each) + 0.5) / each * DOUBTED).long()
    jury = torch.cat([one.cells[seats] for one in candidates])
    served = torch.cat([one.distances[seats] for one in candidates]) ** 2
    doubts = jury.new_tensor([one.doubt for one in candidates]).repeat_interleave(each)
    beliefs = torch.cat([one.beliefs[seats] for one in candidates])
    doubts *= beliefs @ (beliefs.mean(dim=0) + LEAST_SHARE).reciprocal()
    offers = torch.stack([ops.knn(jury, one.cells, 1)[0][:, 0] for one in candidates]) ** 2

    descriptors = torch.stack([one.descriptor for one in candidates])
    twinned = (descriptors @ remembered.T >= TWINS).any(dim=1)
    free, picks = torch.ones_like(twinned), []
    for _ in range(min(count, len(candidates))):
        gains = (served - offers).clamp_min_(0) @ doubts
        allowed = free & ~twinned if (free & ~twinned).any() else free
        best = int(gains.where(allowed, -1).argmax())
        picks.append(candidates[best].index_)
        served, free[best] = served.minimum(offers[best]), False
        twinned |= descriptors @ descriptors[best] >= TWINS
    return picks
