"""Generated scenes: the same seed gives the same images and masks."""

import numpy as np

SIDE = 64
LANDSCAPE = ["sky", "ground", "ball"]
COASTS = ["blue sky", "red sky", "grey", "sea", "road"]
QUICK = {"preset": "paper", "epochs": 4, "batch_size": 4, "progress": False}


def paint(labels, colors, rng, noise=12):
    pixels = np.array(colors)[labels] + rng.normal(0, noise, (*labels.shape, 3))
    return pixels.clip(0, 255).astype(np.uint8)


def landscapes(count, seed=0, ball=(220, 40, 40)):
    """Sky over ground, with a ball somewhere. Colour alone tells the classes apart."""
    rng = np.random.default_rng(seed)
    rows, columns = np.mgrid[:SIDE, :SIDE]
    pairs = []
    for _ in range(count):
        labels = (rows > rng.integers(20, 44)).astype(np.int64)
        row, column = rng.integers(12, SIDE - 12, 2)
        labels[(rows - row) ** 2 + (columns - column) ** 2 < 12**2] = 2
        pairs.append((paint(labels, [(110, 160, 240), (60, 140, 50), ball], rng), labels))
    return pairs


def coasts(count, seed=0):
    """Tall scenes whose foot is sea under a blue sky and road under a red one.

    Sea and road have one colour, and lie further from the sky than any patch sees. The skies
    hold the same values in another order, so an image's mean and contrast tell nothing either.
    """
    rng = np.random.default_rng(seed)
    colors = [(60, 120, 220), (220, 120, 60), (128, 128, 128), (30, 70, 30), (30, 70, 30)]
    pairs = []
    for index in range(count):
        labels = np.full((5 * SIDE, SIDE), 2)
        labels[:SIDE] = index % 2
        labels[-SIDE:] = 3 + index % 2
        pairs.append((paint(labels, colors, rng), labels))
    return pairs
