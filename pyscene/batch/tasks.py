"""One image: which of its outputs are missing, and how they are made."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pyscene.batch.jobs import OVERLAY, Job, Outcome
from pyscene.batch.statistics import ImageStatistics
from pyscene.batch.worker import Worker
from pyscene.checksums import hash_of
from pyscene.data import read_image
from pyscene.data.images import check_size, count_pixels
from pyscene.data.rasters import Raster, is_tiff, open_raster
from pyscene.errors import InputError
from pyscene.export import checked_json, labelme, overlay, png, tiff
from pyscene.export.mask import save_mask
from pyscene.export.overwrite import Inspect, Record, read_record, replacing
from pyscene.visualization.overlay import draw_overlay

if TYPE_CHECKING:
    from pyscene.model import Result

Strip = tuple[int, np.ndarray, np.ndarray]
"""The top row, the labels and the confidence of some rows."""

LARGE = 50_000_000
"""From this many pixels, a fixed-scale model takes any TIFF by strips, and not only a tiled one."""
PREVIEW_SIDE = 2048
"""The longest side of a TIFF mask's overlay."""
HIDDEN_MASKS = ".masks"
"""Where the masks lie from which one file is made for all images, so that it can be resumed."""


@dataclass(frozen=True)
class RunConfig:
    """What is the same for all images of a run."""

    output: Path
    format: str
    overlay: bool
    digest: str
    """The model's."""
    owner: str
    """Of the temporary files."""

    def path_of(self, job: Job, suffix: str) -> Path:
        if suffix == ".png" and self.format != "png":
            return self.output / HIDDEN_MASKS / f"{job.name}{suffix}"
        if suffix in job.barred:
            path = self.output / f"{job.name}{suffix}"
            raise InputError(f"{path}: is an input; choose another output folder")
        return self.output / f"{job.name}{suffix}"


def open_task(job: Job, config: RunConfig, worker: Worker) -> "Task":
    """Look at an image's header and at what is already there."""
    with job.image.open("rb") as stream:
        pixels = 0 if is_tiff(stream.read(4)) else count_pixels(stream, str(job.image))
        # Before the image is decoded: if it changes in between, the next run labels it again.
        content = hash_of(stream)
    if not pixels:
        with open_raster(job.image, str(job.image)) as raster:
            pixels, scale = math.prod(raster.shape), worker.model.settings.scale
            is_map = raster.georeference or (scale and (raster.is_tiled or pixels >= LARGE))
            if config.format != "png" or not (scale and raster.is_plain):
                check_size(*raster.shape[::-1], raster.name)
            if config.format == "png" and is_map:
                content += repr((raster.georeference, raster.nodata))  # they may lie in other files
                return MapTask(job, config, worker, pixels, content)
    if config.format == "labelme":
        content += labelme.path_to(job.image, config.path_of(job, ".json"))
        return LabelmeTask(job, config, worker, pixels, content)
    return Task(job, config, worker, pixels, content)


class Task:
    """An image that is labelled whole, into a PNG mask.

    Attributes:
        origin: A hash of all that the outputs depend on.
        record: That and the image's figures, as the mask holds them. Empty until it is made.
    """

    suffix = ".png"
    inspect: Inspect = staticmethod(png.inspect)

    def __init__(
        self, job: Job, config: RunConfig, worker: Worker, pixels: int, content: str
    ) -> None:
        self.job, self.config, self.worker, self.pixels = job, config, worker, pixels
        self.classes, self.colors = worker.model.classes, worker.model.colors
        self.origin = hashlib.sha256(ascii((content, config.digest)).encode()).hexdigest()[:16]
        self.path = config.path_of(job, self.suffix)
        found = read_record(self.path, self.inspect)
        self.reused = found.get("origin") == self.origin
        self.record: Record = found if self.reused else {}

    def joins_batch(self) -> bool:
        """Whether `finish` wants the model's result. If not, it does any labelling itself."""
        return self._needs_labels() and not self.worker.is_vast(self.pixels)

    def finish(self, image: np.ndarray | None = None, result: "Result | None" = None) -> None:
        """Write what is missing."""
        if not self._needs_labels():
            if self._lacks_overlay():
                self._draw(read_image(self.job.image), png.read(self.path))
            return
        pixels = read_image(self.job.image) if image is None else image
        labels, statistics = (
            np.empty(pixels.shape[:2], np.int16),
            ImageStatistics(len(self.classes)),
        )
        strips = self._strips(lambda top, bottom: pixels[top:bottom], labels.shape)
        for top, part, confidence in [(0, result.labels, result.confidence)] if result else strips:
            labels[top : top + len(part)] = part
            statistics.add(part, confidence)
        if not self.reused:
            record = self._record(labels.shape, statistics)
            with self._replacing() as temporary:
                self._save(temporary, labels, record)
            self.record = record
        if self._lacks_overlay():
            self._draw(pixels, labels)

    def outcome(self, error: str | None) -> Outcome:
        if not self.record:
            return Outcome(self.job.image, error)
        total = sum(count for _, count in self.record["pixels"])
        shares = {self.classes[label]: count / total for label, count in self.record["pixels"]}
        figures = {name: self.record[name] for name in ("width", "height", "confidence")}
        return Outcome(self.job.image, error, self.path, self.reused, shares=shares, **figures)

    def _needs_labels(self) -> bool:
        return not self.reused

    def _strips(self, read: Callable[[int, int], np.ndarray], shape: Any) -> Iterator[Strip]:
        """A fixed-scale model's result in strips, between which it shows progress and can stop."""
        with self.worker.display.counting(self.job.name, shape[0], "rows") as advance:
            for strip in self.worker.model.label_strips(read, shape):
                self.worker.check()
                yield strip
                advance(len(strip[1]))

    def _save(self, path: Path, labels: np.ndarray, record: Record) -> None:
        save_mask(path, labels, self.classes, self.colors, record=record)

    def _record(self, shape: tuple[int, ...], statistics: ImageStatistics) -> Record:
        return {
            "origin": self.origin,
            "height": shape[0],
            "width": shape[1],
            **statistics.figures(),
        }

    def _replacing(self) -> AbstractContextManager[Path]:
        return replacing(self.path, self.inspect, self.config.owner)

    def _lacks_overlay(self) -> bool:
        if not self.config.overlay:
            return False
        found = read_record(self.config.path_of(self.job, OVERLAY), overlay.inspect)
        return found.get("origin") != self.origin

    def _draw(self, image: np.ndarray, labels: np.ndarray) -> None:
        picture = draw_overlay(image, labels, self.classes, self.colors)
        path = self.config.path_of(self.job, OVERLAY)
        with replacing(path, overlay.inspect, self.config.owner) as temporary:
            overlay.save(temporary, picture, {"origin": self.origin})


class LabelmeTask(Task):
    suffix = ".json"
    inspect = staticmethod(checked_json.inspect)

    def _needs_labels(self) -> bool:
        return not self.reused or self._lacks_overlay()  # which is not drawn from the shapes

    def _save(self, path: Path, labels: np.ndarray, record: Record) -> None:
        labelme.save(path, labelme.path_to(self.job.image, path), labels, self.classes, record)


class MapTask(Task):
    """A georeferenced or very large TIFF. Its mask is a TIFF too."""

    suffix = ".tif"
    inspect = staticmethod(tiff.inspect)

    def joins_batch(self) -> bool:
        return False

    def finish(self, *_: Any, **__: Any) -> None:
        with open_raster(self.job.image, str(self.job.image)) as raster:
            if not self.reused:
                statistics = ImageStatistics(len(self.classes))
                record = partial(self._record, raster.shape, statistics)
                with (
                    self._replacing() as temporary,
                    tiff.with_sidecar(temporary, self.path, self.config.owner),
                ):
                    parts = self._parts(raster, statistics)
                    tiff.save(temporary, raster, parts, self.classes, self.colors, record)
                self.record = record()
            if self._lacks_overlay():
                image = raster.preview(PREVIEW_SIDE)
                self._draw(image, tiff.read(self.path, image.shape[:2]))

    def _parts(
        self, raster: Raster, statistics: ImageStatistics
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each strip's top row and labels, with -1 where the image has no data."""
        strips: Iterable[Strip]
        if self.worker.model.settings.scale and raster.is_plain:
            strips = self._strips(raster.read, raster.shape)
        else:
            image = raster.read(0, raster.shape[0]) if raster.is_plain else read_image(raster.name)
            strips = [(0, whole.labels, whole.confidence) for whole in self.worker.label([image])]
        for top, labels, confidence in strips:
            empty = raster.without_data(top, top + len(labels))
            statistics.add(labels[~empty], confidence[~empty])
            yield top, np.where(empty, -1, labels)
