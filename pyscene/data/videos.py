"""A video's frames, in order or by number. It needs PyAV."""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np

from pyscene.data.decoding import check_size
from pyscene.data.tree import File
from pyscene.errors import InputError

_KINDS = "mp4 m4v mov mkv webm avi mpg mpeg mts wmv"
VIDEO_SUFFIXES = frozenset(f".{kind}" for kind in _KINDS.split())
_SLACK = 0.5  # seconds by which a whole file may be shorter than its header says
# Playlists name other files and URLs, whatever their suffix, so only plain containers are opened.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf"}
_SEEKS_EXACTLY = ("mov", "matroska")  # the others may guess a frame's time, or a time's place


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


def pixels_of(frame: Any, size: tuple[int, int] | None = None) -> np.ndarray:
    """H×W×3 bytes, upright as a player shows them, and resized to any (width, height)."""
    turns = round(frame.rotation / 90)
    if size:  # apart from the conversion to RGB, it takes half the time
        frame = frame.reformat(*size[:: -1 if turns % 2 else 1])
    return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), turns))


def read_frame(file: File, number: int) -> np.ndarray:
    """`pixels_of` a frame, counted from 0."""
    return _reader(*file.version, threading.get_ident()).read(number)


class _Reader:
    """Goes on from the last frame that it decoded, or from a nearer keyframe that it has seen."""

    def __init__(self, path: Path, keyframes: dict[int, int]) -> None:
        self.path, self.keyframes = path, keyframes
        self.frames, self.position = _numbered(path, keyframes, 0), 0

    def read(self, number: int) -> np.ndarray:
        start = next((n for n in range(number, 0, -1) if n in self.keyframes), 0)
        if not start <= self.position <= number:
            self.frames = _numbered(self.path, self.keyframes, start)
        self.position = -1  # if this fails, the next read starts afresh
        for found, frame in self.frames:
            if found == number:
                self.position = number + 1
                return pixels_of(frame)
        raise InputError(f"{self.path}: ends before frame {number}")


def _numbered(path: Path, keyframes: dict[int, int], start: int) -> Iterator[tuple[int, Any]]:
    """The frames from a keyframe on. It notes the time of each keyframe that it passes."""
    with open_video(path) as (stream, frames):
        if start:
            stream.container.seek(keyframes[start], stream=stream)
            frames = dropwhile(lambda frame: frame.pts != keyframes[start], frames)
        can_seek = stream.container.format.name.startswith(_SEEKS_EXACTLY)
        for number, frame in enumerate(frames, start):
            if can_seek and frame.key_frame and frame.pts is not None:
                keyframes[number] = frame.pts
            yield number, frame


@lru_cache(maxsize=8)
def _reader(file: File, stamp: object, _thread: int) -> _Reader:
    return _Reader(file.location, _keyframes(file, stamp))


@lru_cache(maxsize=1024)
def _keyframes(_file: File, _stamp: object) -> dict[int, int]:
    return {}


atexit.register(_reader.cache_clear)  # its files must be closed while PyAV is still loaded
