"""Read a video's frames, and write a video of overlays. Both need PyAV."""

import json
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pyscene.checksums import CHECKSUM_LENGTH, append_checksum, file_has_checksum
from pyscene.data.colors import Color
from pyscene.data.rasters import check_size
from pyscene.errors import InputError
from pyscene.export.overwrite import Record
from pyscene.visualization.overlay import MAX_LEGEND, MIN_SIDE, PAPER, tint, with_legend

SUFFIXES = frozenset(
    f".{kind}" for kind in ["mp4", "m4v", "mov", "mkv", "webm", "avi", "mpg", "mpeg", "mts", "wmv"]
)
MAX_SIDE = 1280
"""Of the overlay's picture."""
_SLACK = 0.5  # seconds by which a whole file may be shorter than its header says
# Playlists name other files and URLs, whatever their suffix, so only plain containers are opened.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf"}


@contextmanager
def open_video(path: Path) -> Iterator[tuple[Any, Iterator[Any]]]:
    """Yield a file's video stream, and its frames in the order that they are shown."""
    try:
        import av
    except ImportError as error:
        raise InputError(f"{path}: a video needs PyAV: pip install av") from error

    def frames() -> Iterator[Any]:
        end = 0.0  # in seconds, of any stream
        try:
            for packet in container.demux():
                if (time := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = max(end, float((time + (packet.duration or 0)) * packet.time_base))
                if packet.stream.index == stream.index:
                    yield from packet.decode()
        except av.FFmpegError as error:
            raise InputError(f"{path}: the video is damaged ({error.strerror})") from error
        if end < (container.duration or 0) / av.time_base - _SLACK:
            raise InputError(f"{path}: the video is cut off after {end:.1f} seconds")

    with path.open("rb") as file:
        try:
            container: Any = av.open(file, "r", container_options=_CONTAINERS)
        except (av.FFmpegError, OSError) as error:
            raise InputError(f"{path}: is not a readable video") from error
        with container:
            if (stream := container.streams.best("video")) is None:
                raise InputError(f"{path}: holds no video")
            check_size(stream.codec_context.width, stream.codec_context.height, str(path))
            yield stream, frames()


def expected_frames(stream: Any) -> int:
    """An estimate, where the container keeps no count."""
    seconds = (stream.container.duration or 0) / 1e6
    return stream.frames or round(seconds * (stream.average_rate or 0))


def pixels_of(frame: Any) -> np.ndarray:
    """H×W×3 bytes, upright as a player shows them."""
    turns = round(frame.rotation / 90)
    return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), turns))


def save_overlay(
    path: Path,
    video: Path,
    labels_of: Callable[[int], np.ndarray],
    classes: Sequence[str],
    colors: Sequence[Color],
    record: Record,
) -> None:
    """Write each frame tinted by `labels_of` its number, above a legend, at its own time."""
    with open_video(video) as (source, frames), path.open("wb") as file:
        import av

        with av.open(file, "w", "mp4") as output:
            output.metadata["comment"] = json.dumps(record)
            rate = source.average_rate or source.guessed_rate or 25
            stream = output.add_stream("libx264", rate, {"preset": "veryfast", "crf": "21"})
            encoder = stream.codec_context
            encoder.pix_fmt, encoder.time_base = "yuv420p", source.time_base
            encoder.thread_count = 1  # so that every run gives one file
            step, time = max(round(1 / (rate * source.time_base)), 1), None
            for number, frame in enumerate(frames):
                photo, labels = Image.fromarray(pixels_of(frame)), labels_of(number)
                if time is None:
                    zoom = min(max(max(photo.size), MIN_SIDE), MAX_SIDE) / max(photo.size)
                    size = max(round(photo.width * zoom), 1), max(round(photo.height * zoom), 1)
                    page = _page_size(size, classes, colors)
                    (encoder.width, encoder.height), start, time = page, frame.pts or 0, -step
                counts = np.bincount(labels[::4, ::4].ravel() + 1)
                picture = Image.new("RGB", page, PAPER)
                tinted = tint(photo, labels, colors, size)
                picture.paste(with_legend(tinted, counts[1:] / counts.sum(), classes, colors))
                shown = av.VideoFrame.from_image(picture)
                time = (
                    frame.pts - start if (frame.pts or start) - start > time > -1 else time + step
                )
                shown.pts, shown.time_base = time, source.time_base
                output.mux(stream.encode(shown))
            output.mux(stream.encode())
        file.seek(0, 2)
        file.write(struct.pack(">I4s", 8 + CHECKSUM_LENGTH, b"free"))  # a box that players skip
    append_checksum(path)


def inspect(path: Path) -> Record | None:
    if not file_has_checksum(path):
        return None
    with open_video(path) as (stream, _):
        return json.loads(stream.container.metadata["comment"])


def _page_size(
    size: tuple[int, int], classes: Sequence[str], colors: Sequence[Color]
) -> tuple[int, int]:
    """With room for the longest legend, and with the even sides that H.264 needs."""
    shares = np.full(min(len(classes), MAX_LEGEND + 1), 1.0)
    width, height = with_legend(Image.new("RGB", size), shares, classes, colors).size
    return width + width % 2, height + height % 2
