"""Put labelled images into a model's memory, without training."""

import dataclasses

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.data import Dataset, fingerprint, match_classes, palette
from pyscene.data.log import log
from pyscene.errors import InputError
from pyscene.inference.inputs import FeatureMaps, check_bands, extract
from pyscene.inference.strategies import Strategy
from pyscene.model import ModelState, Segmenter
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
    for name, image, labels in data:
        views = strategy.views(state.scaling.of_array(image), labels, settings.added_tiles)
        if not views:
            continue
        key = fingerprint(image)
        name = name_of.setdefault(key, f"{name}~{key[:8]}" if name in taken else name)
        taken.add(name)
        drawn.update(label for view in views for label in view.mask.unique().tolist())
        with float32_inference(segmenter.device):
            tiles = (view.image[None].to(segmenter.device) for view in views)
            features = (extract(segmenter.backbone, tile, [kept.get(key)])[0] for tile in tiles)
            parts = ((f, view.mask, view.places) for f, view in zip(features, views, strict=True))
            limit = max(settings.cells, settings.added_cells)
            cells = BankFeatures.of(segmenter.heads, settings, limit, parts)
            entries[name] = cells.entry(segmenter.heads, name, key, added=True)
    if not entries:
        raise InputError("No pixel of these images has a label.")

    shown = torch.cat([entry.labels for entry in entries.values()]).unique().tolist()
    if lost := [data.classes[label] for label in sorted(drawn - {-1, *shown})]:
        log.warning("Too small at this model's scale to be remembered: %s", ", ".join(lost))
    state, ids = _with_classes(state, data, shown)
    changes, memories = Changes(), [memory]
    changes.new_classes += state.classes[len(segmenter.state.classes) :]
    for name, entry in entries.items():
        entry = dataclasses.replace(entry, labels=ids[entry.labels.long()])
        changes.append(name)
        if name in current and _are_equal(memory.subset([current[name]]), entry):
            changes.unchanged.append(name)
        else:
            (changes.corrected if name in current else changes.added).append(name)
            memories.append(entry)
    return dataclasses.replace(state, memory=concatenate(memories)), changes


def _are_equal(first: Memory, second: Memory) -> bool:
    return all(
        getattr(first, key).equal(getattr(second, key)) for key in ("added", "labels", "places")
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
