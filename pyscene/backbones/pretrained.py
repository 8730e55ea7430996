"""A frozen pretrained network, on our own kernels or through transformers' backbone interface."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene.backbones import hub
from pyscene.backbones.base import Backbone
from pyscene.backbones.dinov2 import QuantisedDinov2
from pyscene.devices import fast_type, has_integer_products

MAX_CELL = 16
QUERIES_AT_ONCE = 2048
SOURCE = ("backbone", "revision", "weights", "mean", "std", "depths")


class PretrainedBackbone(Backbone):
    """Some layers of a vision transformer or a ConvNet, each normalised, on one grid.

    Planes after the third are further spectral bands. Their cell means join the features.

    Attributes:
        source: The keys of ``SOURCE``, from which ``load`` makes it again.
    """

    def __init__(self, checkpoint: hub.Checkpoint, source: dict[str, Any]) -> None:
        super().__init__()
        self.checkpoint, self.source = checkpoint, source
        self.mean, self.std = source["mean"], source["std"]
        self._network: Any = None
        self._quantised: QuantisedDinov2 | None = None
        self._device: torch.device | None = None  # in a copy that `on` made
        self._copies: dict[torch.device, Backbone] = {}
        if dinov2 := checkpoint.dinov2:
            widths, patch = [dinov2.width] * (dinov2.depth + 1), dinov2.patch
        else:
            widths, patch = checkpoint.network.num_features, _patch_size(checkpoint.network)
        self.layers = [math.ceil(share * (len(widths) - 1)) for share in source["depths"]]
        self.channels = [widths[layer] for layer in self.layers]
        if patch:
            self.strides = [patch] * len(self.layers)
        else:
            maps = self._maps(torch.zeros(1, 3, 224, 224))
            self.strides = [224 // one.shape[-1] for one in maps]
        self.cell = max([min(self.strides), *(s for s in self.strides if s <= MAX_CELL)])

    @classmethod
    def named(cls, name: str, depths: Sequence[float] = ()) -> "PretrainedBackbone":
        """From a hub name or a folder. ``depths`` are the layers to read, as shares of all."""
        checkpoint, source = hub.load_new(name)
        is_isotropic = checkpoint.dinov2 or _patch_size(checkpoint.network)
        usual = (1 / 4, 2 / 3, 5 / 6, 1) if is_isotropic else (1 / 4, 2 / 4, 3 / 4, 1)
        return cls(checkpoint, source | {"depths": list(depths or usual)})

    @classmethod
    def load(cls, architecture: dict[str, Any]) -> "PretrainedBackbone":
        """From a model's settings."""
        source = {key: architecture[key] for key in SOURCE}
        return cls(hub.load_fitted(*(source[key] for key in SOURCE[:3])), source)

    @property
    def identity(self) -> str:
        return str([self.source["weights"], *self.layers, *self.mean, *self.std])

    @property
    def network(self) -> Any:
        """transformers' module, which is loaded when it is first needed."""
        if self._network is None:
            self._network = _ending_at(self.checkpoint.load_network(), self.layers)
        return self._network

    def on(self, device: torch.device) -> Backbone:
        if device not in self._copies:
            other = PretrainedBackbone(self.checkpoint, self.source)
            other._device = device
            if self.checkpoint.dinov2 and has_integer_products(device):
                other._quantised = QuantisedDinov2(self.checkpoint.dinov2, self.layers)
            else:
                other._network = copy.deepcopy(self.network).to(device, fast_type(device))
            self._copies[device] = other
        return self._copies[device]

    def __deepcopy__(self, memo: dict[int, Any]) -> "PretrainedBackbone":
        other = PretrainedBackbone(self.checkpoint, self.source)
        other._device, other._quantised = self._device, self._quantised  # which never changes
        if not self._quantised:
            other._network = copy.deepcopy(self.network, memo)
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        """By name, since transformers attaches hooks that cannot be pickled."""
        return _unpickle, (self.source, self._device)

    def forward(self, images: Tensor) -> Tensor:
        planes = [(images[:, c] / 255 - self.mean[c]) / self.std[c] for c in range(3)]
        pixels = torch.stack(planes, dim=1)
        grid = images.shape[2] // self.cell, images.shape[3] // self.cell
        # One image fills a CPU, and then its bits do not depend on what it is batched with.
        with torch.autocast(images.device.type, enabled=False):
            parts = [
                self._layers(part, grid)
                for part in (pixels.split(1) if images.is_cpu else [pixels])
            ]
        features = (parts[0] if len(parts) == 1 else torch.cat(parts)).permute(0, 3, 1, 2)
        if images.shape[1] > 3:
            bands = F.avg_pool2d(images[:, 3:] / 128 - 1, self.cell).to(features.dtype)
            features = torch.cat([features, bands], dim=1)
        return features

    def _maps(self, pixels: Tensor) -> list[Tensor]:
        found = self.network(pixels.to(self.network.dtype)).feature_maps
        maps = dict(zip(sorted(set(self.layers)), found, strict=True))
        return [maps[layer] for layer in self.layers]

    def _layers(self, pixels: Tensor, grid: tuple[int, int]) -> Tensor:
        """B×rows×columns×F."""
        if self._quantised:
            return self._quantised(pixels[0], fast_type(pixels.device))[None]
        parts, depth = [], len(self.network.stage_names) - 1
        for part, layer, stride in zip(self._maps(pixels), self.layers, self.strides, strict=True):
            if stride != self.cell:
                part = F.interpolate(part, grid, mode="area" if stride < self.cell else "bilinear")
            part = part.permute(0, 2, 3, 1)
            # The last layer gets the network's own final norm, which DINOv3 has applied already.
            if layer == depth and hasattr(self.network, "layernorm"):
                part = self.network.layernorm(part)
            elif layer < depth or not _patch_size(self.network):
                part = F.layer_norm(part, part.shape[-1:])
            parts.append(part)
        return torch.cat(parts, dim=3)


def _unpickle(source: dict[str, Any], device: torch.device | None) -> Backbone:
    backbone = PretrainedBackbone.load(source)
    return backbone if device is None else backbone.on(device)


def _patch_size(network: Any) -> int:
    """0 unless all its layers have one stride and one width, as a plain vision transformer's do."""
    return getattr(network.config, "patch_size", 0) if len(set(network.num_features)) == 1 else 0


def _ending_at(network: Any, layers: list[int]) -> Any:
    """A copy that shares the weights, returns those layers and, in a DINO, runs none after them."""
    from transformers import AttentionInterface

    network = copy.deepcopy(network, {id(weights): weights for weights in network.parameters()})
    network.out_features = [network.stage_names[layer] for layer in sorted(set(layers))]
    if _patch_size(network) and network.config.model_type.startswith("dinov"):
        AttentionInterface.register("pyscene", _attend)
        network.set_attn_implementation("pyscene")
        blocks = next(one for one in network.modules() if isinstance(one, nn.ModuleList))
        del blocks[max(1, *layers) :]
    return network


def _attend(
    _: Any, queries: Tensor, keys: Tensor, values: Tensor, __: Any, scaling: float, **___: Any
) -> tuple[Tensor, None]:
    """Attention. In bfloat16 on a CPU, plain products take 40% of the time of torch's fused one."""
    if not (queries.is_cpu and queries.dtype == torch.bfloat16):
        mixed = F.scaled_dot_product_attention(queries, keys, values, scale=scaling)
        return mixed.transpose(1, 2), None
    heads = zip(*(part.flatten(0, 1) for part in (queries * scaling, keys, values)), strict=True)
    mixed = torch.cat(
        [
            (some @ key.T).softmax(dim=1) @ value
            for query, key, value in heads
            for some in query.split(QUERIES_AT_ONCE)
        ]
    )
    return mixed.view(queries.shape).transpose(1, 2), None
