"""Teach an encoder from the features' records: without one fold at a time, and at last with all."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.backbones.pretrained import DEPTHS
from pyscene.model.bank import MemoryBank
from pyscene.model.memory import Memory, concatenate, memorise
from pyscene.model.propagation import neighbour_graph
from pyscene.training.cache import FeatureCache
from pyscene.training.cross_validation import Folds
from pyscene.training.pretrained.head import BalancedSampler, train_head
from pyscene.training.pretrained.metric import MetricTrainer
from pyscene.training.pretrained.samples import (
    POINTS,
    BankFeatures,
    Extractor,
    PatchSamples,
    ValidationSample,
    unpack,
)
from pyscene.training.trainer import Trainer
from pyscene.training.tuning import FoldPrediction

STATISTICS_CELLS = 16_000
NO_FOLD = -1
UNSEEN_SCORE = -1e4


class PretrainedTraining:
    def __init__(
        self,
        cache: FeatureCache,
        names: Sequence[str],
        folds: Folds,
        extractor: Extractor,
        trainer: Trainer,
    ) -> None:
        self.cache, self.names, self.folds, self.trainer = cache, names, folds, trainer
        self.encoder = encoder = extractor.encoder
        self.settings, self.recipe = extractor.settings, extractor.recipe
        self.keepsakes: dict[int, tuple[str, BankFeatures]] = {}
        """By image: its fingerprint, and what its memory is made from."""
        self.area = 0.0
        sample = self._read(extractor.capacity).to(trainer.device, torch.float32)
        self._standardise(sample)
        self.metric = MetricTrainer(encoder.standardise(sample), self.settings.metric_size)
        areas = self._syllabus(NO_FOLD).areas
        self.shares = areas / areas.sum()

    def fit_fold(self, fold: int) -> list[FoldPrediction]:
        """Train without a fold, and encode its views."""
        held = self.lesson_folds == fold
        if held.all() or not held.any():
            return []
        seen = self._teach(fold, f" without fold {fold + 1}").areas > 0
        if not (memory := self._memory(fold)):
            return []
        bank = MemoryBank(concatenate(memory), seen, self.settings, self.trainer.device)
        return list(self._trials(fold, bank, seen.to(self.trainer.device)))

    def fit_final(self) -> Memory:
        """Train on everything, leave the encoder as its file will hold it, and give its memory."""
        self._teach(NO_FOLD, "")
        self.encoder.half().float()
        memory = concatenate(self._memory(NO_FOLD))
        self.encoder.half()
        return memory

    def _read(self, capacity: int) -> Tensor:
        """Gather the cache's lessons and keepsakes, and give a sample of all its cells."""
        features = torch.empty(capacity, len(self.encoder.mean), dtype=torch.float16)
        rest, cells, filled = [], [], 0
        for index in range(len(self.cache)):
            if not (record := self.cache[index]):
                continue
            for lessons in unpack(record, PatchSamples):
                features[filled : (filled := filled + len(lessons.labels))] = lessons.features
                rest.append((*lessons[1:], self.folds.of(index, lessons.places)))
            pixels = bytes(record["fingerprint"].tolist()).decode()
            self.keepsakes[index] = pixels, next(unpack(record, BankFeatures))
            cells.append(record["cells"][: -(-STATISTICS_CELLS // len(self.cache))].clone())
            self.area += float(record["area"])
        labels, weights, places, self.lesson_folds = map(torch.cat, zip(*rest, strict=True))
        self.lessons = PatchSamples(features[:filled], labels, weights, places)
        sample = torch.cat(cells)
        return sample[:: -(-len(sample) // (2 * STATISTICS_CELLS))]

    def _trials(self, fold: int, bank: MemoryBank, seen: Tensor) -> Iterator[FoldPrediction]:
        device, levels = self.trainer.device, self.settings.levels
        for index in filter(lambda index: self.folds.examines(index, fold), self.keepsakes):
            for features, mask, picture, places, weight in unpack(
                self.cache[index], ValidationSample
            ):
                out = (self.folds.of(index, places) == fold).view(features.shape[:2])
                mask = mask.where(out.repeat_interleave(POINTS, 0).repeat_interleave(POINTS, 1), -1)
                if mask.max() < 0:
                    continue
                features, mask, picture = (part.to(device) for part in (features, mask, picture))
                encoding = self.encoder.from_features(features[None], picture[None], levels)
                encoding.scores[:, ~seen] = UNSEEN_SCORE
                assert encoding.affinity is not None
                graph, encoding = (
                    neighbour_graph(encoding.affinity),
                    encoding._replace(affinity=None),
                )
                yield FoldPrediction(encoding, graph, bank, seen, mask, picture, float(weight))

    def _standardise(self, sample: Tensor) -> None:
        """Set the encoder's mean and gain, and apply them to the lessons."""
        encoder = self.encoder
        layers = (sample - sample.mean(dim=0)).unflatten(1, (len(DEPTHS), -1))
        spreads = layers.square().mean(dim=(0, 2)).sqrt().clamp_min(1e-2)
        encoder.mean.copy_(sample.mean(dim=0).half())
        gains = spreads.new_tensor(list(DEPTHS.values())) / spreads
        encoder.gain.copy_(gains.repeat_interleave(layers.shape[2]).half())
        for part in self.lessons.features.split(4096):
            part.copy_(encoder.standardise(part.to(sample.device)))

    def _syllabus(self, fold: int) -> BalancedSampler:
        return BalancedSampler(
            self.lessons, self.lesson_folds != fold, self.encoder.head.output.out_features
        )

    def _teach(self, fold: int, name: str) -> BalancedSampler:
        sampler, hidden = self._syllabus(fold), self.settings.architecture["hidden"]
        self.encoder.head = train_head(
            sampler, hidden, self.area, self.recipe, self.trainer, f"Head{name}"
        )
        weights = self.metric.train(sampler, self.recipe, self.trainer, f"Metric{name}")
        self.encoder.requires_grad_(False).metric.weight.copy_(weights)
        return sampler

    def _memory(self, fold: int) -> list[Memory]:
        encoder, parts = self.encoder, []

        def project(features: Tensor) -> Tensor:
            return encoder.metric(encoder.standardise(features.to(self.trainer.device))).cpu()

        for index, (pixels, (features, labels, places, pooled)) in self.keepsakes.items():
            if (kept := self.folds.of(index, places) != fold).any():
                descriptor = encoder.describe(project(pooled)[None])[0]
                keys = F.normalize(project(features[kept]))
                parts.append(
                    memorise(
                        self.names[index], pixels, descriptor, keys, labels[kept], places[kept]
                    )
                )
        return parts
