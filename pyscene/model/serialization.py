"""A model's contents, and its file. docs/model-file.md describes the format."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from pyscene.backbones import (
    NETWORKS,
    PRETRAINED,
    Backbone,
    Branches,
    Encoder,
    Metric,
    PretrainedEncoder,
)
from pyscene.data import Color
from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.model.memory import Memory
from pyscene.model.settings import Settings
from pyscene.tensorfile import read_tensors, select, write_tensors

KIND = "pyscene model"
FORMAT_VERSION = 3
BUNDLED_FOLDER = Path(__file__).resolve().parents[1] / "bundled"


@dataclass(frozen=True)
class ModelState:
    """Everything that a model is. Edits replace it, so a failed edit changes nothing."""

    settings: Settings
    classes: tuple[str, ...]
    colors: tuple[Color, ...]
    encoder: Encoder
    shares: Tensor
    """Each class's share of the pixels that the network was trained on."""
    memory: Memory
    training: dict[str, Any]
    """How it was fitted, for the record."""


def write_model(path: StrPath, contents: ModelState) -> None:
    if Path(path).resolve().parent == BUNDLED_FOLDER:
        raise InputError(f"{path} is among the bundled models, which never change in place.")
    write_tensors(path, KIND, FORMAT_VERSION, *_take_apart(contents))


def digest(contents: ModelState) -> str:
    """A hash of all that the file would hold."""
    tensors, header = _take_apart(contents)
    packed = safetensors.torch.save({name: tensor.contiguous() for name, tensor in tensors.items()})
    return hashlib.sha256(header.encode() + packed).hexdigest()[:32]


def read_model(path: Path) -> ModelState:
    tensors, text = read_tensors(path, KIND, FORMAT_VERSION)
    with _blaming(path):
        header = json.loads(text)
        settings = Settings(**header["settings"])
        needs = settings.network == PRETRAINED and [
            str(settings.architecture[key]) for key in ("backbone", "weights")
        ]
    backbone = Backbone(*needs) if needs else None
    with _blaming(path):
        if "learned" in tensors:
            _upgrade_version_1(tensors)
        return _assemble(tensors, header, settings, backbone)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged: its parts do not fit together ({error}).") from error


def _upgrade_version_1(tensors: dict[str, Tensor]) -> None:
    """It knew only whether a class was seen. The settings that it lacks are neutral by default."""
    learned = tensors.pop("learned")
    tensors["shares"] = learned / learned.sum()
    tensors["memory.added"] = torch.zeros_like(tensors["memory.counts"], dtype=torch.bool)


def _take_apart(contents: ModelState) -> tuple[dict[str, Tensor], str]:
    header = {
        "settings": dataclasses.asdict(contents.settings),
        "classes": contents.classes,
        "colors": contents.colors,
        "names": contents.memory.names,
        "fingerprints": contents.memory.fingerprints,
        "training": contents.training,
    }
    tensors = {
        "shares": contents.shares,
        **contents.encoder.state_dict(prefix="encoder."),
        **{f"memory.{name}": tensor for name, tensor in contents.memory.tensors().items()},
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
    encoder: Encoder
    with torch.device("meta"):  # nothing is allocated or initialised before the file's weights
        if backbone:
            encoder = PretrainedEncoder(backbone, outputs, settings.architecture["hidden"], size)
        else:
            network = NETWORKS[settings.network](outputs, **settings.architecture)
            metric = Metric(network, settings.metric_layers, size) if size else None
            encoder = Branches(network, metric)
    encoder.load_state_dict(weights, assign=True)

    classes, shares = tuple(header["classes"]), tensors["shares"]
    colors = tuple((red, green, blue) for red, green, blue in header["colors"])
    if not outputs <= len(classes) == len(colors) == len(shares):
        raise ValueError("the classes differ in number")
    memory = Memory(
        tuple(header["names"]), tuple(header["fingerprints"]), **select(tensors, "memory.")
    )
    memory.check(len(classes))
    return ModelState(settings, classes, colors, encoder.eval(), shares, memory, header["training"])
