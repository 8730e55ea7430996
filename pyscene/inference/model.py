"""A fitted model: it labels images, and its memory can be edited without training."""

import copy
import dataclasses
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from pyscene.backbones import ContextNetwork
from pyscene.data import Color, align_classes, as_dataset
from pyscene.data.names import plural
from pyscene.devices import Device, choose_device
from pyscene.errors import InputError
from pyscene.files import StrPath
from pyscene.inference.editing import Changes, add_images
from pyscene.inference.inputs import Features, Photo, as_photo, unwrap_features
from pyscene.inference.probability_map import ProbabilityMap
from pyscene.inference.result import Result
from pyscene.inference.strategies import SlidingWindow, Strategy
from pyscene.model import ModelState, Segmenter, Settings
from pyscene.model.config import VOTE_SETTINGS
from pyscene.model.resize import resize_image, working_size
from pyscene.model.segmenter import float32_inference
from pyscene.model.serialization import digest, write_model
from pyscene.ops.upsampling import upsample
from pyscene.visualization.class_maps import draw_maps

_preparing = threading.Lock()


class Model:
    """A segmentation model, from ``pyscene.fit`` or ``pyscene.load``.

    Attributes:
        device: Where it computes.
        state: Its settings, weights and memory, as one immutable value.
    """

    def __init__(self, state: ModelState, device: Device = None) -> None:
        self.device = choose_device(device)
        self._digest = ""
        self._hold(state)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names. A label is an index into them."""
        return self.state.classes

    @property
    def colors(self) -> tuple[Color, ...]:
        """An RGB triple for each class."""
        return self.state.colors

    @property
    def settings(self) -> Settings:
        """Every number that shapes its results."""
        return self.state.settings

    @property
    def tiled(self) -> bool:
        """Whether it works at a fixed scale, in tiles, and not on whole scenes."""
        return self._strategy.tiled

    @property
    def bands(self) -> tuple[int, ...]:
        """The indices of the spectral bands that it uses. Empty for a model of 8-bit pictures."""
        return tuple(self.state.scaling.selected)

    @property
    def weights(self) -> int:
        """How many trained weights there are."""
        parts = filter(None, (self.state.heads, self.state.decoder))
        return sum(parameter.numel() for part in parts for parameter in part.parameters())

    @property
    def fingerprints(self) -> dict[str, str]:
        """The name of each remembered image, with a hash of its pixels."""
        memory = self.state.memory
        return {memory.names[index]: memory.fingerprints[index] for index in memory.current()}

    @property
    def digest(self) -> str:
        """A hash that changes with anything in the model, and survives saving."""
        self._digest = self._digest or digest(self.state)
        return self._digest

    @property
    def held_out(self) -> dict[str, float]:
        """Each class's cross-validated IoU. Empty where the training data allow no estimate."""
        return dict(self.state.training.get("held_out", {}))

    @overload
    def label(self, image: list[Any] | tuple[Any, ...], device: Device = None) -> list[Result]: ...  # type: ignore[overload-overlap]
    @overload
    def label(self, image: object, device: Device = None) -> Result: ...
    def label(self, image: Any, device: Device = None) -> Result | list[Result]:
        """Give every pixel of an image a class.

        Args:
            image: A path, a PIL image, an H×W(×C) NumPy or CuPy array, a C×H×W tensor, or
                ``Features``. A list of them is labelled in batches; their sizes may differ.
            device: Where to compute. By default the image's GPU, else the model's device.

        Returns:
            A ``Result``, or a list of them for a list.

        Example:
            >>> import pyscene, skimage.data
            >>> pyscene.load("outdoor").label(skimage.data.rocket())
            <Result: 640×427, 33 classes>
        """
        if not isinstance(image, list | tuple):
            return self.label([image], device)[0]
        photos = [as_photo(one, self.state.scaling) for one in image]
        on_gpu = (photo.pixels.device for photo in photos if photo.pixels.is_cuda)
        segmenter = self._segmenter(device or next(on_gpu, None))
        return list(map(Result, photos, self._strategy.probability_maps(segmenter, photos)))

    def label_strips(
        self,
        read: Callable[[int, int], np.ndarray],
        shape: tuple[int, int],
        *,
        shift: tuple[int, int] = (0, 0),
    ) -> Generator[tuple[int, np.ndarray, np.ndarray], None, bool | None]:
        """Label an image that is too large to hold, with a fixed-scale model.

        Args:
            read: ``read(top, bottom)`` gives those rows as rows×W×C: RGB bytes, or the image's own
                values if the model has ``bands``. Calls move down the image, and overlap.
            shape: The image's height and width.
            shift: Moves the grid of tiles down and across, in pixels.

        Yields:
            The top row, the labels and the confidence of each strip, from the top down. Together
            they are what ``label`` gives. The generator returns ``Result.familiar``.

        Example:
            >>> import pyscene, skimage.data
            >>> image, model = skimage.data.rocket(), pyscene.load("outdoor")
            >>> if model.tiled:
            ...     strips = model.label_strips(lambda top, end: image[top:end], image.shape[:2])
        """
        if not isinstance(strategy := self._strategy, SlidingWindow):
            raise InputError("This model sees a scene whole. Fit one with a fixed scale for tiles.")
        down, across = strategy.grids(shape, self.settings.overlap, shift)
        scale, top = self.state.scaling.of_array, 0
        beliefs = ProbabilityMap(self._segmenter(), lambda a, b: scale(read(a, b)), down, across)
        beliefs.strips = strategy.strips(beliefs)
        for window in beliefs.windows("fused"):
            labels, confidence = (part.cpu().numpy() for part in window.decide())
            yield top, labels, confidence
            top += len(labels)
        return beliefs.is_familiar()

    def features(self, image: Any) -> Features:
        """Run the backbone on an image now, and keep what it gives.

        Args:
            image: Anything that ``label`` takes.

        Returns:
            ``Features``, which ``label``, ``add``, ``fit`` and ``suggest`` take for the image.

        Example:
            >>> import pyscene, skimage.data
            >>> model = pyscene.load("outdoor")
            >>> model.label(model.features(skimage.data.rocket()))
            <Result: 640×427, 33 classes>
        """
        kept = image if isinstance(image, Features) else Features(image)
        self._strategy.probability_maps(self._segmenter(), [as_photo(kept, self.state.scaling)])
        return kept

    def segmenter(self) -> Segmenter:
        """Copy the model into a ``torch.nn.Module``, for use inside your own torch code.

        Returns:
            A module on the model's device. It takes a B×C×H×W batch. It gives B×classes×H×W
            probabilities, and the ``local``, ``global_`` and ``fused`` beliefs of each cell. A
            fixed-scale model takes each image as one tile.

        Example:
            >>> import pyscene, torch
            >>> segmenter = pyscene.load("outdoor", "cpu").segmenter()
            >>> probabilities, beliefs = segmenter(torch.rand(2, 3, 256, 320))
            >>> probabilities.shape, beliefs.local.shape
            (torch.Size([2, 33, 256, 320]), torch.Size([2, 33, 32, 40]))
        """
        return copy.deepcopy(self._segmenter(), {id(self.state): self.state})

    def context_maps(self, image: Any) -> Any:
        """Show what the context learner of a "context" preset sees, at its finest scale.

        Args:
            image: Anything that ``label`` takes.

        Returns:
            Classes×H×W probabilities.

        Example:
            >>> import numpy, pyscene
            >>> pair = numpy.eye(8), numpy.eye(8, dtype=int)
            >>> model = pyscene.fit([pair], classes=["a", "b"], preset="context", epochs=1)
            >>> model.context_maps(pair[0]).shape
            (2, 8, 8)
        """
        photo = as_photo(image, self.state.scaling)
        return photo.give_back(upsample(self._context(photo), *photo.pixels.shape[1:]))

    def draw_context(self, image: Any) -> Image.Image:
        """Draw an image beside the ``context_maps`` of the classes that respond most.

        Args:
            image: Anything that ``label`` takes.

        Returns:
            A PIL image.

        Example:
            >>> import numpy, pyscene
            >>> pair = numpy.eye(8), numpy.eye(8, dtype=int)
            >>> model = pyscene.fit([pair], classes=["a", "b"], preset="context", epochs=1)
            >>> model.draw_context(pair[0]).save("context.png")
        """
        photo = as_photo(image, self.state.scaling)
        picture = photo.pixels[:3].permute(1, 2, 0).cpu().numpy()
        return draw_maps(picture, self._context(photo).cpu().numpy(), self.classes)

    def add(self, data: Any, classes: Sequence[str] | None = None, **options: Any) -> Changes:
        """Remember more images, and any new classes in them, without training.

        An image that is remembered already gets its new mask, which ``remove`` takes back.

        Args:
            data: A dataset, a path that ``open_dataset`` reads, or (image, labels) pairs.
            classes: The class names of the pairs' labels, or a path's class table.
            **options: For a path, the other arguments of ``open_dataset``.

        Returns:
            The list of names under which the images are remembered. Its attributes ``added``,
            ``corrected``, ``unchanged`` and ``new_classes`` say what changed.

        Example:
            >>> import numpy, pyscene, skimage.data
            >>> model, labels = pyscene.load("outdoor"), numpy.full((427, 640), -1)
            >>> labels[150:380, 315:330] = 0
            >>> model.add([(skimage.data.rocket(), labels)], ["rocket"]).new_classes
            ['rocket']
        """
        data, kept = unwrap_features(data)
        data = as_dataset(data, classes=classes, known=self.classes, **options)
        data = align_classes(data, self.classes, self.colors)
        state, changes = add_images(before := self._segmenter(), data, kept)
        self._hold(state)
        self._segmenters[self.device] = Segmenter(state, self.device, before)
        return changes

    def remove(self, names: str | Iterable[str]) -> None:
        """Take back the latest mask of each image. Classes keep their ids.

        A corrected image gets its earlier mask again. Any other is forgotten.

        Args:
            names: One or more keys of ``fingerprints``.

        Example:
            >>> import pyscene
            >>> model = pyscene.load("outdoor")
            >>> model.remove(list(model.fingerprints)[100:])
            >>> model
            <Model: 33 classes, 100 remembered images>
        """
        names = {names} if isinstance(names, str) else set(names)
        if unknown := sorted(names - self.fingerprints.keys()):
            raise InputError(f"The model remembers no image named {', '.join(map(repr, unknown))}.")
        self._hold(dataclasses.replace(self.state, memory=self.state.memory.without(names)))

    def with_settings(self, **settings: Any) -> "Model":
        """Copy the model, with other settings for the vote and the fusion.

        Args:
            **settings: Those that can change after fitting. ``vote_weight=0`` is the network alone.

        Returns:
            A new model, which shares this one's weights and memory.

        Example:
            >>> import pyscene
            >>> pyscene.load("outdoor").with_settings(exemplars=10).settings.exemplars
            10
        """
        if fixed := sorted(settings.keys() - VOTE_SETTINGS):
            raise InputError(
                f"Only {', '.join(VOTE_SETTINGS)} can change after fitting, not {', '.join(fixed)}."
            )
        changed = dataclasses.replace(self.settings, **settings)
        return Model(dataclasses.replace(self.state, settings=changed), self.device)

    def save(self, path: StrPath) -> None:
        """Write one safetensors file, which appears whole or not at all.

        Args:
            path: The file. One that exists must be a pyscene model.

        Example:
            >>> import pyscene
            >>> pyscene.load("outdoor").save("mine.safetensors")
        """
        write_model(path, self.state)

    def export(self, path: StrPath) -> None:
        """Write one ONNX file, which runs without pyscene or torch. It needs the extra "onnx".

        The graph takes ``image``, 1×C×H×W float32 in the file's own units (0 to 255 for a photo),
        and gives ``labels`` and ``confidence``, each 1×H×W. Its metadata names the classes. A
        fixed-scale model's graph labels one tile.

        Args:
            path: The file. One that exists must be an unchanged export.

        Example:
            >>> import pyscene
            >>> pyscene.load("outdoor").export("outdoor.onnx")
        """
        try:
            from pyscene.inference.onnx_file import write_onnx
        except ModuleNotFoundError as error:
            raise InputError("Exporting needs `pip install 'pyscene-labeling[onnx]'`.") from error
        write_onnx(Path(path), self.state)

    def describe(self) -> dict[str, str]:
        """Summarise the model, as ``pyscene info`` prints it.

        Returns:
            A line of text for each topic.

        Example:
            >>> import pyscene
            >>> pyscene.load("outdoor").describe()["Scale"]
            'whole scenes, with a short side of 256 pixels'
        """
        settings, memory = self.settings, self.state.memory.subset(self.state.memory.current())
        network = settings.architecture.get("backbone", f"a {settings.network} network")
        return {
            "Classes": f"{len(self.classes)}: {', '.join(self.classes)}",
            "Network": f"{network}, {self.weights:,} trained weights",
            "Input": str(self.state.scaling),
            "Scale": str(self._strategy),
            "Memory": f"{plural(len(memory.names), 'image')}, {plural(len(memory.codes), 'cell')}",
            "Vote": ", ".join(f"{name}={getattr(settings, name):.4g}" for name in VOTE_SETTINGS),
        }

    def __repr__(self) -> str:
        images = plural(len(self.fingerprints), "remembered image")
        return f"<Model: {len(self.classes)} classes, {images}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.state, self.device)

    def _hold(self, state: ModelState) -> None:
        self.state, self._strategy = state, Strategy.of(state.settings, state.backbone)
        self._digest = ""
        self._segmenters: dict[torch.device, Segmenter] = {}

    def _segmenter(self, device: Device = None) -> Segmenter:
        """It never changes, so threads and results share it."""
        device = self.device if device is None else choose_device(device)
        with _preparing:
            if device not in self._segmenters:
                self._segmenters[device] = Segmenter(self.state, device)
            return self._segmenters[device]

    def _context(self, photo: Photo) -> torch.Tensor:
        network = getattr(self._segmenter().heads, "network", None)
        if not isinstance(network, ContextNetwork) or network.stages.learner is None:
            raise InputError('This model has no context learner. Fit one with preset="context".')
        size = working_size(photo.pixels.shape[1:], self.settings, network.multiple)
        with float32_inference(self.device):
            maps = network.context_maps(resize_image(photo.pixels[None], size).to(self.device))[0]
        return F.pad(maps, (0, 0, 0, 0, 0, len(self.classes) - len(maps)))
