"""Run a model over unlabelled images, and rank them."""

import dataclasses
import heapq
import math
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor

from pyscene.active_learning.cache import EncodingCache
from pyscene.active_learning.design import SHORTLIST, Candidate, pick
from pyscene.data import known_fingerprint
from pyscene.data.log import log
from pyscene.data.tree import list_files, pictures
from pyscene.devices import Device
from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.inference import Features, Model, load
from pyscene.inference.inputs import as_photo, extract
from pyscene.inference.strategies import Strategy
from pyscene.model import Segmenter, Settings
from pyscene.model.fusion import Fusion
from pyscene.model.heads import Encoding
from pyscene.model.propagation import neighbour_graph
from pyscene.model.segmenter import float32_inference

LEAST_CELLS = 256
"""Of a tile, to sample from. Their vote is most of what a cached image costs."""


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
    # Logits are smoothed before they are cached. Without a decoder, added images overrule them.
    plain = dataclasses.replace(model.settings, spread=0, smoothing=0, decode=False)
    segmenter = Segmenter(dataclasses.replace(model.state, settings=plain), model.device)
    cache, seen = EncodingCache(model.state, model.device.type), set(model.fingerprints.values())

    def candidates() -> Iterator[Candidate]:
        console = Console(stderr=True)
        quiet = not (progress and console.is_terminal)
        shown = track(images, "Ranking", console=console, transient=True, disable=quiet)
        for index, image in enumerate(shown):
            encode = partial(_encode, segmenter, model.settings, image)
            is_file = isinstance(image, str | os.PathLike)
            try:
                found = cache.get(Path(image), encode) if is_file else encode()
            except InputError as error:
                on_error(error)
                continue
            if (key := bytes(found["fingerprint"].tolist()).decode()) not in seen:
                seen.add(key)
                parts = (found[name].to(model.device).float() for name in Encoding._fields[:3])
                fused = segmenter.believe(encoding := Encoding(*parts)).fused
                yield Candidate.of(index, encoding, fused, segmenter.bank)

    with float32_inference(model.device):
        shortlist = heapq.nlargest(max(SHORTLIST, n), candidates(), key=lambda one: one.priority)
        cache.prune()
        return [images[index] for index in pick(shortlist, segmenter.bank, n)]


def _encode(segmenter: Segmenter, settings: Settings, image: Any) -> dict[str, Tensor]:
    """An image's fingerprint, and the smoothed encoding of a sparser grid of each tile's cells."""
    state, parts = segmenter.state, []
    kept = image if isinstance(image, Features) else Features(image)
    if isinstance(image, str | os.PathLike):
        state.scaling.check(kept.image.shape[2], kept.band_names, str(image))
    pixels, fusion = as_photo(kept, state.scaling).pixels, Fusion(settings, state.priors)
    everywhere = np.zeros(pixels.shape[1:], np.int16)
    strategy = Strategy.of(settings, state.backbone)
    for view in strategy.views(pixels, everywhere, settings.added_tiles):
        tile = view.image[None].to(segmenter.device)
        features = extract(segmenter.backbone, tile, [kept.maps if kept is image else None])
        logits, embeddings, descriptors, affinity, _ = segmenter.encode(tile, features)
        graph = neighbour_graph(affinity, settings) if settings.spread else None
        step = max(math.isqrt(logits[0, 0].numel() // LEAST_CELLS), 1)
        grids = fusion.smooth_logits(logits, graph), embeddings
        parts.append([*(grid[..., ::step, ::step] for grid in grids), descriptors])
    tensors = (torch.cat(part).cpu().half().contiguous() for part in zip(*parts, strict=True))
    known = known_fingerprint(kept.image, state.memory.fingerprints)
    key = torch.tensor(list(known.encode()), dtype=torch.uint8)
    return dict(zip(Encoding._fields, tensors, strict=False)) | {"fingerprint": key}
