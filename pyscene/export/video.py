"""A video of overlays. It needs PyAV."""

import json
import struct
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from pyscene.checksums import CHECKSUM_LENGTH, append_checksum, file_has_checksum
from pyscene.data.colors import Color
from pyscene.data.counting import count_labels
from pyscene.data.videos import open_video, pixels_of
from pyscene.export.overwrite import Record
from pyscene.visualization.overlay import (
    MAX_LEGEND,
    MIN_SIDE,
    PAPER,
    draw_legend,
    paste_tinted,
    resize_labels,
)

MAX_SIDE = 1280
"""Of the overlay's picture."""
_LEGEND_FRAMES = 6  # figures that change with every frame cannot be read
_BT_601 = 6  # the matrix that FFmpeg converts RGB with; unless told, players assume BT.709 for HD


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
            stream = output.add_stream("libx264", rate, {"preset": "ultrafast", "crf": "24"})
            encoder = stream.codec_context
            encoder.pix_fmt, encoder.colorspace = "yuv420p", _BT_601
            encoder.time_base = source.time_base
            encoder.thread_count = 1  # so that every run gives one file
            step, time = max(round(1 / (rate * source.time_base)), 1), None
            for number, frame in enumerate(frames):
                labels = labels_of(number)
                if time is None:
                    (width, height), page = _layout(labels.shape, classes, colors)
                    (encoder.width, encoder.height), start, time = page.size, frame.pts or 0, -step
                labels = resize_labels(labels, (width, height))
                paste_tinted(page, pixels_of(frame, (width, height)), labels, colors)
                if number % _LEGEND_FRAMES == 0:
                    shares = count_labels(labels, len(classes)) / labels.size
                    page.paste(PAPER, (0, height, *page.size))
                    page.paste(draw_legend(width, shares, classes, colors), (0, height))
                shown = av.VideoFrame.from_image(page)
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


def _layout(
    shape: tuple[int, ...], classes: Sequence[str], colors: Sequence[Color]
) -> tuple[list[int], Image.Image]:
    """The picture's size, and a page with room for the longest legend and H.264's even sides."""
    zoom = min(max(*shape, MIN_SIDE), MAX_SIDE) / max(shape)
    size = [max(round(side * zoom), 1) for side in shape[::-1]]
    legend = draw_legend(size[0], np.ones(min(len(classes), MAX_LEGEND + 1)), classes, colors)
    width, height = (side + side % 2 for side in (legend.width, size[1] + legend.height))
    return size, Image.new("RGB", (width, height), PAPER)
