"""A frozen DINOv2, loaded by name through transformers."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from torch import Tensor

from pyscene.devices import fast_type
from pyscene.errors import InputError

FAMILY = ("dinov2", "dinov2_with_registers")
ELSEWHERE = "PYSCENE_BACKBONE"
"""A variable that says where a model's backbone is, if it is not where the model was fitted."""
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet, as DINOv2 expects
QUERIES_AT_ONCE = 2048


class Backbone:
    """Not a module, so its weights stay out of every state dict and every optimiser."""

    def __init__(self, name: str, weights: str = "") -> None:
        """Load a hub name or a folder. ``weights`` is the fingerprint that it must have."""
        source = (weights and os.environ.get(ELSEWHERE)) or name
        self.name = str(Path(name).resolve()) if Path(name).is_dir() else name
        self._network = _load(source)
        self.weights = _fingerprint(self._network)
        if weights and weights != self.weights:
            raise InputError(
                f"The weights of {source} are not those that this model was fitted on "
                f"({self.weights}, not {weights}). Set {ELSEWHERE} to a folder that holds the "
                f"original {name}, or fit the model again."
            )
        config = self._network.config
        self.cell, self.width = config.patch_size, config.hidden_size
        self.depth = config.num_hidden_layers
        self._copies: dict[torch.device, Any] = {}

    def __deepcopy__(self, _: object) -> "Backbone":
        return self

    def on(self, device: torch.device) -> Any:
        """The network on a device, in the type that is fastest there."""
        if device not in self._copies:
            self._copies[device] = copy.deepcopy(self._network).to(device, fast_type(device))
        return self._copies[device]

    def __call__(self, images: Tensor, layers: list[int]) -> Tensor:
        """B×3×H×W bytes to B×rows×columns×layers×width, each layer's output normalised."""
        network, (rows, columns) = self.on(images.device), images.shape[2:]
        planes = [(images[:, c] / 255 - MEAN[c]) / DEVIATION[c] for c in range(3)]
        pixels = torch.stack(planes, dim=1).to(network.dtype)
        grids = []
        # One image fills a CPU, and then its bits do not depend on what it is batched with.
        for part in pixels.split(1) if images.is_cpu else [pixels]:
            with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
                output = network(part, output_hidden_states=True)
                states = [
                    output.last_hidden_state
                    if layer == self.depth
                    else F.layer_norm(output.hidden_states[layer], [self.width])
                    for layer in layers
                ]
            grids.append(torch.stack(states, dim=2))
        grid = rows // self.cell, columns // self.cell
        tokens = grids[0] if len(grids) == 1 else torch.cat(grids)
        return tokens[:, -grid[0] * grid[1] :].unflatten(1, grid)  # the class token comes first


def _load(name: str) -> Any:
    from transformers import AttentionInterface, AutoConfig, AutoModel

    def load(**options: Any) -> Any:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False, **options)
        if config.model_type not in FAMILY:
            raise ValueError(f"it is a {config.model_type} model, not a DINOv2")
        return AutoModel.from_pretrained(
            name,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            attn_implementation="pyscene",
            output_loading_info=True,
            **options,
        )

    AttentionInterface.register("pyscene", _attend)
    try:
        try:
            with _no_progress_bars():  # a cached copy needs no network, and no wait for one
                network, report = load(local_files_only=True)
        except OSError:
            network, report = load()
    except OSError as error:
        raise InputError(
            f"The backbone {name} is neither a folder nor in the Hugging Face cache, and could not "
            f"be downloaded. With a network, run `hf download {name} --local-dir FOLDER`. Then "
            f"give FOLDER to fit as the setting `backbone`, or for a fitted model set {ELSEWHERE}="
            'FOLDER. The preset "paper" and the model "outdoor" need no download.'
        ) from error
    except (ValueError, SafetensorError) as error:
        raise InputError(f"{name} cannot be the backbone: {error}") from error
    if report["missing_keys"]:
        raise InputError(f"{name} cannot be the backbone: some of its weights are missing")
    return network.eval().requires_grad_(False)


@contextmanager
def _no_progress_bars() -> Iterator[None]:
    from transformers.utils import logging

    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            logging.enable_progress_bar()


def _fingerprint(network: torch.nn.Module) -> str:
    """A sum over the weights' bits, since releases of transformers rename and split tensors."""
    total = 0
    for weights in network.parameters():
        bits = weights.flatten().view(torch.int32).long()
        total += int((bits * bits).sum())  # it wraps around, in the same way in any order
    return f"{total % 2**64:016x}"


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
