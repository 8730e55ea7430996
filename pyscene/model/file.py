"""A model's contents, and its file. docs/model-file.md describes the format."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pyscene.data import Color
from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.model.memory import Memory
from pyscene.model.settings import Settings
from pyscene.networks import NETWORKS, Encoder, Metric
from pyscene.tensorfile import read_tensors, select, write_tensors

KIND = "pyscene model"
FORMAT_VERSION = 1
BUNDLED_FOLDER = Path(__file__).resolve().parents[1] / "bundled"


@dataclass(frozen=True)
class Contents:
    """Everything that a model is. Edits replace it, so a failed edit changes nothing."""

    settings: Settings
    classes: tuple[str, ...]
    colors: tuple[Color, ...]
    encoder: Encoder
    learned: Tensor
    """For each class, whether the network was trained on any of its pixels."""
    memory: Memory
    training: dict[str, Any]
    """How it was fitted, for the record."""


def write_model(path: StrPath, contents: Contents) -> None:
    if Path(path).resolve().parent == BUNDLED_FOLDER:
        raise InputError(f"{path} is among the bundled models, which never change in place.")
    header = {
        "settings": dataclasses.asdict(contents.settings),
        "classes": contents.classes,
        "colors": contents.colors,
        "names": contents.memory.names,
        "fingerprints": contents.memory.fingerprints,
        "training": contents.training,
    }
    tensors = {
        "learned": contents.learned,
        **contents.encoder.state_dict(prefix="encoder."),
        **{f"memory.{name}": tensor for name, tensor in contents.memory.tensors().items()},
    }
    write_tensors(path, KIND, FORMAT_VERSION, tensors, json.dumps(header))


def read_model(path: Path) -> Contents:
    tensors, header = read_tensors(path, KIND, FORMAT_VERSION)
    try:
        return _assemble(tensors, json.loads(header))
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged: its parts do not fit together ({error}).") from error


def _assemble(tensors: dict[str, Tensor], header: dict[str, Any]) -> Contents:
    settings = Settings(**header["settings"])
    weights = select(tensors, "encoder.")
    with torch.device("meta"):  # nothing is allocated or initialised before the file's weights
        outputs = len(weights["network.classifier.bias"])
        network = NETWORKS[settings.network](outputs, **settings.architecture)
        size = settings.metric_size
        encoder = Encoder(network, Metric(network, settings.metric_layers, size) if size else None)
    encoder.load_state_dict(weights, assign=True)

    classes, learned = tuple(header["classes"]), tensors["learned"]
    colors = tuple((red, green, blue) for red, green, blue in header["colors"])
    if not outputs <= len(classes) == len(colors) == len(learned):
        raise ValueError("the classes differ in number")
    memory = Memory(
        tuple(header["names"]), tuple(header["fingerprints"]), **select(tensors, "memory.")
    )
    memory.check(len(classes))
    return Contents(settings, classes, colors, encoder.eval(), learned, memory, header["training"])
