"""Run a frozen backbone over the images once, and train the heads on what is kept of that."""

import copy
import dataclasses
import statistics
from collections.abc import Callable, Collection, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.backbones import PretrainedBackbone
from pyscene.data import Dataset
from pyscene.devices import has_bfloat16
from pyscene.errors import InputError
from pyscene.inference.inputs import FeatureMaps, extract
from pyscene.inference.strategies import Strategy, View
from pyscene.model import ModelState, Segmenter, Settings
from pyscene.model.heads import Heads, PretrainedHeads
from pyscene.model.memory import BankFeatures
from pyscene.model.resize import resize_image, resize_labels
from pyscene.model.scaling import BandScaling
from pyscene.training.base import Predictions, Training
from pyscene.training.cache import flatten, unflatten
from pyscene.training.cross_validation import FOLDS, POINTS, Folds, ValidationSample
from pyscene.training.pretrained.classifier import train_classifier
from pyscene.training.pretrained.config import PretrainedConfig
from pyscene.training.pretrained.decoder import DecoderView, decoder_options
from pyscene.training.pretrained.decoding import fit_decoder, fit_decoder_to_strokes
from pyscene.training.pretrained.metric import MetricTrainer
from pyscene.training.pretrained.samples import BalancedSampler, PatchSamples, augmented
from pyscene.training.pretrained.scale_search import choose_scale
from pyscene.training.scales import for_tiles
from pyscene.training.trainer import Trainer
from pyscene.training.tuning import FusionTuner

SIDE = 32
"""Cells along a scene's short side, or along a tile's."""
MEMORY_CELLS, MIN_CELLS, MAX_CELLS = 72_000, 16, 512
"""The memory's budget, about 7 MB, and the least and the most that one image gets of it."""
CANDIDATES = 16_000
"""Cells that the exemplars bring to a vote."""
MAX_VIEWS = 8
"""The most that one image is augmented to."""
TILES, MIN_TILES = 160, 2
"""At a fixed scale, the tiles that the images share, and the fewest that each is given."""
MAX_SAMPLES = 512
"""Cells of one view to train on. The rest are much like them."""
UNLABELLED, STATISTICS_CELLS = 16, 16_000
"""Cells drawn whatever their labels, for the features' statistics: of each view, and in all."""
STROKE_VIEWS = 32
"""The most views whose strokes are completed for the decoder."""
GAINS, BAND_GAIN = (0.4, 0.5, 0.5, 1.0), 0.5
"""The deviation that each layer's features get. Early ones overfit, so they count for less.

The spectral bands together get as much length as the last layer times the second number.
"""


class PretrainedTraining(Training):
    def __init__(
        self,
        settings: Settings,
        config: PretrainedConfig,
        data: Dataset,
        scaling: BandScaling,
        given: Collection[str],
        seed: int,
        device: torch.device,
    ) -> None:
        architecture, count = settings.architecture, len(data)
        hidden = architecture["hidden"]
        if not isinstance(hidden, int) or min(hidden, settings.metric_size) < 1:
            raise InputError(
                "The settings hidden and metric_size must be whole numbers, 1 or more."
            )
        self.backbone = backbone = PretrainedBackbone.named(str(architecture["backbone"]))
        short_side, scale = settings.short_side or SIDE * backbone.cell, settings.scale
        if not {"scale", "short_side"} & set(given):
            scenes = dataclasses.replace(settings, short_side=short_side)
            scale = choose_scale(data, scaling, scenes, backbone, device)
        cells = settings.cells or min(max(MEMORY_CELLS // count, MIN_CELLS), MAX_CELLS)
        settings = dataclasses.replace(
            settings,
            architecture=architecture | backbone.source,
            short_side=short_side,
            scale=scale,
            metric_size=min(settings.metric_size, backbone.channels[-1]),
            cells=cells,
            exemplars=settings.exemplars if "exemplars" in given else -(-CANDIDATES // cells),
        )
        self.settings = settings = for_tiles(settings, backbone.cell, count, given)
        self.decoder_cell = 0
        if config.decoder_steps:
            shapes = (data[index].labels.shape for index in range(0, count, -(-count // 5)))
            step = statistics.median(
                Strategy.of(settings, backbone).grids(shape)[0].step for shape in shapes
            )
            settings.architecture["decoder"] = decoder_options(
                min(step, config.decoder_cell), len(data.classes)
            )
            self.decoder_cell = settings.architecture["decoder"]["cell"]
        self.config, self.device, self.num_classes = config, device, len(data.classes)
        channels = [*backbone.channels, scaling.planes - 3]
        self.heads = PretrainedHeads(
            channels, self.num_classes, settings.metric_size, settings.architecture
        )
        self.heads.to(device).requires_grad_(False)

        self.tiles = max(TILES // count, MIN_TILES, config.views) if scale else 1
        self.views = config.views or min(max(config.few_views // count, 1), MAX_VIEWS)
        views = count * max(self.views, self.tiles)
        room = config.feature_megabytes * 10**6 // (2 * sum(channels))
        self.limit = min(max(room // views, 1), MAX_SAMPLES)
        self.capacity = self.limit * views
        self.folds = Folds(count, self.tiles, self.num_classes, seed)
        sampling = self.tiles, self.views, self.limit, config.zoom, config.flip, settings.thinning
        self.key = backbone.identity, settings.cells, settings.levels, sampling, self.decoder_cell

    def record(
        self,
        index: int,
        views: Callable[..., list[View]],
        kept: FeatureMaps | None,
        rng: np.random.Generator,
    ) -> dict[str, Tensor]:
        settings, backbone = self.settings, self.backbone.on(self.device)
        plain, validated = views(), self.folds.validated[index]
        details = views(self.decoder_cell) if validated and self.decoder_cell else []
        every, details = self._with_augmented(plain, details, rng)
        maps = []
        for number, view in enumerate(every):
            known = kept if number < len(plain) else None
            features = extract(backbone, view.image[None].to(self.device), [known])
            maps.append(features[0].to("cpu", torch.float16))
        grids = [features.permute(1, 2, 0) for features in maps]
        parts = [(features, v.mask, v.places) for features, v in zip(maps, plain, strict=False)]
        samples = [
            PatchSamples.of(*pair, self.limit, settings.thinning)
            for pair in zip(every, grids, strict=True)
        ]
        scored = [*plain, *(view._replace(weight=0) for view in every[len(plain) : len(details)])]
        validation = list(map(_validation_sample, scored, grids)) if validated else []
        details = [view._replace(image=view.image.permute(1, 2, 0)) for view in details]
        area = sum((view.mask >= 0).sum() for view in plain) / torch.tensor([backbone.cell**2])
        cells = torch.cat([grid.flatten(0, 1) for grid in grids])
        layout = torch.stack([F.adaptive_avg_pool2d(m[::8].float(), 4) for m in maps[: len(plain)]])
        return {
            "unlabelled": cells[rng.integers(len(cells), size=UNLABELLED * len(every))],
            "area": area,
            "layout": layout.mean(dim=0).flatten().half(),
            **flatten("samples", samples),
            **flatten("bank", [BankFeatures.of(self.heads, settings, settings.cells, parts)]),
            **flatten("validation", validation),
            **flatten("detail", details),
        }

    def _with_augmented(
        self, plain: list[View], details: list[View], rng: np.random.Generator
    ) -> tuple[list[View], list[View]]:
        """``details`` are the same views at the decoder's resolution, and are augmented alike."""
        every, details, cell = list(plain), list(details), self.backbone.cell
        zoom, unit = self.config.zoom, self.backbone.multiple // cell
        for turn in range(self.views - len(plain)):
            number, flip = rng.integers(len(plain)), self.config.flip and turn % 2 == 0
            same = copy.deepcopy(rng)
            view = augmented(plain[number], zoom, flip, cell, unit, rng)
            if view.mask.max() < 0:
                continue
            every.append(view)
            if details:
                details.append(
                    augmented(details[number], zoom, flip, self.decoder_cell, unit, same)
                )
        return every, details

    def prepare(self, trainer: Trainer, images: Sequence[int]) -> None:
        self.cache = cache = trainer.cache

        def read(key: str, limit: int | None = None) -> list[Tensor]:
            return [cache.read(f"image {index}", key)[""][:limit].clone() for index in images]

        self.folds.group(list(images), torch.stack(read("layout")))
        self.area = float(torch.cat(read("area")).sum())
        sample = torch.cat(read("unlabelled", -(-STATISTICS_CELLS // len(images))))
        sample = sample[:: -(-len(sample) // (2 * STATISTICS_CELLS))].to(self.device, torch.float32)
        heads = self.heads
        *layers, bands = (sample - sample.mean(dim=0)).split(heads.channels, dim=1)
        gains = [
            (gain / layer.square().mean().sqrt().clamp_min(1e-2)).expand(layer.shape[1])
            for gain, layer in zip(GAINS, layers, strict=True)
        ]
        length = BAND_GAIN * (heads.channels[-2] / max(bands.shape[1], 1)) ** 0.5
        gains.append(length / bands.square().mean(dim=0).sqrt().clamp_min(1e-2))
        heads.mean.copy_(sample.mean(dim=0).half())
        heads.gain.copy_(torch.cat(gains).half())
        self.metric = MetricTrainer(heads.standardise(sample), self.settings.metric_size)

        features = torch.empty(self.capacity, len(heads.mean), dtype=torch.float16)
        rest, filled = [], 0
        for index in images:
            for part in (PatchSamples(**fields) for fields in unflatten(cache, index, "samples")):
                rows = slice(filled, filled := filled + len(part.labels))
                features[rows] = heads.standardise(part.features.to(self.device))
                rest.append((*part[1:], self.folds.of(index, part.places)))
        *others, self.sample_folds = map(torch.cat, zip(*rest, strict=True))
        self.samples = PatchSamples(features[:filled], *others)

    def train(self, trainer: Trainer, fold: int | None) -> tuple[Heads, Tensor] | None:
        allowed = self.sample_folds != (-1 if fold is None else fold)
        if not allowed.any():
            return None
        sampler = BalancedSampler(self.samples, allowed, self.num_classes)
        heads = copy.deepcopy(self.heads)
        name = "" if fold is None else f" without fold {fold + 1}"
        heads.head = train_classifier(
            sampler, heads, self.area, self.config, trainer, f"Head{name}"
        )
        heads.metric.weight.copy_(self.metric.train(sampler, self.config, trainer, f"Metric{name}"))
        return heads.half(), sampler.areas / sampler.areas.sum()  # as the model's file holds it

    def bank_features(self, image: int) -> BankFeatures:
        return BankFeatures(**unflatten(self.cache, image, "bank")[0])

    def add_decoder(
        self, trainer: Trainer, state: ModelState, tuner: FusionTuner, predictions: Predictions
    ) -> tuple[ModelState, Tensor | None]:
        if not self.decoder_cell:
            return state, None
        final, beliefs = None if tuner.has_whole_masks() else Segmenter(state, self.device), []
        del self.samples  # the views take their place in memory
        dtype = torch.bfloat16 if has_bfloat16(self.device) else torch.float16
        views, held, plain, room = [], [], [], self.config.feature_megabytes * 1.5e6
        images = sorted({image for _, image in predictions})
        # A quarter of the images validate the decoder. They lie in one fold, as do near-duplicates.
        first = next(f for f in self.folds.used if any(self.folds.holds(i, f) for i in images))
        quarter = [i for i in images if self.folds.holds(i, first)]
        quarter = quarter[:: -(-FOLDS // len(self.folds.used))]  # neighbours in a list are alike
        for (number, image), folds in sorted(predictions.items()):
            sample = self.cache.read(f"image {image}", f"validation.{number}.")
            detail = self.cache.read(f"image {image}", f"detail.{number}.")
            belief = torch.stack([tuner.belief(one).cpu() * one.held for one in folds]).sum(dim=0)
            features = self.heads.standardise(sample["features"].to(self.device)).to("cpu", dtype)
            views.append(
                DecoderView(detail["image"], detail["mask"], features, belief.permute(1, 2, 0))
            )
            in_fold = self.folds.of(image, sample["places"]).view(features.shape[:2]) == first
            held.append(in_fold & (image in quarter))
            plain.append(bool(sample["weight"]))
            if final:
                picture = sample["picture"][None].to(self.device)
                maps = sample["features"][None].to(self.device).permute(0, 3, 1, 2)
                fused = final.believe(final.encode(picture, maps)).fused
                beliefs.append(fused[0].permute(1, 2, 0).cpu())
            room -= sum(part.nbytes for part in views[-1])
            if room < 0 or len(beliefs) == STROKE_VIEWS:
                break
        if final:
            return fit_decoder_to_strokes(state, views, beliefs, self.config, trainer), None
        share = len(images) / len(state.memory.names)
        return fit_decoder(state, views, held, plain, share, self.config, trainer)


def _validation_sample(view: View, grid: Tensor) -> ValidationSample:
    size = len(grid) * POINTS, grid.shape[1] * POINTS
    mask, picture = resize_labels(view.mask, size), resize_image(view.image, size)
    return ValidationSample(grid, mask, picture, view.places, torch.tensor(view.weight))
