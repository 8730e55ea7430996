"""A model's file, and the migration of earlier formats. docs/model-file.md describes them."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from pyscene.backbones import NETWORKS, PRETRAINED, Backbone, PretrainedBackbone, hub
from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.model.config import ALL_EXEMPLARS, Settings
from pyscene.model.container import read_tensors, select, write_tensors
from pyscene.model.decoder import Decoder
from pyscene.model.heads import ConvNetHeads, Heads, Metric, PretrainedHeads
from pyscene.model.memory import Memory
from pyscene.model.scaling import BandScaling
from pyscene.model.state import ModelState


def write_model(path: StrPath, state: ModelState) -> None:
    write_tensors(path, *_take_apart(state))


def digest(state: ModelState) -> str:
    """A hash of all that the file would hold."""
    tensors, header = _take_apart(state)
    packed = safetensors.torch.save({name: tensor.contiguous() for name, tensor in tensors.items()})
    return hashlib.sha256(header.encode() + packed).hexdigest()[:32]


def read_model(path: Path) -> ModelState:
    tensors, text = read_tensors(path)
    with _blaming(path):
        header = json.loads(text)
        if "learned" in tensors:
            _migrate_version_1(tensors)
        if "scaling" not in header:
            _migrate_version_3(tensors, header)
        settings = Settings(**header["settings"])
    with _blaming(path, unless=InputError):  # a backbone that is missing is not the file's fault
        is_pretrained = settings.network == PRETRAINED
        backbone = PretrainedBackbone.load(settings.architecture) if is_pretrained else None
    with _blaming(path):
        return _assemble(tensors, header, settings, backbone)


@contextmanager
def _blaming(path: Path, unless: Any = ()) -> Iterator[None]:
    try:
        yield
    except unless:
        raise
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged: its parts do not fit together ({error}).") from error


def _migrate_version_1(tensors: dict[str, Tensor]) -> None:
    """It knew only whether a class was seen. The settings that it lacks are neutral by default."""
    learned = tensors.pop("learned")
    tensors["shares"] = learned / learned.sum()
    tensors["memory.added"] = torch.zeros_like(tensors["memory.counts"], dtype=torch.bool)


def _migrate_version_3(tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
    """Up to this version, these numbers were constants of the code."""
    tensors["memory.error_counts"] = torch.zeros_like(tensors["memory.counts"])
    settings, header["scaling"] = header["settings"], {"first_three": True}
    settings |= {"overlap": 0.2, "added_tiles": 16, "thinning": 0.7, "edge_reach": 0.7}
    settings |= {"edge_contrast": 13, "spread_cells": 25, "spread_steps": 4, "spread_self": 2}
    architecture = settings["architecture"]
    if settings.get("scale") and settings["exemplars"] == max(32_000 // settings["cells"], 64):
        settings["exemplars"] = ALL_EXEMPLARS  # it stood for the whole memory, which may grow
    if settings["network"] != PRETRAINED:
        settings |= {"max_aspect": 32, "resampling": "bilinear"}
        architecture["contrast"] = [128, 64, 1]
        return
    settings |= {"max_aspect": 4, "resampling": "bicubic"}
    architecture |= {"descriptor_size": 32, "affinity": [2.3, 1.7, 60, 6], **hub.IMAGENET}
    architecture |= {"depths": [1 / 4, 2 / 3, 5 / 6, 1], "revision": None}
    name, weights = architecture["backbone"], architecture["weights"]
    if Path(name).is_absolute() or weights in (known for _, known in hub.PINNED.values()):
        architecture |= hub.without_path(name, weights)


def _take_apart(state: ModelState) -> tuple[dict[str, Tensor], str]:
    header = {
        "settings": dataclasses.asdict(state.settings),
        "scaling": dataclasses.asdict(state.scaling),
        "classes": state.classes,
        "colors": state.colors,
        "names": state.memory.names,
        "fingerprints": state.memory.fingerprints,
        "training": state.training,
    }
    tensors = {
        "shares": state.priors,
        **state.heads.state_dict(prefix="encoder."),
        **(state.decoder.state_dict(prefix="decoder.") if state.decoder else {}),
        **{f"memory.{name}": tensor for name, tensor in state.memory.tensors().items()},
    }
    return tensors, json.dumps(header)


def _assemble(
    tensors: dict[str, Tensor],
    header: dict[str, Any],
    settings: Settings,
    backbone: Backbone | None,
) -> ModelState:
    weights, size = select(tensors, "encoder."), settings.metric_size
    outputs = len(weights["head.direct.bias" if backbone else "network.classifier.bias"])
    scaling = BandScaling(**header["scaling"])
    heads: Heads
    decoder = None
    with torch.device("meta"):  # nothing is allocated or initialised before the file's weights
        if backbone:
            channels = [*backbone.channels, scaling.planes - 3]
            heads = PretrainedHeads(channels, outputs, size, settings.architecture)
            if "decoder.trust" in tensors:
                options = settings.architecture["decoder"]
                decoder = Decoder(scaling.planes, sum(channels), outputs, **options).eval()
                decoder.load_state_dict(select(tensors, "decoder."), assign=True)
        else:
            network = NETWORKS[settings.network](outputs, **settings.architecture)
            metric = Metric(network, settings.metric_layers, size) if size else None
            backbone = (heads := ConvNetHeads(network, metric)).trunk()
    heads.eval().load_state_dict(weights, assign=True)

    classes, priors = tuple(header["classes"]), tensors["shares"]
    colors = tuple((red, green, blue) for red, green, blue in header["colors"])
    if not outputs <= len(classes) == len(colors) == len(priors):
        raise ValueError("the classes differ in number")
    names, fingerprints = tuple(header["names"]), tuple(header["fingerprints"])
    memory = Memory(names, fingerprints, **select(tensors, "memory."))
    memory.check(len(classes))
    return ModelState(
        settings,
        classes,
        colors,
        scaling,
        backbone,
        heads,
        priors,
        memory,
        header["training"],
        decoder,
    )
