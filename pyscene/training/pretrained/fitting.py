"""The stages of a fit: features, the head and the metric, the join, and the memory."""

import dataclasses
import hashlib
from collections.abc import Collection, Iterator
from contextlib import closing

import numpy as np
import torch

from pyscene.backbones import Backbone, PretrainedEncoder
from pyscene.data import Dataset, fingerprint
from pyscene.data.dataset import Entry
from pyscene.data.parallel import attempt_all
from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.model import Settings
from pyscene.model.serialization import ModelState
from pyscene.training.cache import FeatureCache
from pyscene.training.cross_validation import Folds
from pyscene.training.pretrained.config import PretrainedConfig
from pyscene.training.pretrained.samples import Extractor
from pyscene.training.pretrained.training import PretrainedTraining
from pyscene.training.scales import at_fixed_scale, choose_scale
from pyscene.training.trainer import Trainer
from pyscene.training.tuning import FusionTuner

SIDE = 32
"""Cells along a scene's short side, or along a tile's."""
MEMORY_CELLS = 72_000
"""The memory's budget, about 7 MB. It is shared evenly among the images."""
MIN_CELLS, MAX_CELLS = 16, 512
CANDIDATES = 16_000
"""Cells that the exemplars bring to a vote."""
SMALL_OBJECTS = {"spread": 0.0, "smoothing": 0.25}
"""A fixed scale is for objects of a few cells, whose outlines spreading would blur."""


def fit_on_backbone(
    data: Dataset,
    settings: Settings,
    recipe: PretrainedConfig,
    trainer: Trainer,
    checkpoint: StrPath | None,
    given: Collection[str],
) -> ModelState:
    """``given`` names the settings that the user chose, which are not fitted."""
    hidden = settings.architecture["hidden"]
    if not isinstance(hidden, int) or hidden < 1 or not settings.metric_size:
        raise InputError("The settings hidden and metric_size must be whole numbers, 1 or more.")
    backbone = Backbone(str(settings.architecture["backbone"]))
    settings = _completed(settings, data, backbone, given)
    encoder = PretrainedEncoder(backbone, len(data.classes), hidden, settings.metric_size)
    extractor = Extractor(encoder.to(trainer.device), settings, recipe, len(data))
    folds = Folds(len(data), extractor.tiles, len(data.classes), trainer.seed)

    key = _key(data, extractor, trainer.seed) if checkpoint else ""
    with closing(FeatureCache(checkpoint, key)) as cache:
        waiting = range(len(cache), len(data))
        for index in trainer.progress.track(waiting, description="Features"):
            rng = np.random.default_rng([trainer.seed, index])
            cache.append(extractor(data[index], folds.examined[index], rng))

        school = PretrainedTraining(cache, data.names, folds, extractor, trainer)
        held_out = {}
        if trials := [trial for fold in folds.used for trial in school.fit_fold(fold)]:
            task = trainer.progress.add_task("Fusion", total=None)
            settings, ious = FusionTuner(trials, settings, school.shares, given).fit()
            trainer.progress.update(task, total=1, completed=1)
            held_out = dict(_measured(data.classes, ious))
        del trials
        memory = school.fit_final()

    training = {"held_out": held_out}
    return ModelState(
        settings, data.classes, data.colors, encoder.cpu(), school.shares, memory, training
    )


def _completed(
    settings: Settings, data: Dataset, backbone: Backbone, given: Collection[str]
) -> Settings:
    """The settings with all that depends on the data or on the backbone."""
    short_side, scale = settings.short_side or SIDE * backbone.cell, settings.scale
    if not {"scale", "short_side"} & set(given):
        scale = choose_scale(data, short_side, backbone.cell)
    cells = settings.cells or min(max(MEMORY_CELLS // len(data), MIN_CELLS), MAX_CELLS)
    named = {"backbone": backbone.name, "weights": backbone.weights}
    settings = dataclasses.replace(
        settings,
        architecture=settings.architecture | named,
        short_side=short_side,
        metric_size=min(settings.metric_size, backbone.width),
        cells=cells,
        exemplars=settings.exemplars if "exemplars" in given else -(-CANDIDATES // cells),
    )
    if not scale:
        return settings
    changes = {name: value for name, value in SMALL_OBJECTS.items() if name not in given}
    settings = dataclasses.replace(settings, **changes)  # type: ignore[arg-type]
    return at_fixed_scale(settings, scale, backbone.cell, len(data), given)


def _key(data: Dataset, extractor: Extractor, seed: int) -> str:
    """A digest of all that the features' records depend on."""

    def digest(entry: Entry) -> str:
        _, image, labels = entry.read()
        return fingerprint(image) + fingerprint(labels)

    settings, recipe = extractor.settings, extractor.recipe
    parts = (
        list(attempt_all(digest, data.entries)),
        (settings.architecture["weights"], settings.short_side, settings.scale),
        (settings.cells, settings.levels, seed, recipe.zoom, recipe.flip),
        (extractor.tiles, extractor.views, extractor.lessons, len(data.classes)),
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _measured(classes: tuple[str, ...], ious: torch.Tensor) -> Iterator[tuple[str, float]]:
    for name, iou in zip(classes, ious.tolist(), strict=True):
        if iou >= 0:  # NaN is not
            yield name, round(iou, 4)
