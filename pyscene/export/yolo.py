"""An Ultralytics YOLO segmentation dataset: `data.yaml`, and `labels/NAME.txt` for each image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyscene.checksums import append_checksum, file_has_checksum
from pyscene.data.names import BACKGROUND
from pyscene.export.outlines import border_pixels, corners_of
from pyscene.export.overwrite import Record, read_record, replacing
from pyscene.export.regions import Regions


def list_classes(folder: Path, classes: Sequence[str], owner: str) -> tuple[int, ...]:
    """Write `data.yaml`, and return each class's id in it. The background has none, so -1.

    The ids of an earlier model stay, since the files of earlier runs hold nothing but ids.
    """
    import yaml

    path = folder / "data.yaml"
    read_record(path, _inspect)
    old = (yaml.safe_load(path.read_bytes()) if path.exists() else None) or {"names": {}}
    names = list(dict.fromkeys([*old["names"].values(), *(c for c in classes if c != BACKGROUND)]))
    document = {"train": "images", "val": "images", "names": dict(enumerate(names))}
    text = yaml.safe_dump(document, allow_unicode=True, sort_keys=False)
    with replacing(path, _inspect, owner) as temporary:
        temporary.write_bytes(f"{text}# pyscene \n".encode())
        append_checksum(temporary, b"\n")
    return tuple(-1 if name == BACKGROUND else names.index(name) for name in classes)


def encode(regions: Regions, ids: Sequence[int]) -> bytes:
    """A line for each region: its class id, and x y pairs as shares of the image's size.

    Vertices lie a tenth of a pixel inside the outline. So the mask is exact both for tools that
    sample pixel centres and for Ultralytics, which adds vertices along the sides, truncates them
    and draws the outline too.
    """
    size, lines = np.array(regions.shape[::-1]), []
    digits = len(str(size.max())) + 2
    for label, borders in zip(regions.labels, border_pixels(regions), strict=True):
        if ids[label] >= 0:
            cuts = np.zeros(size[0], bool)  # the column of each hole's top
            cuts[[pixels[pixels[:, 1].argmin(), 0] for pixels, _ in borders[1:]]] = True
            tenths = corners_of(_joined([_inset(*one, regions.ids, cuts) for one in borders]))
            numbers = (tenths / (10 * size)).ravel().tolist()
            lines.append(f"{ids[label]}{f' %.{digits}f' * len(numbers) % tuple(numbers)}\n")
    return "".join(lines).encode()


def _inset(
    pixels: np.ndarray, outward: np.ndarray, ids: np.ndarray, cuts: np.ndarray
) -> np.ndarray:
    """A ring in tenths of a pixel: its turns, and where it crosses the columns marked in `cuts`."""
    turns = (outward != np.roll(outward, 1, 0)).any(1)
    kept = np.column_stack([turns, cuts[pixels[:, 0]] & (outward[:, 0] == 0), np.roll(turns, -1)])
    edges, parts = np.nonzero(kept)
    pixels, outward = pixels[edges], outward[edges]
    along = outward[:, ::-1] * (-1, 1) * (parts[:, None] - 1)
    beside = (pixels + along).clip(0, np.subtract(ids.shape[::-1], 1))
    is_own = ids[beside[:, 1], beside[:, 0]] == ids[pixels[0, 1], pixels[0, 0]]
    return 10 * pixels + 5 + 4 * (outward + along) + 2 * (beside - pixels) * is_own[:, None]


def _joined(rings: list[np.ndarray]) -> np.ndarray:
    """YOLO has no holes, so each is joined to the outline above it by a cut of no width."""
    if len(rings) == 1:
        return rings[0]
    points, ends = np.concatenate(rings), np.cumsum([len(ring) for ring in rings])
    starts = np.r_[0, ends[:-1]]
    following = np.arange(1, len(points) + 1)
    following[ends - 1] = starts
    by_column = np.lexsort(points.T[::-1])
    above = np.empty_like(by_column)
    above[by_column] = np.roll(by_column, 1)
    after, copies = following.tolist(), list(range(len(points)))
    for start, ring in zip(starts[1:], rings[1:], strict=True):
        top = int(start + np.where(ring[:, 0] % 10 == 5, ring[:, 1], np.inf).argmin())
        anchor = int(above[top])
        copies += [top, anchor]
        after += [after[top], after[anchor]]
        after[anchor], after[top] = len(after) - 2, len(after) - 1
    order, index = [], 0
    for _ in copies:
        order.append(copies[index])
        index = after[index]
    return points[order]


def _inspect(path: Path) -> Record | None:
    return {} if file_has_checksum(path, b"\n") else None
