"""Choose how a model scales its images' bands, from the training data."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np

from pyscene.data import Dataset
from pyscene.data.rgb import is_opacity
from pyscene.data.tree import File
from pyscene.errors import InputError
from pyscene.model.scaling import BandScaling

MAX_IMAGES, MAX_PIXELS, SAMPLES = 32, 150_000_000, 2000  # the last for each class of each image
QUANTILES = (0.002, 0.1, 0.5, 0.9, 0.998)
FULL_SCALES = (1, 255, 65_535)


def fit_scaling(data: Dataset, bands: Sequence[int | str] | None) -> BandScaling:
    rng, samples, forms, pixels = np.random.default_rng(0), [], {}, 0
    for index in rng.permutation(len(data))[:MAX_IMAGES]:
        name, image, labels = data[index]
        is_array = not isinstance(data.entries[index].image, File)  # a file marks its alpha
        has_alpha = (
            is_array
            and image.shape[2] in (2, 4)
            and image.dtype == np.uint8
            and is_opacity(image[..., -1])
        )
        forms[3 if has_alpha and not bands else image.shape[2], image.dtype.name] = name
        if bands or (3, "uint8") not in forms:
            samples += _sample(image, labels, rng)
        if (pixels := pixels + labels.size) > MAX_PIXELS:
            break
    counts, types = {count for count, _ in forms}, {dtype for _, dtype in forms}
    if not bands and (3, "uint8") in forms and counts <= {1, 3}:
        return BandScaling(count=3)
    if len(counts) > 1 or (len(types) > 1 and "uint8" in types):
        kinds = (f"{name} has {count} of {dtype}" for (count, dtype), name in forms.items())
        raise InputError(f"The images differ in their bands: {', '.join(kinds)}.")

    (count,), names = counts, data.band_names
    selected = _selected(range(count) if bands is None else bands, count, names)
    classes = sorted({label for label, _ in samples})
    by_class = [np.concatenate([v for label, v in samples if label == c]) for c in classes]
    values = np.concatenate([part[rng.integers(len(part), size=SAMPLES * 10)] for part in by_class])
    values, dtype = values[:, selected], np.result_type(*types).name
    knots, levels = _curves(values, dtype)
    return BandScaling(count, names, selected, dtype, knots, levels, _composite(len(selected)))


def _sample(
    image: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> list[tuple[int, np.ndarray]]:
    """Pixels of each class and of none, so that a rare class's values are not clipped."""
    flat, found = image.reshape(-1, image.shape[2]), []
    for label in np.flatnonzero(np.bincount(labels.ravel() + 1)) - 1:
        chosen = flat[rng.choice(np.flatnonzero(labels == label), SAMPLES)]
        found.append((int(label), np.ma.filled(chosen.astype(np.float64), np.nan)))
    return found


def _selected(bands: Sequence[int | str], count: int, names: Sequence[str]) -> list[int]:
    known = {name.casefold(): index for index, name in enumerate(names) if name}
    bands = [bands] if isinstance(bands, str | Integral) else list(bands)
    indices = [known.get(band.casefold(), -1) if isinstance(band, str) else band for band in bands]
    if not indices or not all(isinstance(i, Integral) and 0 <= i < count for i in indices):
        named = f", or among {', '.join(filter(None, names))}" * bool(known)
        raise InputError(f"bands must be indices from 0 to {count - 1}{named}, not {bands}.")
    return [int(index) for index in indices]


def _curves(values: np.ndarray, dtype: str) -> tuple[list[list[float]], list[list[float]]]:
    """For each band, the mean of a linear stretch and of histogram equalisation.

    Bytes, and colour photos that fill their type's range, keep their tones.
    """
    valid = [band[np.isfinite(band)] for band in values.T]
    knots = np.array([np.quantile(band if len(band) else [0], QUANTILES) for band in valid])
    for full in FULL_SCALES:
        is_photo = len(knots) == 3 and knots.min() >= 0 and full / 2 < knots.max() <= full
        if (is_photo and dtype != "uint8") or (dtype, full) == ("uint8", 255):
            return [[0, full]] * len(knots), [[0, 255]] * len(knots)
    steps = np.diff(knots, axis=1)
    steps = steps / steps.sum(axis=1, keepdims=True).clip(1e-30) + (steps > 0) / steps.shape[1]
    levels = np.pad(steps.cumsum(axis=1), [(0, 0), (1, 0)])
    return knots.tolist(), (255 * levels / levels[:, -1:].clip(1e-30)).tolist()


def _composite(count: int) -> list[list[float]]:
    """Up to three bands are shown as they are, and more as the means of three runs of bands.

    On a satellite's bands that served a backbone better than true colour or principal components.
    """
    if count <= 3:
        return [np.ones((3, 1)), np.r_[np.eye(2), [[0.5, 0.5]]], np.eye(3)][count - 1].tolist()
    runs = np.array_split(np.arange(count), 3)[::-1]  # bands usually start with the shortest waves
    return [(np.isin(np.arange(count), run) / len(run)).tolist() for run in runs]
