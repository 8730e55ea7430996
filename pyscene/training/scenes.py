"""The training images at the working scale, decoded once and kept on disk."""

import hashlib
import tempfile
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from pyscene.backbones import Encoder
from pyscene.data import Sample, fingerprint
from pyscene.model.settings import Settings
from pyscene.model.views import View, views_of


class Spool:
    """A list of tensors in an unnamed temporary file, so that memory does not grow with it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as we do)
        self._entries: list[tuple[int, torch.Size, torch.dtype]] = []
        self._bytes: Tensor | None = None

    def __del__(self) -> None:
        self._file.close()

    def append(self, tensor: Tensor) -> None:
        self._entries.append((self._file.tell(), tensor.shape, tensor.dtype))
        self._file.write(tensor.cpu().contiguous().numpy().data)
        self._bytes = None

    def __getitem__(self, index: int) -> Tensor:
        if self._bytes is None:
            self._file.flush()
            self._bytes = torch.from_numpy(np.memmap(self._file, mode="c"))
        start, shape, dtype = self._entries[index]
        return self._bytes[start : start + shape.numel() * dtype.itemsize].view(dtype).view(shape)


class Scenes:
    """Views by index: whole images, or tiles. Those with no labelled pixel are left out."""

    def __init__(
        self, samples: Iterable[Sample], num_classes: int, settings: Settings, encoder: Encoder
    ) -> None:
        self.short_side = settings.short_side
        self.sources: list[tuple[str, str, range]] = []
        """Each image's name and fingerprint, and the indices of its views."""
        self._images, self._labels, self._places = Spool(), Spool(), Spool()
        self.area = 0
        pixels: list[np.ndarray] = []
        digest = hashlib.sha256()
        for sample in samples:
            if not (views := views_of(sample, settings, encoder)):
                continue
            source = fingerprint(sample.image)
            self.sources.append((sample.name, source, range(len(pixels), len(pixels) + len(views))))
            for image, labels, places, _ in views:
                self._images.append(image.permute(1, 2, 0))
                self._labels.append(labels)
                self._places.append(places)
                self.area += labels.numel()
                pixels.append(
                    np.bincount(labels.numpy().ravel() + 1, minlength=num_classes + 1)[1:]
                )
                digest.update(source.encode() + labels.numpy().tobytes())
        self.pixels = np.array(pixels)
        """How many pixels of each class each view has."""
        self.digest = digest.hexdigest()

    def __len__(self) -> int:
        return len(self.pixels)

    def view(self, index: int) -> View:
        return View(self.image(index), self.labels(index), self._places[index])

    def image(self, index: int) -> Tensor:
        return self._images[index].permute(2, 0, 1)

    def labels(self, index: int) -> Tensor:
        return self._labels[index]
