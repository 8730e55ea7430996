"""A fitted model: it labels images, and its memory can be edited without training."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, overload

import torch
import torch.nn.functional as F
from PIL import Image

from pyscene.data import Color, Dataset, as_dataset, fingerprint, match_classes, palette
from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.model.bank import Bank
from pyscene.model.devices import Device, choose_device, move
from pyscene.model.file import Contents, write_model
from pyscene.model.labeller import Beliefs, Labeller, remember
from pyscene.model.memory import concatenate
from pyscene.model.panels import draw_maps
from pyscene.model.photos import Photo, as_photo
from pyscene.model.result import Result
from pyscene.model.scale import at_scale, resize_image, working_size
from pyscene.model.settings import VOTE_SETTINGS, Settings
from pyscene.networks import ContextNetwork
from pyscene.ops.upsampling import upsample

BATCH_PIXELS = {"cpu": 4 * 256**2, "cuda": 128 * 256**2}


class Model:
    """Made by ``pyscene.fit`` or ``pyscene.load``."""

    def __init__(self, contents: Contents, device: Device = None) -> None:
        self.device = choose_device(device)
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
    def weights(self) -> int:
        """How many trained weights there are."""
        return sum(parameter.numel() for parameter in self._contents.encoder.parameters())

    @property
    def fingerprints(self) -> dict[str, str]:
        """The name of each remembered image, with a hash of its pixels."""
        memory = self._contents.memory
        return dict(zip(memory.names, memory.fingerprints, strict=True))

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
        results = {}
        for indices, images in self._batches(photos, device):
            with _float32_inference(images.device):
                beliefs = self._labeller(images.device)(images)
                for index, *parts in zip(indices, *beliefs, strict=True):
                    results[index] = Result(photos[index], Beliefs(*parts), self._contents)
        return [results[index] for index in range(len(photos))]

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
        encoder = self._labeller(self.device).encoder
        known = self.fingerprints
        name_of = {pixels: name for name, pixels in known.items()}
        parts = {}
        for sample in data:
            image, mask = at_scale(sample, self.settings.short_side, encoder.network.multiple)
            if mask.max() < 0:
                continue
            pixels = fingerprint(sample.image)
            fresh = f"{sample.name}~{pixels[:8]}" if sample.name in known else sample.name
            name = name_of.setdefault(pixels, fresh)
            known[name] = pixels
            parts[name] = remember(
                encoder, self.settings, name, pixels, image.to(self.device), mask
            )
        added = concatenate(list(parts.values()))
        contents, ids = self._with_classes_of(data, added.labels.unique().tolist())
        added = dataclasses.replace(added, labels=ids[added.labels.long()])
        memory = concatenate([contents.memory.without(parts), added])
        self._hold(dataclasses.replace(contents, memory=memory))
        return list(parts)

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
        settings, memory = self.settings, self._contents.memory
        return {
            "Classes": f"{len(self.classes)}: {', '.join(self.classes)}",
            "Network": f"{settings.network}, {self.weights:,} weights",
            "Scale": f"short side of {settings.short_side} pixels",
            "Memory": f"{len(memory.names):,} images, {len(memory.codes):,} cells",
            "Vote": ", ".join(f"{name}={getattr(settings, name)}" for name in VOTE_SETTINGS),
        }

    def __repr__(self) -> str:
        return f"<Model: {len(self.classes)} classes, {len(self.fingerprints)} remembered images>"

    def _hold(self, contents: Contents) -> None:
        self._contents = contents
        self._labellers: dict[torch.device, Labeller] = {}

    def _labeller(self, device: torch.device) -> Labeller:
        if device not in self._labellers:
            contents = self._contents
            encoder = contents.encoder.folded()
            move(encoder, device)
            bank = Bank(contents.memory, len(self.classes), self.settings, device)
            self._labellers[device] = Labeller(encoder, bank, contents.learned)
        return self._labellers[device]

    def _context(self, photo: Photo) -> torch.Tensor:
        ((_, images),) = self._batches([photo], None)
        network = self._labeller(images.device).encoder.network
        if not isinstance(network, ContextNetwork) or network.stages.learner is None:
            raise InputError('This model has no context learner. Fit one with preset="context".')
        with _float32_inference(images.device):
            maps = network.context_maps(images)[0]
        return F.pad(maps, (0, 0, 0, 0, 0, len(self.classes) - len(maps)))

    def _batches(
        self, photos: list[Photo], device: Device
    ) -> Iterator[tuple[list[int], torch.Tensor]]:
        """Photos that share a working size and a device, resized and stacked."""
        multiple = self._contents.encoder.network.multiple
        groups = defaultdict(list)
        for index, (pixels, _) in enumerate(photos):
            size = working_size(pixels.shape[1:], self.settings.short_side, multiple)
            default = pixels.device if pixels.is_cuda else self.device
            groups[size, choose_device(default if device is None else device)].append(index)
        for (size, place), members in groups.items():
            step = max(BATCH_PIXELS[place.type] // (size[0] * size[1]), 1)
            for start in range(0, len(members), step):
                indices = members[start : start + step]
                images = [resize_image(photos[index].pixels, size).to(place) for index in indices]
                yield indices, torch.stack(images)

    def _with_classes_of(self, data: Dataset, shown: list[int]) -> tuple[Contents, torch.Tensor]:
        """Our contents with the new classes that are ``shown``, and our id for each of data's."""
        classes, colors = list(self.classes), list(self.colors)
        ids = match_classes(data.classes, self.classes)
        for index in shown:
            if ids[index] < 0:
                ids[index], color = len(classes), data.colors[index]
                classes.append(data.classes[index])
                colors.append(palette(1, colors)[0] if color in colors else color)
        learned = F.pad(self._contents.learned, (0, len(classes) - len(self.classes)))
        contents = dataclasses.replace(
            self._contents, classes=tuple(classes), colors=tuple(colors), learned=learned
        )
        return contents, torch.tensor(ids, dtype=torch.int16)


@contextmanager
def _float32_inference(device: torch.device) -> Iterator[None]:
    """Labels do not depend on the caller's autocast, nor on which CPU has bfloat16."""
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield
