"""Generated scenes: the same seed gives the same images and masks."""

import numpy as np

SIDE = 64
LANDSCAPE = ["sky", "ground", "ball"]
COASTS = ["blue sky", "red sky", "grey", "sea", "road"]
FIELD = ["grass", "lake", "car"]
QUICK = {"preset": "paper", "epochs": 4, "batch_size": 4, "progress": False}
BRIEF = {
    "paper-2015": {
        "epoch_patches": 400,
        "batch_size": 20,
        "metric_epochs": 1,
        "metric_patches": 20,
        "neighbours": 20,
    },
}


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


def fields(count, side, car=30, seed=0):
    """Aerial views: grass with a lake and a few red cars, each ``car`` pixels wide."""
    rng = np.random.default_rng(seed)
    pairs = []
    for _ in range(count):
        labels = np.zeros((side, side), np.int16)
        top, left = rng.integers(0, side // 2, 2)
        labels[top : top + side // 3, left : left + side // 3] = 1
        for top, left in rng.integers(0, side - car, (12, 2)):
            labels[top : top + car, left : left + car] = 2
        pairs.append((paint(labels, [(70, 130, 60), (50, 90, 170), (210, 40, 40)], rng), labels))
    return pairs


def save_backbone(folder, seed=0, **changes):
    """A DINOv2 of 32 features with random weights, which tell colours apart."""
    import torch
    import transformers

    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 14}
    config = transformers.Dinov2WithRegistersConfig(image_size=56, **sizes | changes)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        transformers.Dinov2WithRegistersModel(config).save_pretrained(folder)
    return folder
