"""scikit-image's trainable segmentation: a random forest on multiscale features, as in ilastik."""

from collections.abc import Callable, Sequence

import numpy as np
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

PIXELS = 60_000


def features(image: np.ndarray) -> np.ndarray:
    values = np.ma.filled(image.astype(np.float32), 0)
    values = values[..., :1] if (values == values[..., :1]).all() else values
    found = multiscale_basic_features(values, sigma_min=1, sigma_max=16, channel_axis=-1)
    return found.reshape(-1, found.shape[2])


def fit_forest(
    pairs: Sequence[tuple[np.ndarray, np.ndarray]],
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from an image to its labels."""
    rng, parts = np.random.default_rng(0), []
    for image, labels in pairs:
        rows = rng.permutation(np.flatnonzero(labels >= 0))[: PIXELS // len(pairs)]
        parts.append((features(image)[rows], labels.ravel()[rows]))
    forest = RandomForestClassifier(50, min_samples_leaf=2, n_jobs=-1, random_state=0)
    forest.fit(*map(np.concatenate, zip(*parts, strict=True)))
    return lambda image: forest.predict(features(image)).reshape(image.shape[:2])
