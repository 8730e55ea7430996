"""Train the metric branch on the hinge kernel (Shuai et al., section 4.3 and Algorithm 1)."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from pyscene import ops
from pyscene.backbones import CELL, Branches, Metric, Network
from pyscene.backbones.branches import describe
from pyscene.devices import mixed_precision, move
from pyscene.model.memory import cell_labels
from pyscene.model.settings import Settings
from pyscene.training.config import TrainConfig
from pyscene.training.optimizer import OptimizerConfig
from pyscene.training.scenes import Scenes, Spool
from pyscene.training.trainer import Stage, Trainer

GAIN = 1.1
"""W starts as the features' principal axes, at this multiple of the margin's length."""


def train_metric(
    network: Network, scenes: Scenes, settings: Settings, recipe: TrainConfig, trainer: Trainer
) -> Metric:
    metric = Metric(network, settings.metric_layers, settings.metric_size)
    move(metric, trainer.device)
    patches = Patches(
        Branches(network, metric).ready(trainer.device), scenes, settings, recipe, trainer
    )
    weights = metric.projection.weight
    with torch.no_grad():
        axes = patches.principal_axes[: len(weights), :, None, None]
        weights.copy_(axes * GAIN * math.sqrt(recipe.metric_tau + 1))

    def loss(rng: np.random.Generator) -> Tensor:
        """Equation 7."""
        inputs, labels = patches.batch(rng)
        metric.eval()  # the statistics of a few similar scenes would mislead the normalisations
        with mixed_precision(trainer.device):
            embeddings = metric(inputs).flatten(1)
        hinge = ops.pairwise_hinge_loss(embeddings, labels, tau=recipe.metric_tau)
        return hinge + recipe.metric_lambda / 2 * weights.square().sum()

    steps = recipe.metric_epochs * len(scenes)
    descent = OptimizerConfig(
        recipe.metric_optimizer, recipe.metric_schedule, recipe.metric_learning_rate
    )
    stage = Stage("Metric", steps, descent, metric, metric.projection, loss)
    trainer.run(stage, metric, recipe, repr(metric), settings.levels)
    return metric


class Patches:
    """Batches of patches from a training image's nearest exemplars.

    The shared layers are frozen, so they run once, and a patch is a window on their output.
    """

    def __init__(
        self,
        encoder: Branches,
        scenes: Scenes,
        settings: Settings,
        recipe: TrainConfig,
        trainer: Trainer,
    ) -> None:
        self.size, self.device = recipe.metric_patches, trainer.device
        self.maps, self.labels = Spool(), Spool()
        descriptors, scatter = [], torch.zeros((), device=self.device)
        with torch.no_grad(), mixed_precision(self.device):
            for index in trainer.progress.track(range(len(scenes)), description="Exemplars"):
                image = scenes.image(index)[None].to(self.device)
                shared = encoder.shared(encoder.network.inputs(image))
                features = encoder.features(shared)
                descriptors.append(describe(features, settings.levels)[0])
                units = F.normalize(features.float())[0].flatten(1)
                scatter = scatter + (units @ units.T).float()
                self.maps.append(shared[0].permute(1, 2, 0).half())
                self.labels.append(cell_labels(scenes.labels(index), CELL))
            self.field, self.stride = _window(encoder, image)
        self.exemplars = nearest_others(torch.stack(descriptors), recipe.metric_exemplars)
        self.principal_axes = torch.linalg.eigh(scatter).eigenvectors.flip(1).T

    def batch(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        exemplars = self.exemplars[rng.integers(len(self.exemplars))]
        shares = rng.multinomial(self.size, np.full(len(exemplars), 1 / len(exemplars)))
        patches, labels = [], []
        for index, count in zip(exemplars, shares, strict=True):
            grid = self.labels[index].numpy()
            cells = rng.choice(np.flatnonzero(grid >= 0), count)
            rows, columns = np.divmod(cells, grid.shape[1])
            windows = sliding_window_view(self.maps[index].numpy(), (self.field,) * 2, (0, 1))
            patches.append(windows[rows * self.stride, columns * self.stride])
            labels.append(grid[rows, columns])
        inputs = torch.from_numpy(np.concatenate(patches))
        return (
            inputs.to(self.device, torch.float32, memory_format=torch.channels_last),
            torch.from_numpy(np.concatenate(labels)).to(self.device),
        )


def nearest_others(descriptors: Tensor, count: int) -> list[list[int]]:
    """Each image's nearest other images. A lone image has only itself."""
    nearest = ops.knn(descriptors, descriptors, count + 1)[1].tolist()
    return [[i for i in row if i != own][:count] or [own] for own, row in enumerate(nearest)]


def _window(encoder: Branches, image: Tensor) -> tuple[int, int]:
    """The side of a cell's patch in the shared maps, and the step between two cells."""
    network = encoder.network
    cells = network.multiple // CELL
    one, two = (
        encoder.shared(network.inputs(image.new_zeros(1, 3, side, side))).shape[-1]
        for side in (network.multiple, 2 * network.multiple)
    )
    stride = (two - one) // cells
    return one - (cells - 1) * stride, stride
