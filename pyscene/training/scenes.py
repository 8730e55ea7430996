"""The training images at the working scale, decoded once and kept on disk."""

import hashlib
import tempfile
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from pyscene.data import Sample, fingerprint
from pyscene.model.scale import at_scale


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
    """Images and masks by index. Those with no labelled pixel are left out."""

    def __init__(
        self, samples: Iterable[Sample], num_classes: int, short_side: int, multiple: int
    ) -> None:
        self.short_side = short_side
        self.names: list[str] = []
        self.fingerprints: list[str] = []
        self._images, self._labels = Spool(), Spool()
        self.area = 0
        pixels = []
        digest = hashlib.sha256()
        for sample in samples:
            image, labels = at_scale(sample, short_side, multiple)
            counts = np.bincount(labels.numpy().ravel() + 1, minlength=num_classes + 1)[1:]
            if not counts.any():
                continue
            self._images.append(image.permute(1, 2, 0))
            self._labels.append(labels)
            self.names.append(sample.name)
            self.fingerprints.append(fingerprint(sample.image))
            self.area += labels.numel()
            pixels.append(counts)
            digest.update(self.fingerprints[-1].encode() + labels.numpy().tobytes())
        self.pixels = np.array(pixels)
        """How many pixels of each class each image has."""
        self.digest = digest.hexdigest()

    def __len__(self) -> int:
        return len(self.names)

    def image(self, index: int) -> Tensor:
        return self._images[index].permute(2, 0, 1)

    def labels(self, index: int) -> Tensor:
        return self._labels[index]
