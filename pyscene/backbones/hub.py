"""Find a pretrained network, in a folder or on the Hugging Face hub, and load it."""

import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import constants
from safetensors import SafetensorError
from torch import nn

from pyscene.backbones.base import fingerprint_weights
from pyscene.backbones.dinov2 import Dinov2Weights
from pyscene.catalog import DEFAULT_BACKBONE
from pyscene.errors import InputError
from pyscene.files import atomic_write

ELSEWHERE = "PYSCENE_BACKBONE"
"""The variable that names the folder of a fitted model's backbone."""
FOLDER = "folder"
"""In the place of a revision, for a backbone that did not come from the hub."""
PINNED = {DEFAULT_BACKBONE: ("0d9846e56b43a21fa46d7f3f5070f0506a5795a9", "6fa601aa7523c885")}
"""A hub name's revision, and the fingerprint of its weights."""
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@dataclass
class Checkpoint:
    """A network's files, on this machine.

    Attributes:
        name: A folder, or a name on the hub.
        revision: The hash of the hub's commit.
        fingerprint: Of the weights.
        dinov2: The weights, if our kernels can run them.
        network: transformers' module, if that had to be loaded to find or check the files.
    """

    name: str
    revision: str | None
    fingerprint: str
    dinov2: Dinov2Weights | None
    network: Any

    def load_network(self) -> Any:
        """transformers' module, in float32. Importing transformers takes seconds."""
        if self.network is None:
            network = _load_network(self.name, self.revision)[0]
            if fingerprint_weights(network) != self.fingerprint:
                raise InputError(f"The weights in {self.name} have changed since they were read.")
            self.network = network
        return self.network


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pyscene")
    return Path(os.environ.get("PYSCENE_CACHE") or usual)


def load_new(name: str) -> tuple[Checkpoint, dict[str, Any]]:
    """The network that a user names, and all that a model's file needs to find it again."""
    is_folder = Path(name).is_dir()
    checkpoint = _load(name, None if is_folder else PINNED.get(name, [None])[0])
    source = {"backbone": name, "revision": checkpoint.revision, **IMAGENET}
    source["weights"] = checkpoint.fingerprint
    if name not in PINNED:
        from transformers import ImageProcessingMixin

        options: dict[str, Any] = {"revision": checkpoint.revision, "local_files_only": True}
        with suppress(OSError, KeyError):  # without a preprocessor's file, ImageNet's holds
            found = ImageProcessingMixin.get_image_processor_dict(name, **options)[0]
            source |= {"mean": found["image_mean"], "std": found["image_std"]}
    return checkpoint, source | (without_path(name, checkpoint.fingerprint) if is_folder else {})


def without_path(folder: str, weights: str) -> dict[str, str]:
    """How a model names a backbone's folder. The path stays on this machine, in the cache."""
    if Path(folder).is_dir():
        path = bytes(Path(folder).resolve())
        note = cache_folder() / "backbones" / weights / f"{zlib.crc32(path):08x}"
        with suppress(OSError), atomic_write(note) as temporary:
            temporary.write_bytes(path)
    for name, (revision, known) in PINNED.items():
        if weights == known:
            return {"backbone": name, "revision": revision}
    return {"backbone": Path(folder).resolve().name, "revision": FOLDER}


def load_fitted(name: str, revision: str | None, weights: str) -> Checkpoint:
    """The very network that a model was fitted on."""
    notes = sorted((cache_folder() / "backbones" / weights).glob("[0-9a-f]*"))
    folders = [os.environ.get(ELSEWHERE, ""), *(os.fsdecode(note.read_bytes()) for note in notes)]
    folders += [name] * (revision == FOLDER)
    places = [
        (folder, None) for folder in folders if folder and Path(folder, "config.json").exists()
    ]
    fault = f"This model was fitted on a backbone in a folder named {name}."
    for place in [*places, *[(name, revision)] * (revision != FOLDER)]:
        if (checkpoint := _load(*place)).fingerprint == weights:
            return checkpoint
        fault = f"The weights of {place[0]} are not those that this model was fitted on."
    raise InputError(f"{fault} Set {ELSEWHERE} to a folder that holds the original {name}.")


def _load(name: str, revision: str | None) -> Checkpoint:
    if Path(name).is_dir():
        name = str(folder := Path(name).absolute())
    else:  # the cache's documented layout, since the hub's own look-up is slow to import
        repository = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
        folder = repository / "snapshots" / str(revision)
    if dinov2 := Dinov2Weights.read(folder):
        fingerprint = fingerprint_weights(nn.ParameterList(dinov2.tensors.values()))
        return Checkpoint(name, revision, fingerprint, dinov2, None)
    network, folder = _load_network(name, revision)
    fingerprint = fingerprint_weights(network)
    return Checkpoint(name, folder.name, fingerprint, Dinov2Weights.read(folder), network)


def _load_network(name: str, revision: str | None) -> tuple[Any, Path]:
    """The network, and the folder that holds its files. The hub's are named by their revision."""
    from transformers import MODEL_FOR_BACKBONE_MAPPING, AutoConfig
    from transformers.utils import cached_file, logging

    def load(**options: Any) -> tuple[Any, Path]:
        # AutoBackbone asks the hub about every name, even a folder's, so we use its table.
        config = AutoConfig.from_pretrained(name, trust_remote_code=False, **options)
        if type(config) not in MODEL_FOR_BACKBONE_MAPPING or "timm" in config.model_type:
            raise ValueError(f"transformers has no backbone of the type {config.model_type}")
        config.apply_layernorm, config.reshape_hidden_states = False, True
        config.out_features = config.stage_names[1:]
        kind: Any = MODEL_FOR_BACKBONE_MAPPING[type(config)]
        network, report = kind.from_pretrained(
            name,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            use_kernels=False,  # they are code from the hub
            output_loading_info=True,
            **options,
        )
        # A convolutional backbone has norms for its outputs that a classifier's file lacks.
        if any("hidden_states_norms" not in key for key in report["missing_keys"]):
            raise ValueError("some of its weights are missing")
        with suppress(OSError):  # fetched now, so that `load_new` never waits for a network
            cached_file(name, "preprocessor_config.json", **options)
        folder = Path(cached_file(name, "config.json", **options) or "").parent
        return network.eval().requires_grad_(False), folder

    shown, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.set_verbosity_error()  # it would list the weights of a classifier's head as unused
    try:
        with suppress(OSError):  # a cached copy needs no network, and no wait for one
            logging.disable_progress_bar()
            try:
                return load(revision=revision, local_files_only=True)
            finally:
                if shown:
                    logging.enable_progress_bar()
        return load(revision=revision)
    except OSError as error:
        raise InputError(
            f"The backbone {name} is neither a folder nor in the Hugging Face cache, and could not "
            f"be downloaded. With a network, run `hf download {name} --local-dir FOLDER`. Then "
            f"give FOLDER to fit as the setting `backbone`, or for a fitted model set {ELSEWHERE}="
            'FOLDER. The preset "paper" and the model "outdoor" need no download.'
        ) from error
    except (ValueError, SafetensorError) as error:
        raise InputError(f"{name} cannot be the backbone: {error}") from error
    finally:
        logging.set_verbosity(verbosity)
