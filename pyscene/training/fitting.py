"""The one fit: complete the settings, cache the images, train, remember, and tune."""

import dataclasses
import hashlib
from collections.abc import Collection, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress

from pyscene.backbones.convnet import folded
from pyscene.data import Dataset, as_dataset, fingerprint
from pyscene.data.dataset import Entry
from pyscene.data.names import printable
from pyscene.data.parallel import attempt_all
from pyscene.devices import Device, choose_device
from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.inference import Model
from pyscene.inference.inputs import FeatureMaps, check_bands, unwrap_features
from pyscene.inference.strategies import Strategy
from pyscene.model import ModelState, Segmenter
from pyscene.model.memory import BankFeatures, concatenate
from pyscene.model.scaling import BandScaling
from pyscene.training.bands import fit_scaling
from pyscene.training.base import Predictions, Training
from pyscene.training.cache import FeatureCache, unflatten
from pyscene.training.cross_validation import ValidationSample
from pyscene.training.presets import PRESETS
from pyscene.training.report import report
from pyscene.training.trainer import Trainer
from pyscene.training.tuning import FoldPrediction, FusionTuner


def fit(
    data: Any,
    *,
    preset: str = "dinov2",
    classes: Sequence[str] | None = None,
    bands: Sequence[int | str] | None = None,
    epochs: int | None = None,
    scale: float | None = None,
    seed: int = 0,
    device: Device = None,
    checkpoint: StrPath | None = None,
    progress: bool = True,
    **settings: Any,
) -> Model:
    """Train a segmentation model on labelled images, and remember them.

    Args:
        data: A dataset, a path that ``open_dataset`` reads, a list of those to join by class
            name, or (image, labels) pairs. An image is H×W or H×W×C of any real type, or
            ``Features``. Labels are H×W, and -1 is unlabelled.
        preset: "dinov2" learns from a few images on pretrained features; "dinov2-fast" labels
            sooner, and "dinov2-best" trains a larger model for longer. "paper", "paper-2015",
            "context" and "context-multiscale" train the papers' networks from scratch.
        classes: The class names of the pairs' labels.
        bands: The spectral bands to use, as indices from 0 or as names. By default all.
        epochs: How long to train; by default the preset's.
        scale: Enlarge every image by this (1 keeps its pixels) and work in tiles. 0 sees each
            scene whole. By default "dinov2" chooses.
        seed: On a CPU, the same seed, data, machine and number of threads give the same model.
        device: By default a GPU that the kernels were built for, else the CPU.
        checkpoint: A file that is written as training goes, and resumed from if it exists.
        progress: Whether to show progress, and at the end a report, on standard error.
        **settings: Changes to the preset; docs/settings.md lists them.

    Returns:
        A ``Model``.

    Example:
        >>> import pyscene, skimage.data
        >>> image = skimage.data.coins()[:64, :128]
        >>> pyscene.fit([(image, image > 140)], classes=["table", "coin"], preset="paper", epochs=1)
        <Model: 2 classes, 1 remembered image>
    """
    if preset not in PRESETS:
        raise InputError(f"The presets are {', '.join(PRESETS)}; there is no {preset!r}.")
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"The seed must be a whole number, 0 or more, not {seed!r}.")
    given = {k: v for k, v in [("epochs", epochs), ("scale", scale)] if v is not None} | settings
    chosen, device = PRESETS[preset].changed(**given), choose_device(device)
    data, kept = unwrap_features(data)
    data = as_dataset(data, classes=classes)
    check_bands(data, scaling := fit_scaling(data, bands))

    with (
        Progress(console=Console(stderr=True), disable=not progress, transient=True) as bars,
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.autocast(device.type, enabled=False),
    ):
        torch.default_generator.manual_seed(seed)
        training = chosen.training(
            chosen.settings, chosen.config, data, scaling, given, seed, device
        )
        key = _key(data, training, scaling, seed) if checkpoint else ""
        with closing(FeatureCache(checkpoint, key)) as cache:
            trainer = Trainer(seed, device, cache, bars)
            state = Fit(data, scaling, training, trainer, kept).run(given)

    record = {
        "preset": preset,
        "seed": seed,
        "images": len(state.memory.names),
        **vars(chosen.config),
    }
    model = Model(dataclasses.replace(state, training=record | state.training), device)
    for line in report(model, data[0].image) if progress else ():
        bars.console.out(printable(line), highlight=False)
    return model


@dataclasses.dataclass
class Fit:
    data: Dataset
    scaling: BandScaling
    training: Training
    trainer: Trainer
    kept: dict[str, FeatureMaps]

    def run(self, given: Collection[str]) -> ModelState:
        """``given`` names the settings that the user chose, which are not tuned."""
        self.fingerprints = self.cache_images()
        self.training.prepare(self.trainer, list(self.fingerprints))
        predictions: Predictions = {}
        for fold in self.training.folds.used:
            self.predict(fold, predictions)
        state = self.fit_without(None)
        assert state
        if not (plain := [one for folds in predictions.values() for one in folds if one.weight]):
            return state
        task = self.trainer.progress.add_task("Tuning", total=None)
        tuner = FusionTuner(plain, state.settings, state.priors, given)
        settings, coarse = tuner.fit()
        self.trainer.progress.remove_task(task)
        state = dataclasses.replace(state, settings=settings)
        state, decoded = self.training.add_decoder(self.trainer, state, tuner, predictions)
        is_estimate = self.training.folds.by_image and tuner.has_whole_masks()
        ious = coarse if decoded is None else decoded
        pairs = zip(self.data.classes, ious.tolist(), strict=True)
        held_out = {name: round(iou, 4) for name, iou in pairs if iou >= 0 and is_estimate}
        return dataclasses.replace(state, training={"held_out": held_out})

    def cache_images(self) -> dict[int, str]:
        """Write the records that are missing. Returns the fingerprint of each labelled image."""
        training, cache, fingerprints = self.training, self.trainer.cache, {}
        strategy = Strategy.of(training.settings, training.backbone)
        for index in self.trainer.progress.track(range(len(self.data)), description="Images"):
            if (name := f"image {index}") not in cache:
                (_, image, labels), record = self.data[index], {}
                if labels.max() >= 0:
                    pixels = self.scaling.of_array(image)
                    views = partial(strategy.views, pixels, labels, training.tiles)
                    key, rng = fingerprint(image), np.random.default_rng([self.trainer.seed, index])
                    record = training.record(index, views, self.kept.get(key), rng)
                    record["fingerprint"] = torch.tensor(list(key.encode()), dtype=torch.uint8)
                cache.write(name, record)
            for codes in cache.read(name, "fingerprint").values():
                fingerprints[index] = bytes(codes.tolist()).decode()
        if not fingerprints:
            raise InputError("No pixel with data has a label.")
        return fingerprints

    def fit_without(self, fold: int | None) -> ModelState | None:
        """Train and build the memory, on all but one fold's cells."""
        training, data, names, entries = self.training, self.data, self.data.names, []
        if not (trained := training.train(self.trainer, fold)):
            return None
        heads, priors = trained
        ready = folded(heads, self.trainer.device)
        for index, key in self.fingerprints.items():
            cells = training.bank_features(index)
            if fold is not None:
                kept = training.folds.of(index, cells.places) != fold
                cells = BankFeatures(
                    cells.features[kept], cells.labels[kept], cells.places[kept], cells.pooled
                )
            if len(cells.labels):
                entries.append(cells.entry(ready, names[index], key))
        parts = data.classes, data.colors, self.scaling, training.backbone, heads.cpu(), priors
        return ModelState(training.settings, *parts, concatenate(entries), {}) if entries else None

    def predict(self, fold: int, predictions: Predictions) -> None:
        """Label a fold's views with a model that was fitted without it."""
        folds = self.training.folds
        images = [index for index in self.fingerprints if folds.holds(index, fold)]
        if images and (state := self.fit_without(fold)):
            segmenter = Segmenter(state, self.trainer.device)
            for index in images:
                for number, fields in enumerate(unflatten(self.trainer.cache, index, "validation")):
                    sample = ValidationSample(**fields)
                    held = folds.of(index, sample.places) == fold
                    for one in FoldPrediction.of(segmenter, sample, held):
                        predictions.setdefault((number, index), []).append(one)


def _key(data: Dataset, training: Training, scaling: BandScaling, seed: int) -> str:
    """A digest of all that the images' records depend on."""

    def digest(entry: Entry) -> str:
        _, image, labels = entry.read()
        return fingerprint(image) + fingerprint(labels)

    settings = training.settings
    parts = list(attempt_all(digest, data.entries)), len(data.classes), scaling, seed, training.key
    return hashlib.sha256(repr((parts, settings.short_side, settings.scale)).encode()).hexdigest()
