"""COCO's run-length codes: the lengths of the runs outside and inside an object, by column.

Painting runs costs by the object's size, where decoding a mask costs by the image's.
"""

import re
from collections.abc import Sequence

import numpy as np

_COMPRESSED = re.compile(r"(?:[P-o]{0,6}[0-O])+")  # each number is up to 7 characters


def of_polygons(polygons: Sequence[np.ndarray], size: tuple[int, ...]) -> np.ndarray:
    """The runs of the union of N×2 outlines, in an image of this height and width."""
    from pycocotools import mask as rle

    codes = rle.frPyObjects([polygon.ravel().tolist() for polygon in polygons], *size)
    return decompress(rle.merge(codes)["counts"].decode())


def paint(labels: np.ndarray, runs: np.ndarray, number: int) -> None:
    """Label an object in place. The labels are in Fortran order, as the runs are."""
    flat, edges = labels.T.reshape(-1), runs.cumsum().tolist()
    for start, stop in zip(edges[::2], edges[1::2], strict=False):
        flat[start:stop] = number


def decompress(text: str) -> np.ndarray:
    """Each character holds five bits of a signed number, and a bit that says that more follow."""
    if not _COMPRESSED.fullmatch(text):
        raise ValueError("a run-length code is garbled")
    digits = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(digits < 32)
    lengths = np.diff(ends, prepend=-1)
    starts = ends + 1 - lengths
    places = np.arange(len(digits)) - starts.repeat(lengths)
    runs = np.add.reduceat((digits & 31) << 5 * places, starts) - (digits[ends] >> 4 << 5 * lengths)
    for first in (1, 2):  # from the fourth on, a number is the change from two runs before
        runs[first::2] = runs[first::2].cumsum()
    return runs
