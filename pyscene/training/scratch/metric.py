"""Train the metric branch on the hinge kernel (Shuai et al., section 4.3 and Algorithm 1)."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from pyscene import ops
from pyscene.backbones import CELL, ConvNet, Trunk
from pyscene.backbones.convnet import folded
from pyscene.devices import mixed_precision, move
from pyscene.model.config import Settings
from pyscene.model.heads import ConvNetHeads, Metric, pool
from pyscene.model.memory import cell_labels
from pyscene.training.cache import FeatureCache
from pyscene.training.optimizer import OptimizerConfig
from pyscene.training.scratch.config import TrainConfig
from pyscene.training.scratch.views import CachedViews
from pyscene.training.trainer import Stage, Trainer

GAIN = 1.1
"""W starts as the features' principal axes, at this multiple of the margin's length."""


def train_metric(
    network: ConvNet, views: CachedViews, settings: Settings, config: TrainConfig, trainer: Trainer
) -> Metric:
    metric = Metric(network, settings.metric_layers, settings.metric_size)
    move(metric, trainer.device)
    patches = Patches(
        folded(ConvNetHeads(network, metric), trainer.device), views, settings, config, trainer
    )
    weights = metric.projection.weight
    with torch.no_grad():
        axes = patches.principal_axes[: len(weights), :, None, None]
        weights.copy_(axes * GAIN * math.sqrt(config.metric_tau + 1))

    def loss(rng: np.random.Generator) -> Tensor:
        """Equation 7."""
        inputs, labels = patches.batch(rng)
        metric.eval()  # the statistics of a few similar views would mislead the normalisations
        with mixed_precision(trainer.device):
            embeddings = metric(inputs).flatten(1)
        hinge = ops.pairwise_hinge_loss(embeddings, labels, tau=config.metric_tau)
        return hinge + config.metric_lambda / 2 * weights.square().sum()

    steps = config.metric_epochs * len(views)
    optimizer = OptimizerConfig(
        config.metric_optimizer, config.metric_schedule, config.metric_learning_rate
    )
    stage = Stage("Metric", steps, optimizer, metric, metric.projection, loss)
    trainer.run(stage, metric, config, repr(metric), settings.levels)
    patches.cache.close()
    return metric


class Patches:
    """Batches of patches from a training image's nearest exemplars.

    The shared layers are frozen, so they run once, and a patch is a window on their output.
    """

    def __init__(
        self,
        heads: ConvNetHeads,
        views: CachedViews,
        settings: Settings,
        config: TrainConfig,
        trainer: Trainer,
    ) -> None:
        self.size, self.device = config.metric_patches, trainer.device
        self.cache, trunk = FeatureCache(None), heads.trunk()
        descriptors, scatter = [], torch.zeros((), device=self.device)
        with torch.no_grad(), mixed_precision(self.device):
            for index in trainer.progress.track(range(len(views)), description="Exemplars"):
                image = views.image(index)[None].to(self.device)
                shared = trunk(image)
                units = F.normalize(heads.network.layers[heads.depth :](shared).float())
                descriptors.append(F.normalize(pool(units, settings.levels).flatten(1))[0])
                scatter = scatter + (units[0].flatten(1) @ units[0].flatten(1).T).float()
                maps, labels = (
                    shared[0].permute(1, 2, 0).half(),
                    cell_labels(views.labels(index), CELL),
                )
                self.cache.write(str(index), {"maps": maps, "labels": labels})
            self.field, self.stride = _window(trunk, image)
        self.exemplars = nearest_others(torch.stack(descriptors), config.metric_exemplars)
        self.principal_axes = torch.linalg.eigh(scatter).eigenvectors.flip(1).T

    def batch(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        exemplars = self.exemplars[rng.integers(len(self.exemplars))]
        shares = rng.multinomial(self.size, np.full(len(exemplars), 1 / len(exemplars)))
        patches, labels = [], []
        for index, count in zip(exemplars, shares, strict=True):
            maps, grid = (part.numpy() for part in self.cache.read(str(index)).values())
            cells = rng.choice(np.flatnonzero(grid >= 0), count)
            rows, columns = np.divmod(cells, grid.shape[1])
            windows = sliding_window_view(maps, (self.field,) * 2, (0, 1))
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


def _window(trunk: Trunk, image: Tensor) -> tuple[int, int]:
    """The side of a cell's patch in the shared maps, and the step between two cells."""
    cells, sides = trunk.multiple // CELL, (trunk.multiple, 2 * trunk.multiple)
    one, two = (trunk(image.new_zeros(*image.shape[:2], side, side)).shape[-1] for side in sides)
    stride = (two - one) // cells
    return one - (cells - 1) * stride, stride
