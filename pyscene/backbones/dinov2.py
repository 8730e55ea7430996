"""DINOv2 on the CPU's integer kernels, from its files alone. docs/backbone.md has the method."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.ops.transformer import (
    HEAD_WIDTH,
    Linear,
    attention,
    feed_forward,
    from_blocks,
    to_blocks,
)

PATCHES = "embeddings.patch_embeddings.projection"
QUERY_KEY_VALUE = [f"attention.attention.{part}" for part in ("query", "key", "value")]
GRIDS_KEPT = 4


@dataclass
class Dinov2Weights:
    """A DINOv2 with or without registers, as transformers saves it."""

    config: dict[str, Any]
    tensors: dict[str, Tensor]
    width: int
    depth: int
    patch: int

    @classmethod
    def read(cls, folder: Path) -> "Dinov2Weights | None":
        """None for all that the kernels do not run, which transformers then loads or refuses."""
        try:
            config = json.loads((folder / "config.json").read_bytes())
            if config["model_type"] not in ("dinov2", "dinov2_with_registers"):
                return None
            sizes = [config[key] for key in ("hidden_size", "num_hidden_layers", "patch_size")]
            tensors = safetensors.torch.load_file(folder / "model.safetensors")
            if (
                {name: tensor.shape for name, tensor in tensors.items()} == _shapes(config, *sizes)
                and config["hidden_size"] == config["num_attention_heads"] * HEAD_WIDTH
                and config["mlp_ratio"] % 1 == 0
                and config["hidden_act"] == "gelu"
                and config["layer_norm_eps"] >= 0
            ):
                return cls(config, {name: one.float() for name, one in tensors.items()}, *sizes)
        except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError):
            pass
        return None


def _shapes(config: dict[str, Any], width: int, depth: int, patch: int) -> dict[str, Any]:
    hidden = width * config["mlp_ratio"]
    block = {"norm1": [width], "norm2": [width], "attention.output.dense": [width, width]}
    block |= {name: [width, width] for name in QUERY_KEY_VALUE}
    block |= {"mlp.fc1": [hidden, width], "mlp.fc2": [width, hidden]}
    modules = {f"encoder.layer.{i}.{name}": block[name] for i in range(depth) for name in block}
    shapes: dict[str, Any] = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.mask_token": (1, width),
        "embeddings.position_embeddings": (1, (config["image_size"] // patch) ** 2 + 1, width),
    }
    if config["model_type"] == "dinov2_with_registers":
        shapes["embeddings.register_tokens"] = 1, config["num_register_tokens"], width
    for name, shape in (
        modules | {PATCHES: [width, 3, patch, patch], "layernorm": [width]}
    ).items():
        shapes |= {f"{name}.weight": tuple(shape), f"{name}.bias": (shape[0],)}
    scales = [f"encoder.layer.{i}.layer_scale{j}.lambda1" for i in range(depth) for j in (1, 2)]
    return shapes | dict.fromkeys(scales, (width,))


class QuantisedDinov2:
    """The blocks up to the last of ``layers``, packed once.

    The class token and the registers come after the patches, which attention cannot tell.
    """

    def __init__(self, weights: Dinov2Weights, layers: Sequence[int]) -> None:
        self.weights, self.layers = weights, layers
        self.epsilon = weights.config["layer_norm_eps"]
        patches = weights.tensors[f"{PATCHES}.weight"].flatten(1)
        self.padding = -patches.shape[1] % HEAD_WIDTH
        patches = F.pad(patches, (0, self.padding))
        self.embedding = Linear(patches, torch.zeros_like(patches[:, 0]), precise=True)
        self.blocks = [_block(weights.tensors, f"encoder.layer.{i}") for i in range(max(layers))]
        self.positions = lru_cache(GRIDS_KEPT)(partial(_positions, weights))

    def __call__(self, pixels: Tensor, dtype: torch.dtype) -> Tensor:
        """From 3×H×W normalised pixels to rows×columns×F: each layer, normalised."""
        patch, width, tensors = self.weights.patch, self.weights.width, self.weights.tensors
        patches = pixels.float().unfold(1, patch, patch).unfold(2, patch, patch)
        rows, columns = patches.shape[1:3]
        positions, count = self.positions(rows, columns)
        patches = patches.permute(1, 2, 0, 3, 4).reshape(rows * columns, -1)
        x = to_blocks(F.pad(patches, (0, self.padding, 0, count - len(patches))))
        x = feed_forward(x, self.embedding, residual=positions)

        features = x.new_empty(len(patches), len(self.layers), width, dtype=dtype)
        for layer in range(len(self.blocks) + 1):
            if layer:
                project, mix, expand, reduce = self.blocks[layer - 1]
                heads = attention(feed_forward(x, project, epsilon=self.epsilon), count)
                x = feed_forward(heads, mix, residual=x)
                x = feed_forward(x, expand, reduce, epsilon=self.epsilon, residual=x)
            for slot in (slot for slot, read in enumerate(self.layers) if read == layer):
                final = tensors["layernorm.weight"], tensors["layernorm.bias"], self.epsilon
                norm = final if layer == self.weights.depth else ()
                features[:, slot] = F.layer_norm(from_blocks(x, len(patches)), [width], *norm)
        return features.view(rows, columns, -1)


def _positions(weights: Dinov2Weights, rows: int, columns: int) -> tuple[Tensor, int]:
    """All that is added to the patches' projections, in blocks, and the number of tokens."""
    tensors = weights.tensors
    table = tensors["embeddings.position_embeddings"][0]
    tokens = [tensors["embeddings.cls_token"][0] + table[0]]
    if has_registers := "embeddings.register_tokens" in tensors:
        tokens.append(tensors["embeddings.register_tokens"][0])
    grid = table[1:].unflatten(0, (math.isqrt(len(table) - 1), -1)).permute(2, 0, 1)[None]
    grid = F.interpolate(grid, (rows, columns), mode="bicubic", antialias=has_registers)
    every = torch.cat([grid[0].flatten(1).T + tensors[f"{PATCHES}.bias"], *tokens])
    return to_blocks(every), len(every)


def _block(tensors: dict[str, Tensor], prefix: str) -> list[Linear]:
    """A block's four linear layers, with its norms' gains and its layer scales folded in."""
    generator = torch.Generator().manual_seed(0)

    def linear(names: list[str], norm: str = "", scale: str = "") -> Linear:
        weight, bias = (
            torch.cat([tensors[f"{prefix}.{name}.{part}"] for name in names])
            for part in ("weight", "bias")
        )
        # With the same sign throughout, the rotation would gather the features' mean into one.
        smoothing = torch.randint(2, weight.shape[1:], generator=generator).float() * 2 - 1
        if scale:
            gain = tensors[f"{prefix}.{scale}.lambda1"]
            return Linear(weight.mul_(gain[:, None]), bias * gain, smoothing)
        bias += (weight * tensors[f"{prefix}.{norm}.bias"]).sum(1)
        weight *= tensors[f"{prefix}.{norm}.weight"]
        # For inputs of equal variance, the root of a column's length gives the least noise.
        lengths = F.normalize(weight).square().sum(0).sqrt()
        return Linear(weight, bias, smoothing * lengths.clamp_min(1e-3).sqrt())

    return [
        linear(QUERY_KEY_VALUE, norm="norm1"),
        linear(["attention.output.dense"], scale="layer_scale1"),
        linear(["mlp.fc1"], norm="norm2"),
        linear(["mlp.fc2"], scale="layer_scale2"),
    ]
