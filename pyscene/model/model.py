"""A fitted model: it labels images, and its memory can be edited without training."""

import dataclasses
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from pyscene.backbones import ContextNetwork
from pyscene.data import Color, as_dataset
from pyscene.devices import Device, choose_device
from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.model.editing_memory import with_images
from pyscene.model.photos import Photo, as_photo
from pyscene.model.probability_map import ProbabilityMap, SceneMap, TiledMap
from pyscene.model.resize import resize_image, working_size
from pyscene.model.result import Result
from pyscene.model.segmenter import Segmenter, float32_inference
from pyscene.model.serialization import ModelState, digest, write_model
from pyscene.model.settings import VOTE_SETTINGS, Settings
from pyscene.model.strips import windows
from pyscene.model.tiled import Read, TiledImage
from pyscene.ops.upsampling import upsample
from pyscene.visualization.class_maps import draw_maps

_preparing = threading.Lock()


class Model:
    """Made by ``pyscene.fit`` or ``pyscene.load``."""

    def __init__(self, contents: ModelState, device: Device = None) -> None:
        self.device = choose_device(device)
        self._digest = ""
        self._hold(contents)

    @property
    def classes(self) -> tuple[str, ...]:
        return self._contents.classes

    @property
    def colors(self) -> tuple[Color, ...]:
        return self._contents.colors

    @property
    def settings(self) -> Settings:
        return self._contents.settings

    @property
    def state(self) -> ModelState:
        return self._contents

    @property
    def tiled(self) -> bool:
        return bool(self.settings.scale)

    @property
    def weights(self) -> int:
        """How many trained weights there are."""
        return sum(parameter.numel() for parameter in self._contents.encoder.parameters())

    @property
    def fingerprints(self) -> dict[str, str]:
        """The name of each remembered image, with a hash of its pixels."""
        memory = self._contents.memory
        return dict(zip(memory.names, memory.fingerprints, strict=True))

    @property
    def digest(self) -> str:
        """A hash that changes with anything in the model, and survives saving."""
        self._digest = self._digest or digest(self._contents)
        return self._digest

    @property
    def held_out(self) -> dict[str, float]:
        """Each class's IoU on training images that were held out, where ``fit`` measured it."""
        return dict(self._contents.training.get("held_out", {}))

    @overload
    def label(self, image: list[Any] | tuple[Any, ...], device: Device = None) -> list[Result]: ...  # type: ignore[overload-overlap]
    @overload
    def label(self, image: object, device: Device = None) -> Result: ...
    def label(self, image: Any, device: Device = None) -> Result | list[Result]:
        """Label an image, or a list of them in batches.

        Args:
            image: A path, a PIL image, an H×W(×C) NumPy or CuPy array, or a C×H×W tensor.
            device: Where to compute. By default the image's GPU, else the model's device.
        """
        if not isinstance(image, list | tuple):
            return self.label([image], device)[0]
        photos = [as_photo(one) for one in image]
        sheets = dict(self._sheets(photos, device))
        return [Result(photo, sheets[index]) for index, photo in enumerate(photos)]

    def label_strips(
        self, read: Read, shape: tuple[int, int], *, shift: tuple[int, int] = (0, 0)
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Label an image that is too large to hold, with a fixed-scale model.

        Args:
            read: ``read(top, bottom)`` gives those rows, as rows×W×3 bytes. Calls move down the
                image, and overlap.
            shape: The image's height and width.
            shift: Moves the grid of tiles down and across, in pixels.

        Yields:
            The top row, the labels and the confidence of each strip, from the top down. Together
            they are what ``label`` gives.
        """
        if not self.settings.scale:
            raise InputError("This model sees a scene whole. Fit one with a fixed scale for tiles.")
        tiled, top = TiledImage(self._labeller(self.device), read, shape, shift), 0
        for window in windows(tiled.bands(), lambda band: band.joined, tiled.down, tiled.across):
            labels, confidence = (part.cpu().numpy() for part in window.decide())
            yield top, labels, confidence
            top += len(labels)

    def context_maps(self, image: Any) -> Any:
        """Classes×H×W: what a context network's learner sees, at its finest scale."""
        photo = as_photo(image)
        return photo.give_back(upsample(self._context(photo), *photo.pixels.shape[1:]))

    def draw_context(self, image: Any) -> Image.Image:
        """The image beside the ``context_maps`` of the classes that respond most."""
        photo = as_photo(image)
        return draw_maps(photo.pixels.cpu(), self._context(photo).cpu(), self.classes)

    def add(self, data: Any, classes: Sequence[str] | None = None, **options: Any) -> list[str]:
        """Remember more images, and any new classes in them, without training.

        ``data`` takes the same forms as in ``fit``. An image that is already remembered gets its
        new mask. Returns the names under which the images are remembered.
        """
        data = as_dataset(data, classes=classes, **options)
        contents, names = with_images(self._contents, self._labeller(self.device).encoder, data)
        self._hold(contents)
        return names

    def remove(self, names: str | Iterable[str]) -> None:
        """Forget remembered images. Classes keep their ids, and the network its weights."""
        names = {names} if isinstance(names, str) else set(names)
        if unknown := sorted(names - self.fingerprints.keys()):
            raise InputError(f"The model remembers no image named {', '.join(map(repr, unknown))}.")
        self._hold(dataclasses.replace(self._contents, memory=self._contents.memory.without(names)))

    def with_settings(self, **settings: Any) -> "Model":
        """A copy that votes differently. ``vote_weight=0`` is the network alone."""
        if fixed := sorted(settings.keys() - VOTE_SETTINGS):
            raise InputError(
                f"Only {', '.join(VOTE_SETTINGS)} can change after fitting, not {', '.join(fixed)}."
            )
        changed = dataclasses.replace(self.settings, **settings)
        return Model(dataclasses.replace(self._contents, settings=changed), self.device)

    def save(self, path: StrPath) -> None:
        """Write one safetensors file, which appears whole or not at all."""
        write_model(path, self._contents)

    def describe(self) -> dict[str, str]:
        settings, memory, side = self.settings, self._contents.memory, self.settings.short_side
        return {
            "Classes": f"{len(self.classes)}: {', '.join(self.classes)}",
            "Network": f"{self._contents.encoder.summary()}, {self.weights:,} trained weights",
            "Scale": f"fixed at {settings.scale:.3g}, in tiles of {side} pixels"
            if settings.scale
            else f"whole scenes, with a short side of {side} pixels",
            "Memory": f"{len(memory.names):,} images, {len(memory.codes):,} cells",
            "Vote": ", ".join(f"{name}={getattr(settings, name):.4g}" for name in VOTE_SETTINGS),
        }

    def __repr__(self) -> str:
        return f"<Model: {len(self.classes)} classes, {len(self.fingerprints)} remembered images>"

    def _hold(self, contents: ModelState) -> None:
        self._contents, self._digest = contents, ""
        self._labellers: dict[torch.device, Segmenter] = {}

    def _labeller(self, device: torch.device) -> Segmenter:
        with _preparing:
            if device not in self._labellers:
                self._labellers[device] = Segmenter(self._contents, device)
            return self._labellers[device]

    def _labeller_for(self, photo: Photo, device: Device) -> Segmenter:
        if device is not None:
            return self._labeller(choose_device(device))
        return self._labeller(photo.pixels.device if photo.pixels.is_cuda else self.device)

    def _working_size(self, photo: Photo) -> tuple[int, int]:
        encoder, shape = self._contents.encoder, photo.pixels.shape[1:]
        side = round(min(shape) * self.settings.scale) or self.settings.short_side
        return working_size(shape, side, encoder.multiple, encoder.max_aspect)

    def _sheets(self, photos: list[Photo], device: Device) -> Iterator[tuple[int, ProbabilityMap]]:
        """Each photo's index and beliefs. Those that share a working size are batched."""
        groups = defaultdict(list)
        for index, photo in enumerate(photos):
            segmenter = self._labeller_for(photo, device)
            if self.settings.scale:
                yield index, TiledMap(segmenter, photo.pixels)
            else:
                groups[segmenter, self._working_size(photo)].append(index)
        for (segmenter, size), members in groups.items():
            step, mode = segmenter.batch_size(*size), segmenter.encoder.resampling
            for start in range(0, len(members), step):
                batch = {index: photos[index].pixels for index in members[start : start + step]}
                images = [
                    resize_image(one, size, mode).to(segmenter.device) for one in batch.values()
                ]
                beliefs = segmenter(torch.stack(images))
                for (index, pixels), *parts in zip(batch.items(), images, *beliefs, strict=True):
                    yield index, SceneMap(segmenter, (pixels.shape[1], pixels.shape[2]), *parts)

    def _context(self, photo: Photo) -> torch.Tensor:
        segmenter = self._labeller_for(photo, None)
        network = getattr(segmenter.encoder, "network", None)
        if not isinstance(network, ContextNetwork) or network.stages.learner is None:
            raise InputError('This model has no context learner. Fit one with preset="context".')
        image = resize_image(photo.pixels, self._working_size(photo)).to(segmenter.device)
        with float32_inference(segmenter.device):
            maps = network.context_maps(image[None])[0]
        return F.pad(maps, (0, 0, 0, 0, 0, len(self.classes) - len(maps)))
