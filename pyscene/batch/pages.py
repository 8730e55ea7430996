"""Turn a file into tasks: one for an image, or for each page of a stack or frame of a video."""

import itertools
import math
from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from pyscene.batch.jobs import Job
from pyscene.batch.outputs import DERIVED, OVERLAY_VIDEO, SHAPES, Outputs, RunConfig
from pyscene.batch.tasks import MapTask, Task
from pyscene.batch.worker import Worker
from pyscene.checksums import hash_of
from pyscene.data import count_pages, read_bands, read_pages
from pyscene.data.images import count_pixels
from pyscene.data.rasters import check_size, open_raster
from pyscene.data.tiffs import is_tiff
from pyscene.data.videos import open_video, pixels_of
from pyscene.errors import InputError
from pyscene.export import png, video
from pyscene.export.coordinates import Coordinates, read_calibration

LARGE = 50_000_000
"""From this many pixels, a fixed-scale model takes any TIFF by strips, and not only a tiled one."""


def open_tasks(job: Job, config: RunConfig, worker: Worker) -> Iterator[Task]:
    """Look at a file's header. Only an animation or a video is decoded, as it cannot skip ahead."""
    name = str(job.image)
    with job.image.open("rb") as stream:
        pixels = 0 if job.is_video or is_tiff(stream.read(4)) else count_pixels(stream, name)
        # Before the image is decoded: if it changes in between, the next run labels it again.
        outputs = partial(Outputs, job, config, hash_of(stream))
    calibration = cache(lambda: read_calibration(job.image) if config.objects else None)

    def open_tiff_page(page: int | None) -> Task:
        with open_raster(job.image, name, page) as raster:
            size, tiled = math.prod(raster.shape), worker.model.tiled
            is_map = raster.georeference or (tiled and (raster.is_tiled or size >= LARGE))
            kind = MapTask if config.format == "png" and is_map else Task
            if config.format != "png" or not tiled or config.objects or config.min_area:
                check_size(*raster.shape[::-1], name)
            files = outputs(page, repr((raster.georeference, raster.nodata)))
            coordinates = Coordinates(raster.georeference, calibration())
            read = partial(read_bands, job.image, page)
            return kind(files, worker, size, read, raster.band_names, coordinates)

    def counted(tasks: Iterator[Task], total: int) -> Iterator[Task]:
        count = 0
        with worker.display.counting(job.name, total, "frames") as advance:
            for task in tasks:
                yield task
                advance(1)
                count += 1
        if not count:
            raise InputError(f"{name}: holds no frame")
        suffixes = [SHAPES.get(config.format, ".png"), ".tif", *DERIVED]
        for gone in itertools.count(count):  # the frames of a longer version of the file
            if not outputs(gone).remove_stale(suffixes):
                break

    if job.is_video:
        with open_video(job.image) as (source, frames):
            tasks = (
                Task(outputs(n), worker, one.width * one.height, partial(pixels_of, one))
                for n, one in enumerate(frames)
            )
            seconds = (source.container.duration or 0) / 1e6  # some containers keep no count
            yield from counted(tasks, source.frames or round(seconds * (source.average_rate or 0)))
    elif (count := count_pages(job.image)) == 1:
        read = partial(read_bands, job.image)
        yield Task(outputs(), worker, pixels, read) if pixels else open_tiff_page(None)
    elif pixels:
        pages = enumerate(read_pages(job.image))
        tasks = (Task(outputs(n), worker, pixels, page.view) for n, page in pages)
        yield from counted(tasks, count)
    else:
        yield from counted(map(open_tiff_page, range(count)), count)


def finish_video(frames: list[Task], worker: Worker) -> None:
    """Draw the video of overlays from the frames' masks."""
    first = frames[0].outputs
    outputs, model = Outputs(first.job, first.config, first.content), worker.model
    if not first.config.overlay:
        outputs.remove_stale([OVERLAY_VIDEO])
        return
    if outputs.current(OVERLAY_VIDEO):
        return

    def labels_of(number: int) -> np.ndarray:
        worker.check()
        advance(1)
        return png.read(frames[number].outputs.path(".png"))

    with (
        worker.display.counting(outputs.name + OVERLAY_VIDEO, len(frames), "frames") as advance,
        outputs.replacing(OVERLAY_VIDEO) as temporary,
    ):
        record = outputs.record(OVERLAY_VIDEO)
        video.save_overlay(
            temporary, first.job.image, labels_of, model.classes, model.colors, record
        )
