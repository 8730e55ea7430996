"""Put labelled images into a memory, without training."""

import dataclasses
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.backbones import Encoder
from pyscene.data import Dataset, fingerprint, match_classes, palette
from pyscene.data.log import log
from pyscene.devices import mixed_precision
from pyscene.model.memory import Memory, cell_labels, concatenate, memorise, thin
from pyscene.model.serialization import ModelState
from pyscene.model.settings import Settings
from pyscene.model.views import View, views_of


def remember(
    encoder: Encoder, settings: Settings, name: str, pixels: str, views: Iterable[View]
) -> Memory:
    """The memory of one image, whose fingerprint is ``pixels``."""
    device, parts = next(encoder.parameters()).device, []
    for view in views:
        with torch.no_grad(), mixed_precision(device):  # the keys are rounded to int8 anyway
            encoding = encoder.encode(view.image[None].to(device), settings.levels)
        labels = cell_labels(view.mask, encoder.cell).flatten()
        keys = encoding.embeddings[0].flatten(1).T.float()
        parts.append((encoding.descriptors, keys, labels, view.places))
    descriptors, keys, labels, places = (torch.cat(part).cpu() for part in zip(*parts, strict=True))
    kept = thin(labels, settings.cells)
    descriptor = F.normalize(descriptors.sum(dim=0), dim=0)
    return memorise(name, pixels, descriptor, keys[kept], labels[kept], places[kept])


def with_images(
    contents: ModelState, encoder: Encoder, data: Dataset
) -> tuple[ModelState, list[str]]:
    """The contents with these images remembered, and the names that they have there."""
    memory, settings = contents.memory, contents.settings
    settings = dataclasses.replace(settings, cells=max(settings.cells, settings.added_cells))
    name_of = dict(zip(memory.fingerprints, memory.names, strict=True))
    taken, parts, drawn = set(memory.names), {}, set[int]()
    for sample in data:
        if not (views := views_of(sample, settings, encoder)):
            continue
        pixels = fingerprint(sample.image)
        fresh = f"{sample.name}~{pixels[:8]}" if sample.name in taken else sample.name
        name = name_of.setdefault(pixels, fresh)
        taken.add(name)
        parts[name] = remember(encoder, settings, name, pixels, views)
        drawn.update(label for view in views for label in view.mask.unique().tolist())

    new = concatenate(list(parts.values()))
    shown = new.labels.unique().tolist()
    if lost := [data.classes[label] for label in sorted(drawn - {-1, *shown})]:
        log.warning("Too small at this model's scale to be remembered: %s", ", ".join(lost))
    contents, ids = _with_classes(contents, data, shown)
    new = dataclasses.replace(new, labels=ids[new.labels.long()], added=~new.added)
    # The same pixels may have been fitted under several names, and the new mask replaces them all.
    outdated = {
        name
        for name, pixels in zip(memory.names, memory.fingerprints, strict=True)
        if name_of[pixels] in parts
    }
    memory = concatenate([memory.without(outdated), new])
    return dataclasses.replace(contents, memory=memory), list(parts)


def _with_classes(
    contents: ModelState, data: Dataset, shown: list[int]
) -> tuple[ModelState, Tensor]:
    """The contents with the new classes that are ``shown``, and our id for each of data's."""
    classes, colors = list(contents.classes), list(contents.colors)
    ids = match_classes(data.classes, contents.classes)
    for index in shown:
        if ids[index] < 0:
            ids[index], color = len(classes), data.colors[index]
            classes.append(data.classes[index])
            colors.append(palette(1, colors)[0] if color in colors else color)
    shares = F.pad(contents.shares, (0, len(classes) - len(contents.classes)))
    contents = dataclasses.replace(
        contents, classes=tuple(classes), colors=tuple(colors), shares=shares
    )
    return contents, torch.tensor(ids, dtype=torch.int16)
