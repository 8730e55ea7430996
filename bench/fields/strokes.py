"""Simulated strokes, as a user would draw them inside each class."""

import numpy as np
from scipy import ndimage

STROKES, IMAGES, LENGTH = 6, 3, 1 / 8
"""For each class of each image; and a stroke's length, as a share of the short side."""


def scribbled(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random walks, three pixels wide, that keep their direction until the class ends."""
    drawn, steps = np.full_like(labels, -1), np.array([-1, 0, 1])
    moves = np.array([(y, x) for y in steps for x in steps if y or x])
    units = moves / np.linalg.norm(moves, axis=1, keepdims=True)
    for label in np.unique(labels[labels >= 0]):
        inside = np.pad(labels == label, 1)
        depth, path = ndimage.distance_transform_edt(inside).clip(max=5), np.zeros_like(inside)
        for start in rng.choice(depth.size, STROKES, p=depth.ravel() ** 2 / (depth**2).sum()):
            place, heading = np.array(divmod(start, depth.shape[1])), units[rng.integers(8)]
            for _ in range(round(LENGTH * min(labels.shape))):
                path[tuple(place)] = True
                ahead = tuple((place + moves).T)
                allowed = inside[ahead] & ~path[ahead]
                if not allowed.any():
                    break
                best = np.where(allowed, units @ heading + depth[ahead] / 3, -np.inf).argmax()
                place, heading = place + moves[best], 0.8 * heading + 0.2 * units[best]
        drawn[(ndimage.binary_dilation(path) & inside)[1:-1, 1:-1]] = label
    return drawn
