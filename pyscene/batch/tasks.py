"""Label one image or frame, and write those of its outputs that are missing."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pyscene.batch.jobs import OVERLAY, Entry, Outcome
from pyscene.batch.outputs import CONFIDENCE, DERIVED, OBJECTS, SHAPES, Outputs
from pyscene.batch.statistics import ImageStatistics
from pyscene.batch.worker import Worker
from pyscene.data import to_rgb
from pyscene.data.rasters import Raster, masked, open_raster, without_data
from pyscene.errors import InputError
from pyscene.export import checked_json, geojson, labelme, objects, overlay, png, tiff, yolo
from pyscene.export.coordinates import Coordinates
from pyscene.export.mask import confidence_bytes, save_confidence, save_mask
from pyscene.export.overwrite import Record
from pyscene.export.regions import drop_specks, find_regions
from pyscene.visualization.overlay import draw_overlay

if TYPE_CHECKING:
    from pyscene import Result

Strip = tuple[int, np.ndarray, np.ndarray]
"""The top row, the labels and the confidence of some rows."""
Read = Callable[[int, int], np.ndarray]

PREVIEW_SIDE = 2048
"""The longest side of a TIFF mask's overlay."""
_NOWHERE = Coordinates()


class Task:
    """An image that is read whole.

    Attributes:
        read_bands: Gives its pixels. It is dropped after use, since it may hold them.
        suffix: Of the file that holds the labels.
        missing: The suffixes of the outputs that are to be made.
        record: What that file holds about the image, once it is there.
    """

    suffix = ".png"

    def __init__(
        self,
        outputs: Outputs,
        worker: Worker,
        pixels: int,
        read_bands: Callable[[], np.ndarray],
        band_names: tuple[str, ...] = (),
        coordinates: Coordinates = _NOWHERE,
    ) -> None:
        self.outputs, self.config, self.worker = outputs, outputs.config, worker
        self.pixels, self.band_names, self.coordinates = pixels, band_names, coordinates
        self.read_bands: Any = read_bands
        self.classes, self.colors = worker.model.classes, worker.model.colors
        self.suffix = SHAPES.get(self.config.format, self.suffix)
        self.missing: list[str] = []
        self.record: Record = {}
        self.reused = False
        self._kept: str | None = None
        self._familiar: bool | None = None

    def look(self) -> None:
        """Find out what is already there."""
        self.record = self.outputs.current(self.suffix)
        self.reused = bool(self.record)
        self.missing = [] if self.reused else [self.suffix]
        is_map = self.suffix == ".tif" or bool(self.coordinates.georeference)
        wanted = {
            # A video's overlay is drawn at the end, from its frames' masks.
            ".png" if self.outputs.job.is_video else OVERLAY: self.config.overlay,
            OBJECTS: self.config.objects,
            CONFIDENCE[is_map]: self.config.confidence,
        }
        for suffix in (one for one, is_wanted in wanted.items() if is_wanted):
            try:
                if suffix != self.suffix and not self.outputs.current(suffix):
                    self.missing.append(suffix)
            except InputError as error:  # the other outputs are still worth having
                self._kept = str(error)

    def joins_batch(self) -> bool:
        """Whether `finish` wants the model's result. If not, it does any labelling itself."""
        return self._needs_model() and not self.worker.is_vast(self.pixels)

    def read(self) -> np.ndarray:
        """The image as the model takes it."""
        bands, self.read_bands = self.read_bands(), None
        self._check(bands)
        if self.worker.model.bands or (bands.dtype == np.uint8 and bands.shape[2] == 3):
            return bands
        # A model of pictures needs the bands' names, and the range of the whole image.
        planes = self.worker.model.state.scaling.of_array(bands, self.band_names)
        return masked(planes.permute(1, 2, 0).numpy(), without_data(bands)[..., None])

    def finish(self, image: np.ndarray | None = None, result: "Result | None" = None) -> None:
        """Write what is missing."""
        pixels = self.read() if image is None else image
        rgb, shape = cache(lambda: to_rgb(pixels, self.band_names)), pixels.shape[:2]
        if self._needs_model():
            labels = self._save_whole(self._strips(lambda a, b: pixels[a:b], shape, result), rgb)
        else:
            labels = png.read(self.outputs.path(".png"))
        if OVERLAY in self.missing:
            self._draw(rgb(), labels)

    def entry(self, error: str | None) -> Entry:
        image, frame, record = self.outputs.job.image, self.outputs.frame, self.record
        if not record:
            return Entry(Outcome(image, error, frame=frame))
        total = sum(count for _, count in record["pixels"])
        outcome = Outcome(
            image,
            error or self._kept,
            self.outputs.path(self.suffix),
            self.reused,
            shares={self.classes[label]: count / total for label, count in record["pixels"]},
            frame=frame,
            **{name: record[name] for name in ("width", "height", "confidence", "familiar")},
        )
        return Entry(outcome, self.outputs.name, self.outputs.source)

    def _check(self, bands: np.ndarray) -> None:
        name = str(self.outputs.job.image)
        self.worker.model.state.scaling.check(bands.shape[2], self.band_names, name)

    def _needs_model(self) -> bool:
        """An overlay can be drawn from a mask."""
        return bool(self.missing) and (self.missing != [OVERLAY] or self.config.format in SHAPES)

    def _strips(self, read: Read, shape: Any, result: "Result | None" = None) -> Iterator[Strip]:
        """The model's result, with the label -1 where the image has no data."""
        if result is None and not self.worker.model.tiled:
            (result,) = self.worker.label([read(0, shape[0])])
        self._familiar = getattr(result, "familiar", None)
        strips = [(0, result.labels, result.confidence)] if result else self._tiled(read, shape)
        for top, labels, confidence in strips:
            if np.ma.is_masked(rows := read(top, top + len(labels))):
                labels = np.where(without_data(rows), -1, labels)
            yield top, labels, confidence

    def _tiled(self, read: Read, shape: Any) -> Iterator[Strip]:
        """A fixed-scale model's result in strips, between which it shows progress and can stop."""

        def strips() -> Iterator[Strip]:
            labelled: Any = self.worker.model.label_strips(read, shape)
            self._familiar = yield from labelled

        with self.worker.display.counting(self.outputs.name, shape[0], "rows") as advance:
            for strip in strips():
                self.worker.check()
                yield strip
                advance(len(strip[1]))

    def _save_whole(self, strips: Iterable[Strip], rgb: Callable[[], np.ndarray]) -> np.ndarray:
        """Write all that is missing but the overlay, and return the labels."""
        _, *parts = zip(*strips, strict=True)
        labels, confidence = (np.vstack(part) if len(part) > 1 else part[0] for part in parts)
        del parts
        labels = drop_specks(labels, self.config.min_area)
        statistics = ImageStatistics(len(self.classes))
        statistics.add(labels, confidence)
        regions = cache(lambda: find_regions(labels))
        measured = cache(lambda: regions().measure(confidence, self.classes))

        def save(suffix: str, path: Path, record: Record) -> None:
            if suffix == ".png":
                save_mask(path, labels, self.classes, self.colors, record=record)
            elif suffix == ".json":
                labelme.save(path, record.get("link") or rgb(), labels, self.classes, record)
            elif suffix == ".geojson":
                geojson.save(path, labels, regions(), measured(), self.coordinates, record)
            elif suffix == OBJECTS:
                large = [one for one in measured() if one["area"] >= self.config.min_area]
                checked_json.save(path, {"rows": objects.rows(large, self.coordinates)}, record)
            elif suffix == CONFIDENCE[0]:
                save_confidence(path, confidence_bytes(labels, confidence), record)
            else:
                with self._tiff_writer(suffix, path, labels.shape, lambda: record) as write:
                    write(0, labels if suffix == ".tif" else confidence_bytes(labels, confidence))

        self._remove_stale()
        for suffix in (one for one in self.missing if one != OVERLAY):
            record = self._record(suffix, labels.shape, statistics)
            if suffix == ".txt":
                self.outputs.save_text(yolo.encode(regions(), self.config.yolo_ids), record)
            else:
                with self.outputs.replacing(suffix) as temporary:
                    save(suffix, temporary, record)
            self.record = self.record or record
        return labels

    def _tiff_writer(
        self, suffix: str, path: Path, shape: Any, record: Callable[[], Record]
    ) -> Any:
        table = (self.classes, self.colors) if suffix == ".tif" else ((), ())
        return tiff.writer(path, shape, self.coordinates.georeference, record, *table)

    def _record(self, suffix: str, shape: tuple[int, ...], statistics: ImageStatistics) -> Record:
        figures = {"height": shape[0], "width": shape[1], "familiar": self._familiar}
        return self.outputs.record(suffix) | figures | statistics.figures()

    def _remove_stale(self) -> None:
        if not self.reused:  # a TIFF's mask is a PNG with some models, and a TIFF with others
            masks = {".png", ".tif"} - {self.suffix} if self.config.format == "png" else ()
            self.outputs.remove_stale([*masks, *DERIVED])

    def _draw(self, image: np.ndarray, labels: np.ndarray) -> None:
        picture = draw_overlay(image, labels, self.classes, self.colors)
        with self.outputs.replacing(OVERLAY) as temporary:
            overlay.save(temporary, picture, self.outputs.record(OVERLAY))


class MapTask(Task):
    """A georeferenced or very large TIFF, which is read by strips. Its mask is a TIFF too."""

    suffix = ".tif"

    def joins_batch(self) -> bool:
        return False

    def finish(self, *_: Any, **__: Any) -> None:
        path = self.outputs.job.image
        with open_raster(path, str(path), self.outputs.frame) as raster:
            strips = self._strips_of(raster)
            preview = partial(raster.preview, PREVIEW_SIDE)
            if OBJECTS in self.missing or (self.config.min_area and self._needs_model()):
                self._save_whole(strips, preview)  # a region may span any number of strips
            elif self._needs_model():
                self._save_by_strips(strips, raster.shape)
            if OVERLAY in self.missing:
                image = preview()
                self._draw(image, tiff.read(self.outputs.path(".tif"), image.shape[:2]))

    def _strips_of(self, raster: Raster) -> Iterator[Strip]:
        def read_picture(top: int, bottom: int) -> np.ndarray:
            bands = raster.read_bands(top, bottom)
            return masked(stretch.apply(bands), without_data(bands)[..., None])

        model = self.worker.model
        self._check(raster.read_bands(0, 1))
        if not model.tiled:
            pixels = self.read()
            yield from self._strips(lambda top, bottom: pixels[top:bottom], raster.shape)
        elif model.bands:
            yield from self._strips(raster.read_bands, raster.shape)
        else:
            stretch = raster.stretch(model.state.scaling.first_three)
            yield from self._strips(read_picture, raster.shape)

    def _save_by_strips(self, strips: Iterable[Strip], shape: tuple[int, int]) -> None:
        statistics, writers = ImageStatistics(len(self.classes)), {}
        with ExitStack() as files:
            for suffix in (one for one in self.missing if one != OVERLAY):
                path = files.enter_context(self.outputs.replacing(suffix))
                record = partial(self._record, suffix, shape, statistics)
                writers[suffix] = files.enter_context(
                    self._tiff_writer(suffix, path, shape, record)
                )
            for top, labels, confidence in strips:
                statistics.add(labels, confidence)
                for suffix, write in writers.items():
                    write(top, labels if suffix == ".tif" else confidence_bytes(labels, confidence))
            self._remove_stale()
        self.record = self.record or self._record(self.suffix, shape, statistics)
