"""One image, or one page of a stack: which of its outputs are missing, and how they are made."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pyscene.batch.jobs import OVERLAY, Entry, Job, Outcome, taken
from pyscene.batch.statistics import ImageStatistics
from pyscene.batch.worker import Worker
from pyscene.checksums import hash_of
from pyscene.data import band_names, count_pages, read_bands, to_rgb
from pyscene.data.images import count_pixels, read_pages
from pyscene.data.rasters import Raster, check_size, is_tiff, open_raster, without_data
from pyscene.errors import InputError
from pyscene.export import checked_json, labelme, overlay, png, tiff
from pyscene.export.mask import save_mask
from pyscene.export.overwrite import Inspect, Record, read_record
from pyscene.export.sidecars import remove_sidecars, replacing_raster
from pyscene.visualization.overlay import draw_overlay

if TYPE_CHECKING:
    from pyscene import Result

Strip = tuple[int, np.ndarray, np.ndarray]
"""The top row, the labels and the confidence of some rows."""

LARGE = 50_000_000
"""From this many pixels, a fixed-scale model takes any TIFF by strips, and not only a tiled one."""
PREVIEW_SIDE = 2048
"""The longest side of a TIFF mask's overlay."""
_INSPECT: dict[str, Inspect] = {
    ".png": png.inspect,
    ".tif": tiff.inspect,
    ".json": checked_json.inspect,
    OVERLAY: overlay.inspect,
}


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

    def hidden(self, name: str) -> Path:
        """Where an image's part of a file for all images lies, so that a run can be resumed."""
        return self.output / ".masks" / name


def open_tasks(job: Job, config: RunConfig, worker: Worker) -> Iterator["Task"]:
    """A task for each page of a file."""
    name = str(job.image)
    with job.image.open("rb") as stream:
        pixels = 0 if is_tiff(stream.read(4)) else count_pixels(stream, name)
        # Before the image is decoded: if it changes in between, the next run labels it again.
        content = hash_of(stream)

    def open_page(page: int | None) -> Task:
        if pixels:
            return Task(job, config, worker, content, page, pixels)
        with open_raster(job.image, name, page) as raster:
            size, tiled = math.prod(raster.shape), worker.model.tiled
            is_map = raster.georeference or (tiled and (raster.is_tiled or size >= LARGE))
            if config.format != "png" or not tiled:
                check_size(*raster.shape[::-1], name)
            kind = MapTask if config.format == "png" and is_map else Task
            sidecars = repr((raster.georeference, raster.nodata))  # they may lie in other files
            return kind(job, config, worker, content, page, size, sidecars)

    if (count := count_pages(job.image)) == 1:
        yield open_page(None)
        return
    decoded = read_pages(job.image) if pixels else None  # an animation cannot be read out of order
    with worker.display.counting(job.name, count, "pages") as advance:
        for page in range(count):
            task = open_page(page)
            task.decoded = next(decoded) if decoded else None
            yield task
            advance(1)


class Task:
    """An image that is labelled whole.

    Attributes:
        origin: A hash of all that the outputs depend on.
        suffix: Of the file that holds the labels.
        missing: The suffixes of the outputs that are to be made.
        record: The origin, the source and the image's figures, once the labels are in their file.
        decoded: The pixels of a frame that cannot be read on demand, until they are used.
    """

    suffix = ".png"

    def __init__(
        self,
        job: Job,
        config: RunConfig,
        worker: Worker,
        content: str,
        frame: int | None,
        pixels: int,
        sidecars: str = "",
    ) -> None:
        self.job, self.config, self.worker = job, config, worker
        self.content, self.frame, self.pixels = content, frame, pixels
        self.classes, self.colors = worker.model.classes, worker.model.colors
        self.name = job.name if frame is None else f"{job.name}/{frame:04}"
        self.source = f"{job.place}-{content}"
        parts = ascii((content, frame, sidecars, config.digest))
        self.origin = hashlib.sha256(parts.encode()).hexdigest()[:16]
        self.suffix = ".json" if config.format == "labelme" else self.suffix
        self.missing: list[str] = []
        self.record: Record = {}
        self.reused = False
        self.decoded: np.ndarray | None = None
        self._kept: InputError | None = None

    def look(self) -> None:
        """Find out what is already there."""
        found = self._found(self.suffix)
        self.reused = self._is_current(found) and found.get("link") == self._link()
        self.record, self.missing = (found, []) if self.reused else ({}, [self.suffix])
        for suffix in [OVERLAY] * self.config.overlay:
            try:
                self.missing += [suffix] * (not self._is_current(self._found(suffix)))
            except InputError as error:  # the other outputs are still worth having
                self._kept = error

    def joins_batch(self) -> bool:
        """Whether `finish` wants the model's result. If not, it does any labelling itself."""
        return self._needs_model() and not self.worker.is_vast(self.pixels)

    def read(self) -> np.ndarray:
        """The image as the model takes it."""
        bands, self.decoded = self.decoded, None
        return self._for_model(read_bands(self.job.image, self.frame) if bands is None else bands)

    def finish(self, image: np.ndarray | None = None, result: "Result | None" = None) -> None:
        """Write what is missing."""
        pixels = self.read() if image is None else image
        if not self._needs_model():
            self._draw(pixels, png.read(self._path(".png")))
            return
        labels = np.empty(pixels.shape[:2], np.int16)
        statistics = ImageStatistics(len(self.classes))
        for top, part, confidence in self._strips(lambda a, b: pixels[a:b], labels.shape, result):
            labels[top : top + len(part)] = part
            statistics.add(part, confidence)
        if not self.reused:
            record = self._record(labels.shape, statistics)
            with self._replacing_labels() as temporary:
                if self.suffix == ".json":
                    linked = self._link() or np.ma.getdata(pixels)
                    labelme.save(temporary, linked, labels, self.classes, record)
                else:
                    save_mask(temporary, labels, self.classes, self.colors, record=record)
            self.record = record
        if OVERLAY in self.missing:
            self._draw(pixels, labels)

    def entry(self, error: str | None) -> Entry:
        error = error or (self._kept and str(self._kept)) or None
        if not self.record:
            return Entry(Outcome(self.job.image, error, frame=self.frame))
        total = sum(count for _, count in self.record["pixels"])
        outcome = Outcome(
            self.job.image,
            error,
            self._path(self.suffix),
            self.reused,
            shares={self.classes[label]: count / total for label, count in self.record["pixels"]},
            frame=self.frame,
            **{name: self.record[name] for name in ("width", "height", "confidence")},
        )
        return Entry(outcome, self.name, self.source)

    def _path(self, suffix: str) -> Path:
        if suffix == ".png" and self.config.format != "png":
            return self.config.hidden(self.name + suffix)
        return self.config.output / (self.name + suffix)

    def _found(self, suffix: str) -> Record:
        """The record in an output that may be replaced."""
        path = self._path(suffix)
        if suffix in self.job.barred and path == self.config.output / (self.job.name + suffix):
            raise InputError(f"{path}: is an input; choose another output folder")
        found = read_record(path, _INSPECT[suffix])
        if found and not self.job.owns(found.get("source", ""), self.content):
            raise taken(path, self.job.image)
        return found

    def _is_current(self, found: Record) -> bool:
        return found.get("origin") == self.origin

    def _link(self) -> str | None:
        """How a labelme file points to its image."""
        if self.suffix != ".json" or self.frame is not None:
            return None
        return labelme.path_to(self.job.image, self._path(".json"))

    def _needs_model(self) -> bool:
        return bool(self.missing) and (self.missing != [OVERLAY] or self.suffix == ".json")

    def _for_model(self, bands: np.ndarray) -> np.ndarray:
        is_picture = bands.dtype == np.uint8 and bands.shape[2] == 3
        rgb = to_rgb(bands, () if is_picture else band_names(self.job.image))
        if not np.ma.is_masked(bands):
            return rgb
        return np.ma.MaskedArray(rgb, np.dstack([without_data(bands)] * 3))

    def _strips(
        self, read: Callable[[int, int], np.ndarray], shape: Any, result: "Result | None" = None
    ) -> Iterator[Strip]:
        """The model's result, with the label -1 where the image has no data."""
        if result is None and not self.worker.model.tiled:
            (result,) = self.worker.label([np.ma.getdata(read(0, shape[0]))])
        strips: Iterable[Strip] = (
            [(0, result.labels, result.confidence)] if result else self._tiled(read, shape)
        )
        for top, labels, confidence in strips:
            if np.ma.is_masked(rows := read(top, top + len(labels))):
                labels = np.where(without_data(rows), -1, labels)
            yield top, labels, confidence

    def _tiled(self, read: Callable[[int, int], np.ndarray], shape: Any) -> Iterator[Strip]:
        """A fixed-scale model's result in strips, between which it shows progress and can stop."""
        with self.worker.display.counting(self.name, shape[0], "rows") as advance:
            for strip in self.worker.model.label_strips(read, shape):
                self.worker.check()
                yield strip
                advance(len(strip[1]))

    def _record(self, shape: tuple[int, ...], statistics: ImageStatistics) -> Record:
        record = {"origin": self.origin, "source": self.source, "link": self._link()}
        return record | {"height": shape[0], "width": shape[1], **statistics.figures()}

    def _replacing(self, suffix: str) -> AbstractContextManager[Path]:
        return replacing_raster(
            self._path(suffix), lambda _: self._found(suffix), self.config.owner
        )

    @contextmanager
    def _replacing_labels(self) -> Iterator[Path]:
        """Also remove what an earlier model made of this image and this run does not make again."""
        with self._replacing(self.suffix) as temporary:
            yield temporary
            twins = [".png", ".tif"] if self.config.format == "png" else []
            for suffix in {*twins, OVERLAY} - {self.suffix}:
                try:
                    found = self._found(suffix)
                except InputError:
                    continue
                if found and not self._is_current(found):
                    remove_sidecars(self._path(suffix))
                    self._path(suffix).unlink(missing_ok=True)

    def _draw(self, image: np.ndarray, labels: np.ndarray) -> None:
        picture = draw_overlay(np.ma.getdata(image), labels, self.classes, self.colors)
        with self._replacing(OVERLAY) as temporary:
            overlay.save(temporary, picture, {"origin": self.origin, "source": self.source})


class MapTask(Task):
    """A georeferenced or very large TIFF, which is read by strips. Its mask is a TIFF too."""

    suffix = ".tif"

    def joins_batch(self) -> bool:
        return False

    def finish(self, *_: Any, **__: Any) -> None:
        with open_raster(self.job.image, str(self.job.image), self.frame) as raster:
            if not self.reused:
                statistics = ImageStatistics(len(self.classes))
                record = partial(self._record, raster.shape, statistics)
                with self._replacing_labels() as temporary:
                    parts = self._parts(raster, statistics)
                    tiff.save(temporary, raster, parts, self.classes, self.colors, record)
                self.record = record()
            if OVERLAY in self.missing:
                image = raster.preview(PREVIEW_SIDE)
                self._draw(image, tiff.read(self._path(".tif"), image.shape[:2]))

    def _parts(
        self, raster: Raster, statistics: ImageStatistics
    ) -> Iterator[tuple[int, np.ndarray]]:
        for top, labels, confidence in self._strips(raster.read, raster.shape):
            labels = np.where(raster.without_data(top, top + len(labels)), -1, labels)
            statistics.add(labels, confidence)
            yield top, labels
