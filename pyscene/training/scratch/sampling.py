"""Hybrid sampling (Shuai et al., section 5.2) for a network that trains on crops.

The paper draws patches at their natural frequencies and tops each rare class up to a share η.
We draw the centres of crops in that way. Most cells of a crop around a rare pixel are still
common ones, so a weight for each class makes up the rest: in the loss, every class has exactly
its hybrid share. With crops of one cell the weights are 1, and this is the paper's sampler.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.backbones import ConvNet
from pyscene.training.scratch.config import TrainConfig
from pyscene.training.scratch.views import CachedViews

CROPS_TO_WEIGH = 64
"""Crops drawn around each class to learn which classes come with it."""
ZOOMED = 0.75
"""The share of crops that are zoomed."""


def hybrid_shares(pixels: np.ndarray, eta: float) -> np.ndarray:
    """Shares that sum to 1: η for each rare class, and natural proportions among the others."""
    present = pixels > 0
    eta = min(eta, 1 / present.sum())
    rare = np.zeros_like(present)
    # Raising one class lowers the others, which may make one more of them rare.
    while True:
        common = np.where(rare, 0, pixels)
        shares = np.where(rare, eta, common / max(common.sum(), 1) * (1 - eta * rare.sum()))
        short = present & ~rare & (shares < eta)
        if not short.any():
            return shares
        rare |= short


@dataclass
class Batch:
    inputs: Tensor
    """Crops with the network's margin."""
    labels: Tensor
    """The true labels of every pixel of ``inputs``, and -1 outside the image."""


class HybridSampler:
    """Batches of augmented crops. A batch depends on its generator alone, so runs can resume."""

    def __init__(
        self, views: CachedViews, network: ConvNet, side: int, config: TrainConfig
    ) -> None:
        self.views, self.network, self.config = views, network, config
        self.crop = max(side // network.multiple, 1) * network.multiple
        pixels = views.pixels.sum(axis=0)
        self.shares = hybrid_shares(pixels, config.eta)
        self.weights = torch.from_numpy(self.shares / self._drawn_shares().clip(1e-12)).float()

    def batch(self, rng: np.random.Generator, device: torch.device) -> Batch:
        classes = rng.choice(len(self.shares), self.config.batch_size, p=self.shares)
        inputs, labels = zip(*(self._draw(rng, label) for label in classes), strict=True)
        return Batch(
            torch.stack(inputs).to(device, memory_format=torch.channels_last),
            torch.stack(labels).to(device, torch.int64),
        )

    def _pixel(self, rng: np.random.Generator, label: int) -> tuple[int, int, int]:
        """The image, row and column of a pixel drawn evenly from all that have this label."""
        counts = self.views.pixels[:, label]
        index = int(rng.choice(len(counts), p=counts / counts.sum()))
        labels = self.views.labels(index).numpy()
        row, column = divmod(int(rng.choice(np.flatnonzero(labels == label))), labels.shape[1])
        return index, row, column

    def _positions(self, rng: np.random.Generator, pixel: int, side: int, zoom: float) -> Tensor:
        """Along one axis, where in the image each pixel of a crop and its margin comes from.

        The crop holds ``pixel`` and, if it can, stays inside the image.
        """
        span = self.crop / zoom
        start = min(pixel - span * rng.uniform(0.25, 0.75), side - span)
        steps = torch.arange(self.crop + self.network.margin) - self.network.margin // 2
        return max(round(start), 0) + steps / zoom

    def _place(self, rng: np.random.Generator, label: int) -> tuple[int, Tensor, Tensor]:
        """An image, and the rows and columns of a crop around one of this label's pixels."""
        index, row, column = self._pixel(rng, label)
        height, width = self.views.labels(index).shape
        # Zooming blurs, so some crops stay as sharp as the images that we will be asked to label.
        zoom = self.config.zoom ** rng.uniform(-1, 1) if rng.random() < ZOOMED else 1.0
        rows = self._positions(rng, row, height, zoom)
        columns = self._positions(rng, column, width, zoom)
        flip = self.config.flip and rng.random() < 0.5
        return index, rows, columns.flip(0) if flip else columns

    def _labels(self, index: int, rows: Tensor, columns: Tensor) -> Tensor:
        labels = F.pad(self.views.labels(index), (1, 1, 1, 1), value=-1)
        for axis, positions in enumerate((rows, columns)):
            nearest = (positions.round().long() + 1).clamp_(0, labels.shape[axis] - 1)
            labels = labels.index_select(axis, nearest)
        return labels

    def _draw(self, rng: np.random.Generator, label: int) -> tuple[Tensor, Tensor]:
        index, rows, columns = self._place(rng, label)
        planes = self.network.prepare(self.views.image(index)[None])
        planes[0, :3] = self._recolour(rng, planes[0, :3])
        x = (2 * columns + 1) / planes.shape[-1] - 1
        y = (2 * rows + 1) / planes.shape[-2] - 1
        grid = torch.view_as_real(torch.complex(x, y[:, None]))
        inputs = F.grid_sample(planes, grid[None], align_corners=False)[0]
        return inputs, self._labels(index, rows, columns)

    def _recolour(self, rng: np.random.Generator, planes: Tensor) -> Tensor:
        """Jitter the contrast, the saturation, the brightness and the tint."""
        jitter = self.config.jitter
        contrast, saturation = np.exp(rng.normal(0, jitter, 2))
        mix = contrast * (saturation * np.eye(3) + (1 - saturation) / 3)
        shift = rng.normal(0, jitter) + rng.normal(0, jitter / 3, (3, 1))
        mixed = torch.addmm(planes.new_tensor(shift), planes.new_tensor(mix), planes.flatten(1))
        return mixed.view(planes.shape)

    def _drawn_shares(self) -> np.ndarray:
        """Each class's expected share of the labels in a batch, estimated by drawing crops."""
        rng = np.random.default_rng(0)
        drawn = np.zeros(len(self.shares) + 1)
        for label in np.flatnonzero(self.shares).tolist():
            for _ in range(CROPS_TO_WEIGH):
                labels = self.network.without_margin(self._labels(*self._place(rng, label)))
                counts = np.bincount(labels.numpy().ravel() + 1, minlength=len(drawn))
                drawn += self.shares[label] * counts
        return drawn[1:] / drawn[1:].sum()
