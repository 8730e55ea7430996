"""What every network offers the segmenter: a grid of features, one for each cell of an image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CELL = 8
"""The side, in pixels, of the square that one feature describes."""

# One grey level. Dividing by less would blow rounding up into texture, and a flat image into NaN.
MIN_CONTRAST = 1.0
GREY, USUAL_CONTRAST = 128.0, 64.0


class Network(nn.Module):
    """A patch classifier run as a convolution.

    ``layers`` pad nothing, so a cell's feature is exactly what its patch would get alone. They
    take the planes of ``prepare`` with ``margin`` more pixels around the cells wanted.
    """

    layers: nn.Sequential
    classifier: nn.Conv2d
    margin: int
    """How many pixels a patch is wider than its cell."""
    tunable: int
    """How many of the last layers can run on a single cell's patch, and so join the metric."""
    multiple: int = CELL
    """The sides of an image or a crop are multiples of this."""
    tiled: bool
    """Whether it sees tiles, so that nothing may depend on the frame around a patch."""

    def prepare(self, images: Tensor) -> Tensor:
        """B×3×H×W bytes to input planes, each image with mean 0 and deviation 1."""
        planes = images.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        if self.tiled:
            return planes.sub_(GREY).div_(USUAL_CONTRAST)
        planes -= _mean(planes)
        contrast = _mean(planes.square()).sqrt()
        return planes.div_(contrast.clamp_min(MIN_CONTRAST))

    def inputs(self, images: Tensor) -> Tensor:
        """The input for every cell of B×3×H×W images, with zeros in the margin."""
        planes = F.pad(self.prepare(images), self._sides * 2)
        return planes.contiguous(memory_format=torch.channels_last)

    def without_margin(self, planes: Tensor) -> Tensor:
        return F.pad(planes, [-side for side in self._sides] * 2)

    @property
    def _sides(self) -> list[int]:
        return [self.margin // 2, self.margin - self.margin // 2]

    def forward(self, inputs: Tensor) -> Tensor:
        """Class scores before the softmax, B×classes×rows×columns."""
        return self.classifier(self.layers(inputs))


def _mean(planes: Tensor) -> Tensor:
    """Of each image. Rows come first, or threads would share one sum and change its bits."""
    return planes.mean(dim=3, keepdim=True).mean(dim=(1, 2), keepdim=True)


class Layer(nn.Module):
    """Convolution, batch normalisation and ReLU, with 2×2 max pooling if asked.

    The levels of a pyramid share the filters. Their statistics differ widely, so each has a
    normalisation of its own.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        *,
        stride: int = 1,
        pool: bool = False,
        levels: int = 1,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)
        coarser = [nn.BatchNorm2d(outputs) for _ in range(1, levels)]
        self.coarser_norms = nn.ModuleList(coarser) if coarser else None
        self.pool = pool

    def forward(self, maps: Tensor, level: int = 0, stride: int | None = None) -> Tensor:
        maps = F.conv2d(maps, self.conv.weight, self.conv.bias, stride or self.conv.stride)
        norm = self.coarser_norms[level - 1] if level and self.coarser_norms else self.norm
        # Pooling first leaves the normalisation and the ReLU a quarter of the values.
        return norm(F.max_pool2d(maps, 2) if self.pool else maps).relu_()

    def fold(self) -> None:
        """Move a trained normalisation into the convolution, where that changes nothing."""
        if self.coarser_norms or not isinstance(self.norm, nn.BatchNorm2d):
            return
        if self.pool and (self.norm.weight < 0).any():  # it would turn the maximum into a minimum
            return
        self.conv, self.norm = nn.utils.fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()
