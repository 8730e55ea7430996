"""What users would do otherwise: a linear head, or plain kNN, on the backbone's last layer.

Both see the images as we do and enlarge their beliefs bilinearly. Their settings are chosen on
the validation images, anew for every draw.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

import pyscene
from bench.pretrained.study import Study, percentages
from pyscene.data import Sample
from pyscene.evaluation import Confusion
from pyscene.inference.inputs import as_photo, extract
from pyscene.inference.strategies import Strategy
from pyscene.model.memory import cell_labels
from pyscene.ops.upsampling import upsample_argmax

TRAINING_CELLS, KEYS, TUNING_CELLS = 500_000, 100_000, 60_000
DECAYS = (0.5, 1.5, 5, 15)
"""AdamW's weight decay, summed over the steps."""
BALANCES = (0, 0.25, 0.5, 1)
"""Classes are weighted by their frequency to the minus this power."""
NEIGHBOURS = (5, 15, 50)
BATCH, RATE, ALPHA = 512, 0.003, 10.0

Classify = Callable[[Tensor], Tensor]
"""Cells×F to cells×settings×classes probabilities."""


class Baselines:
    def __init__(self, model: pyscene.Model, validation: pyscene.Dataset, study: Study) -> None:
        """``model`` lends its backbone and its working scale."""
        self.state, self.backbone, self.study = model.state, model.segmenter().backbone, study
        self.num_classes = len(validation.classes)
        self.validation = self.cells(validation, TUNING_CELLS)

    def scores(
        self, train: pyscene.Dataset, tune: pyscene.Dataset, test: pyscene.Dataset
    ) -> dict[str, dict[str, float]]:
        """``tune`` is ``train`` without the validation images."""
        cells = self.cells(tune, TRAINING_CELLS)
        final = cells if train is tune else self.cells(train, TRAINING_CELLS)
        heads = self.best(linear, list(itertools.product(DECAYS, BALANCES)), cells, final)
        votes = self.best(nearest, list(NEIGHBOURS), cells, final)
        confusions = {"linear": Confusion(test.classes), "knn": Confusion(test.classes)}
        for sample, grid, _ in self.grids(test):
            for confusion, classify in zip(confusions.values(), (heads, votes), strict=True):
                belief = classify(grid.flatten(0, 1))[:, 0].T.unflatten(1, grid.shape[:2])
                confusion.add(sample.labels, upsample_argmax(belief, *sample.labels.shape)[0])
        return {name: percentages(confusion.scores()) for name, confusion in confusions.items()}

    def best(
        self, train: Callable[..., Classify], grid: list, cells: tuple, final: tuple
    ) -> Classify:
        features, truth = self.validation
        classify = train(*cells, self.num_classes, grid)
        labels = torch.cat([classify(part).argmax(dim=2) for part in features.split(4096)])
        ious = []
        for column in labels.T:
            confusion = Confusion(list(map(str, range(self.num_classes))))
            confusion.add(truth, column)
            ious.append(confusion.scores().mean_iou)
        index = ious.index(max(ious))
        return train(*final, self.num_classes, grid[index : index + 1])

    def grids(self, data: Iterable[Sample]) -> Iterator[tuple[Sample, Tensor, Tensor]]:
        for sample in data:
            photo = as_photo(self.study.kept(sample.image), self.state.scaling)
            for view in Strategy.of(self.state.settings, self.backbone).views(
                photo.pixels, sample.labels, 1
            ):
                features = extract(self.backbone, view.image[None], [photo.maps])
                last = features[0, -self.backbone.channels[-1] :].permute(1, 2, 0)
                yield sample, last.float(), cell_labels(view.mask, self.backbone.cell)

    def cells(self, data: pyscene.Dataset, limit: int) -> tuple[Tensor, Tensor]:
        """Labelled cells, at most ``limit`` of them, drawn evenly."""
        generator, parts = torch.Generator().manual_seed(0), []
        for _, grid, labels in self.grids(data):
            known = (labels.flatten() >= 0).nonzero()[:, 0]
            kept = known[torch.randperm(len(known), generator=generator)[: limit // len(data)]]
            parts.append((grid.flatten(0, 1)[kept], labels.flatten()[kept]))
        features, labels = map(torch.cat, zip(*parts, strict=True))
        return features, labels


def linear(features: Tensor, labels: Tensor, num_classes: int, grid: list) -> Classify:
    """Softmax regression, for all the settings at once."""
    generator = torch.Generator().manual_seed(0)
    mean, deviation = features.mean(dim=0), features.var(dim=0).mean().sqrt()
    counts = labels.bincount(minlength=num_classes)
    decays, balances = torch.tensor(grid, dtype=torch.float32).T
    weights = counts.clamp_min(10) ** -balances[:, None]
    weights /= (weights * counts).sum(dim=1, keepdim=True) / len(labels)
    matrix = torch.zeros(features.shape[1], len(grid), num_classes, requires_grad=True)
    bias = torch.zeros(len(grid), num_classes).masked_fill(counts == 0, -30).requires_grad_()

    def scores(cells: Tensor) -> Tensor:
        return ((cells - mean) / deviation @ matrix.flatten(1)).view(-1, *bias.shape) + bias

    steps = round(3 * math.sqrt(len(labels)))
    optimizer = torch.optim.Adam([matrix, bias], RATE)
    for step in range(steps):
        share = min(20 * (step + 1) / steps, 1 - step / steps)
        optimizer.param_groups[0]["lr"] = RATE * share
        rows = torch.randint(len(labels), [BATCH], generator=generator)
        logs = scores(features[rows]).log_softmax(dim=2)[torch.arange(BATCH), :, labels[rows]]
        optimizer.zero_grad()
        (-(logs * weights.T[labels[rows]]).sum() / BATCH).backward()
        optimizer.step()
        matrix.data *= 1 - share * decays[:, None] / steps
    return torch.no_grad()(lambda cells: scores(cells).softmax(dim=2))


def nearest(features: Tensor, labels: Tensor, num_classes: int, grid: list) -> Classify:
    """A vote by cosine distance."""
    step = -(-len(labels) // KEYS)
    keys, labels = F.normalize(features[::step]), labels[::step]

    def classify(cells: Tensor) -> Tensor:
        distances, indices = pyscene.ops.knn(F.normalize(cells), keys, max(grid))
        votes = [
            torch.zeros(len(cells), num_classes).scatter_add_(
                1, labels[indices[:, :k]], (-ALPHA * distances[:, :k]).softmax(dim=1)
            )
            for k in grid
        ]
        return torch.stack(votes, dim=1).clamp_max_(1)

    return classify
