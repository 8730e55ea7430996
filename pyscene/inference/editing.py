"""Put labelled images into a model's memory, without training."""

import dataclasses
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.data import Dataset, fingerprint, known_fingerprint, match_classes, palette
from pyscene.data.log import log
from pyscene.errors import InputError
from pyscene.inference.inputs import FeatureMaps, check_bands, extract
from pyscene.inference.strategies import Strategy
from pyscene.model import ModelState, Segmenter
from pyscene.model.corrections import measure_errors, sample_errors
from pyscene.model.memory import BankFeatures, Memory, concatenate
from pyscene.model.segmenter import float32_inference


class Changes(list[str]):
    """The names under which ``Model.add`` remembers its images, as a list.

    Attributes:
        added: Those of images that are new to the model.
        corrected: Those of remembered images that got another mask.
        unchanged: Those that had been added with the very same mask before.
        new_classes: The classes that the model gained.
    """

    def __init__(self) -> None:
        self.added: list[str] = []
        self.corrected: list[str] = []
        self.unchanged: list[str] = []
        self.new_classes: list[str] = []


def add_images(
    segmenter: Segmenter, data: Dataset, kept: dict[str, FeatureMaps]
) -> tuple[ModelState, Changes]:
    state, memory = segmenter.state, segmenter.bank.memory
    settings, strategy = state.settings, Strategy.of(state.settings, state.backbone)
    check_bands(data, state.scaling)
    current = {memory.names[index]: index for index in memory.current()}
    name_of = {memory.fingerprints[index]: name for name, index in current.items()}
    taken, entries, drawn = set(state.memory.names), {}, set[int]()
    measure = _ErrorMeasure(segmenter, data) if state.decoder else None
    for name, image, labels in data:
        pixels = state.scaling.of_array(image)
        if not (views := strategy.views(pixels, labels, settings.added_tiles)):
            continue
        key = known_fingerprint(image, name_of)
        if name_of.get(key) in entries:
            log.warning("%s is a copy of %s, and its mask replaces that one's.", name, name_of[key])
        name = name_of.setdefault(key, f"{name}~{key[:8]}" if name in taken else name)
        taken.add(name)
        drawn.update(label for view in views for label in view.mask.unique().tolist())
        with float32_inference(segmenter.device):
            tiles = [view.image[None].to(segmenter.device) for view in views]
            maps = kept.get(fingerprint(image)) if kept else None
            features = [extract(segmenter.backbone, tile, [maps]) for tile in tiles]
            parts = (
                (f[0], view.mask, view.places) for f, view in zip(features, views, strict=True)
            )
            cells = BankFeatures.of(
                segmenter.heads, settings, max(settings.cells, settings.added_cells), parts
            )
            entries[name] = cells.entry(segmenter.heads, name, key, added=True)
            if measure:
                entries[name] = dataclasses.replace(
                    entries[name], **measure(pixels, labels, tiles, features)
                )
    if not entries:
        raise InputError("No pixel of these images has a label.")

    shown = torch.cat([entry.labels for entry in entries.values()]).unique().tolist()
    shown = sorted(drawn - {-1}) if measure else shown  # a decoder's errors hold parts of cells too
    if lost := [data.classes[label] for label in sorted(drawn - {-1, *shown})]:
        log.warning("Too small at this model's scale to be remembered: %s", ", ".join(lost))
    state, ids = _with_classes(state, data, shown)
    changes, memories = Changes(), [memory]
    changes.new_classes += state.classes[len(segmenter.state.classes) :]
    for name, entry in entries.items():
        entry = dataclasses.replace(entry, labels=ids[entry.labels.long()])
        if measure:
            entry = dataclasses.replace(
                entry, error_classes=measure.ids(ids)[entry.error_classes.long()]
            )
        changes.append(name)
        if name in current and _are_equal(memory.subset([current[name]]), entry):
            changes.unchanged.append(name)
        else:
            (changes.corrected if name in current else changes.added).append(name)
            memories.append(entry)
    return dataclasses.replace(state, memory=concatenate(memories)), changes


class _ErrorMeasure:
    """Finds a decoder's errors on new masks, with the model as it was before any was added.

    So an image's errors depend on no other added image. Classes that the model lacks get ids after
    its own for now, in the order of the dataset's.
    """

    def __init__(self, segmenter: Segmenter, data: Dataset) -> None:
        state = segmenter.state
        memory = state.memory.subset((~state.memory.added).nonzero()[:, 0].tolist())
        settings = dataclasses.replace(state.settings, decode=True)
        self.fitted = Segmenter(
            dataclasses.replace(state, memory=memory, settings=settings), segmenter.device
        )
        self.known, matched = len(state.classes), match_classes(data.classes, state.classes)
        self.labels = torch.tensor(
            [*(i if i >= 0 else self.known + n for n, i in enumerate(matched)), -1]
        )
        self.limit = min(max(settings.correction_cells // len(data), 16), settings.added_cells)

    def __call__(
        self, pixels: Tensor, labels: np.ndarray, tiles: list[Tensor], features: list[Tensor]
    ) -> dict[str, Any]:
        fitted, settings, parts = self.fitted, self.fitted.settings, []
        assert fitted.decoder
        views = Strategy.of(settings, fitted.backbone).views(
            pixels, labels, settings.added_tiles, fitted.decoder.cell
        )
        for view, tile, maps in zip(views, tiles, features, strict=True):
            beliefs = fitted.believe(encoding := fitted.encode(tile, maps))
            predicted = fitted.decode(
                beliefs.fused, beliefs.context, view.image[None].to(fitted.device)
            )[0]
            predicted = F.pad(
                predicted, (0, 0, 0, 0, 0, max(int(self.labels.max()) + 1 - self.known, 0))
            )
            assert encoding.cells is not None
            parts.append(
                measure_errors(
                    encoding.cells[0], predicted, self.labels[view.mask.long()].to(fitted.device)
                )
            )
        return sample_errors(parts, self.limit)

    def ids(self, of_data: Tensor) -> Tensor:
        """The lasting id for each of those used here."""
        return torch.cat([torch.arange(self.known, dtype=of_data.dtype), of_data.clamp_min(0)])


def _are_equal(first: Memory, second: Memory) -> bool:
    return all(
        getattr(first, key).equal(getattr(second, key))
        for key in ("added", "labels", "places", "errors")
    )


def _with_classes(state: ModelState, data: Dataset, shown: list[int]) -> tuple[ModelState, Tensor]:
    """The state with the new classes that are ``shown``, and its id for each class of ``data``."""
    classes, colors = list(state.classes), list(state.colors)
    ids = match_classes(data.classes, state.classes)
    for index in shown:
        if ids[index] < 0:
            ids[index], color = len(classes), data.colors[index]
            classes.append(data.classes[index])
            colors.append(palette(1, colors)[0] if color in colors else color)
    priors = F.pad(state.priors, (0, len(classes) - len(state.classes)))
    state = dataclasses.replace(state, classes=tuple(classes), colors=tuple(colors), priors=priors)
    return state, torch.tensor(ids, dtype=torch.int16)
