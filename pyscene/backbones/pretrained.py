"""A frozen pretrained network, through transformers' backbone interface."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.backbones import hub
from pyscene.backbones.base import Backbone
from pyscene.devices import fast_type

MAX_CELL = 16
QUERIES_AT_ONCE = 2048
SOURCE = ("backbone", "revision", "weights", "mean", "std", "depths")


class PretrainedBackbone(Backbone):
    """Some layers of a vision transformer or a ConvNet, each normalised, on one grid.

    Planes after the third are further spectral bands. Their cell means join the features.

    Attributes:
        source: The keys of ``SOURCE``, from which ``load`` makes it again.
    """

    def __init__(self, network: Any, source: dict[str, Any]) -> None:
        super().__init__()
        self.network, self.source = network, source
        self.mean, self.std, depth = source["mean"], source["std"], len(network.stage_names) - 1
        self.layers = [math.ceil(share * depth) for share in source["depths"]]
        network.out_features = [network.stage_names[layer] for layer in sorted(set(self.layers))]
        self.channels = [network.num_features[layer] for layer in self.layers]
        if _is_isotropic(network):
            self.strides = [network.config.patch_size] * len(self.layers)
            _use_our_attention(network)
        else:
            maps = self._maps(next(network.parameters()).new_zeros(1, 3, 224, 224))
            self.strides = [224 // one.shape[-1] for one in maps]
        self.cell = max([min(self.strides), *(s for s in self.strides if s <= MAX_CELL)])
        self._copies: dict[torch.device, Backbone] = {}

    @classmethod
    def named(cls, name: str, depths: Sequence[float] = ()) -> "PretrainedBackbone":
        """From a hub name or a folder. ``depths`` are the layers to read, as shares of all."""
        network, source = hub.load_new(name)
        usual = (1 / 4, 2 / 3, 5 / 6, 1) if _is_isotropic(network) else (1 / 4, 2 / 4, 3 / 4, 1)
        return cls(network, source | {"depths": list(depths or usual)})

    @classmethod
    def load(cls, architecture: dict[str, Any]) -> "PretrainedBackbone":
        """From a model's settings."""
        source = {key: architecture[key] for key in SOURCE}
        return cls(hub.load_fitted(*(source[key] for key in SOURCE[:3])), source)

    @property
    def identity(self) -> str:
        return str([self.source["weights"], *self.layers, *self.mean, *self.std])

    def on(self, device: torch.device) -> Backbone:
        if device not in self._copies:
            self._copies[device] = copy.deepcopy(self).to(device, fast_type(device))
        return self._copies[device]

    def __deepcopy__(self, memo: dict[int, Any]) -> "PretrainedBackbone":
        return PretrainedBackbone(copy.deepcopy(self.network, memo), self.source)

    def __reduce__(self) -> tuple[Any, ...]:
        """By name, since transformers attaches hooks that cannot be pickled."""
        return _unpickle, (self.source, self.network.device, self.network.dtype)

    def forward(self, images: Tensor) -> Tensor:
        planes = [(images[:, c] / 255 - self.mean[c]) / self.std[c] for c in range(3)]
        pixels = torch.stack(planes, dim=1).to(self.network.dtype)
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
        maps = dict(zip(sorted(set(self.layers)), self.network(pixels).feature_maps, strict=True))
        return [maps[layer] for layer in self.layers]

    def _layers(self, pixels: Tensor, grid: tuple[int, int]) -> Tensor:
        """B×rows×columns×F."""
        parts, depth = [], len(self.network.stage_names) - 1
        for part, layer, stride in zip(self._maps(pixels), self.layers, self.strides, strict=True):
            if stride != self.cell:
                part = F.interpolate(part, grid, mode="area" if stride < self.cell else "bilinear")
            part = part.permute(0, 2, 3, 1)
            # The last layer gets the network's own final norm, which DINOv3 has applied already.
            if layer == depth and hasattr(self.network, "layernorm"):
                part = self.network.layernorm(part)
            elif layer < depth or not _is_isotropic(self.network):
                part = F.layer_norm(part, part.shape[-1:])
            parts.append(part)
        return torch.cat(parts, dim=3)


def _unpickle(source: dict[str, Any], device: torch.device, dtype: torch.dtype) -> Backbone:
    return PretrainedBackbone.load(source).to(device, dtype)


def _is_isotropic(network: Any) -> bool:
    """Whether all its layers have one stride and one width, as a plain vision transformer's do."""
    return len(set(network.num_features)) == 1 and hasattr(network.config, "patch_size")


def _use_our_attention(network: Any) -> None:
    from transformers import AttentionInterface

    if network.config.model_type.startswith("dinov"):
        AttentionInterface.register("pyscene", _attend)
        network.set_attn_implementation("pyscene")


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
