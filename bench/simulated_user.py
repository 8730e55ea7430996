"""A simulated user, who always paints one stroke along the largest error."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.graph import MCP_Geometric
from skimage.measure import label

LENGTH, RADIUS = 1 / 4, 1 / 100
"""The longest stroke and the widest brush, as shares of the image's mean side."""


class Stroke(NamedTuple):
    label: int
    points: list[list[float]]
    radius: float


def largest_error(truth: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """The largest connected set of wrong pixels that have one true class."""
    regions = label(np.where((shown != truth) & (truth >= 0), truth + 1, 0))
    return (regions == np.bincount(regions.ravel(), minlength=2)[1:].argmax() + 1) & (regions > 0)


def stroke_along(region: np.ndarray, truth: np.ndarray) -> Stroke:
    """Through the region's deepest point, along its middle, with a brush that stays inside."""
    side = np.sqrt(region.size)
    (box,) = ndimage.find_objects(region.astype(np.uint8))
    depth = ndimage.distance_transform_edt(np.pad(region[box], 1))
    centre = np.unravel_index(depth.argmax(), depth.shape)
    offsets = np.indices(depth.shape) - np.reshape(centre, (2, 1, 1))
    reach = np.hypot(*offsets)
    paths = MCP_Geometric(
        np.where((depth > 0) & (reach <= LENGTH * side / 2), 1 / (depth + 0.1), -1)
    )
    worth = np.where(np.isfinite(paths.find_costs([centre])[0]), reach * np.sqrt(depth), -1)
    first = np.unravel_index(worth.argmax(), depth.shape)
    is_behind = np.tensordot(np.subtract(first, centre), offsets, 1) <= 0
    second = np.unravel_index(np.where(is_behind, worth, -1).argmax(), depth.shape)
    path = np.array(paths.traceback(first)[::-1] + paths.traceback(second)[1:])
    radius = np.clip(depth[tuple(path.T)].min() - 1, 0.5, RADIUS * side)
    path += [box[0].start - 1, box[1].start - 1]
    return Stroke(int(truth[tuple(path[0])]), (path[:, ::-1] + 0.5).tolist(), float(radius))


def mean_iou(truths: list[np.ndarray], shown: list[np.ndarray]) -> float:
    truth, guess = (np.concatenate([a.ravel() for a in arrays]) for arrays in (truths, shown))
    truth, guess = truth[truth >= 0], guess[truth >= 0]
    count = truth.max() + 1
    hits, true = (np.bincount(a, minlength=count) for a in (truth[truth == guess], truth))
    guessed = np.bincount(guess[guess >= 0], minlength=count)[:count]
    return float(np.mean(hits[true > 0] / (true + guessed - hits)[true > 0]))
