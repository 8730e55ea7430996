"""A small U-Net that turns the cells' beliefs into probabilities at the image's own resolution."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene.backbones.convnet import Layer


class Decoder(nn.Module):
    """Its logits are the logarithm of the belief plus a residual, which is 0 before training.

    It normalises by stored statistics alone, so it can run on any piece of an image.

    Args:
        planes, features, num_classes: The channels of the pixels, the features and the belief.
        cell: The side of a cell in the pixels that it reads; a multiple of 8.
        widths: Its channels at strides 2, 4 and 8, then those that place things inside a cell.
        phases: 2 gives every pixel logits of its own, and 1 every second one.
        floor: Added to a belief before its logarithm, so that the pixels can overrule it.
    """

    def __init__(
        self,
        planes: int,
        features: int,
        num_classes: int,
        cell: int,
        widths: list[int],
        phases: int,
        floor: float,
    ) -> None:
        super().__init__()
        fine, middle, coarse, self.rank = widths
        self.cell, self.phases, self.floor, self.width = cell, phases, floor, coarse + self.rank
        self.points = cell * phases // 2
        """Its outputs along a cell's side."""
        self.mean, self.std = (nn.Buffer(torch.ones(planes, 1, 1)) for _ in range(2))
        self.down2 = _layers(planes, fine, halve=4)
        self.down4 = _layers(fine, middle, halve=4)
        self.down8 = Layer(middle, coarse, 2, stride=2)
        self.project = nn.Linear(features, self.width)
        self.embed = nn.Conv2d(num_classes, coarse, 1)
        self.context, self.mix = _layers(coarse, coarse), _layers(coarse, coarse)
        self.detail = nn.Conv2d(self.rank, coarse * (cell // 8) ** 2, 1)
        self.narrow4, self.up4 = nn.Conv2d(coarse, middle, 1), Layer(middle, middle, 3, padding=1)
        self.narrow2, self.up2 = nn.Conv2d(middle, fine, 1), Layer(fine, fine, 3, padding=1)
        self.output = nn.Conv2d(fine, num_classes * phases**2, 2 * phases - 1, padding=phases - 1)
        self.trust = nn.Parameter(torch.tensor(1.0))
        for weights in self.output.parameters():
            nn.init.zeros_(weights)

    def summarise(self, features: Tensor) -> Tensor:
        """B×rows×columns×F standardised features to the B×width×rows×columns that it reads."""
        if not torch.is_autocast_enabled(features.device.type):
            features = features.to(self.project.weight.dtype)
        return self.project(features).permute(0, 3, 1, 2)

    def standardise(self, pixels: Tensor) -> Tensor:
        planes = pixels.to(self.mean.dtype, memory_format=torch.channels_last, copy=True)
        return planes.sub_(self.mean).div_(self.std)

    def logits(self, pixels: Tensor, summary: Tensor, belief: Tensor) -> Tensor:
        """B×classes×phases²×H/2×W/2, from standardised pixels."""
        ratio, summary = self.cell // 8, summary.to(pixels.dtype)
        at2 = self.down2(pixels)
        at4 = self.down4(at2)
        at8 = self.down8(at4)

        cells = summary[:, : -self.rank] + self.embed(belief.to(pixels.dtype))
        cells = cells + self.context(cells + F.avg_pool2d(at8, ratio))
        detail = F.pixel_shuffle(self.detail(summary[:, -self.rank :]), ratio)
        at8 = at8 + _enlarged(cells, ratio) + detail

        at8 = at8 + self.mix(at8)
        at4 = self.up4(at4 + F.interpolate(self.narrow4(at8), scale_factor=2.0))
        at2 = self.up2(at2 + F.interpolate(self.narrow2(at4), scale_factor=2.0))
        residual = self.output(at2).to(torch.float32, memory_format=torch.contiguous_format)
        prior = _enlarged((belief + self.floor).log() * self.trust, self.cell // 2).contiguous()
        return residual.unflatten(1, (-1, self.phases**2)) + prior[:, :, None]

    def forward(self, pixels: Tensor, summary: Tensor, belief: Tensor) -> Tensor:
        """B×planes×H×W bytes to logits with ``points`` to a cell's side."""
        logits = self.logits(self.standardise(pixels), summary, belief)
        return (
            F.pixel_shuffle(logits.flatten(1, 2), self.phases)
            if self.phases > 1
            else logits[:, :, 0]
        )


def _layers(inputs: int, outputs: int, halve: int = 0) -> nn.Sequential:
    """Two layers. With ``halve``, the first has filters of that size and a stride of 2."""
    first = Layer(inputs, outputs, halve or 3, stride=2 if halve else 1, padding=1)
    return nn.Sequential(first, Layer(outputs, outputs, 3, padding=1))


def _enlarged(planes: Tensor, factor: int) -> Tensor:
    planes = planes.contiguous(memory_format=torch.channels_last)
    return F.interpolate(planes, scale_factor=float(factor), mode="bilinear")
