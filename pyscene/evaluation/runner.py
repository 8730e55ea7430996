"""Compare a model's labels, or masks that exist, with the truth."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from pyscene.data import (
    Color,
    Dataset,
    Sample,
    align_classes,
    as_dataset,
    known_fingerprint,
    match_classes,
    palette,
)
from pyscene.data.dataset import Entry
from pyscene.data.log import log
from pyscene.data.names import listed, means_unlabelled
from pyscene.data.opening import are_pairs
from pyscene.data.parallel import in_batches
from pyscene.errors import InputError
from pyscene.evaluation.predictions import open_predictions
from pyscene.evaluation.scores import Confusion, Scores
from pyscene.files import StrPath
from pyscene.visualization.errors import Mistake

WORST_KEPT = 6
NO_CLASS = "(no class)"  # what a mask predicts where it is unlabelled


def evaluate(
    model: Any,
    data: Any,
    *,
    classes: Any = None,
    device: Any = None,
    progress: bool = True,
    **options: Any,
) -> Scores:
    """Score a model on labelled images, at their full size. Classes are matched by name.

    Args:
        model: A model, a bundled name or a path.
        data: A dataset, a path, or (image, labels) pairs. Of a path that has splits, the test
            split is taken, else the validation one.
        classes: As for `open_dataset`. For pairs, their class names; by default the model's.
        device: Where to load a model that is given by name or path.
        progress: Whether to show a bar on a terminal.
        options: For a path, `split` and the other arguments of `open_dataset`.

    Returns:
        Accuracy, IoU, Dice, the boundary F-score and each class's error in area.

    Examples:
        >>> sky = np.full((32, 32, 3), (110, 170, 250), np.uint8), np.zeros((32, 32), int)
        >>> evaluate("outdoor", [sky], classes=["sky"]).per_class["sky"].pixels
        1024
    """
    from pyscene.inference import Features, load  # scoring masks needs no torch

    if isinstance(model, str | os.PathLike):
        model = load(model, device=device)
    if classes is None and are_pairs(data):
        classes = model.classes
    data = as_dataset(data, classes=classes, purpose="test", known=model.classes, **options)
    data = align_classes(data, model.classes, model.colors)
    memory, remembered = set(model.fingerprints.values()), list[str]()

    def as_input(sample: Sample, entry: Entry) -> Any:
        """The image with its bands' names, which `label` would read from its file."""
        if not (names := entry.band_names):
            return sample.image
        (image := Features(sample.image)).band_names = names
        return image

    def predict() -> Iterator[tuple[Sample, np.ndarray]]:
        pairs = zip(_tracked(data, progress), data.entries, strict=True)
        for batch in in_batches(pairs, lambda pair: pair[0].labels.size):
            samples = [sample for sample, _ in batch]
            remembered.extend(
                s.name for s in samples if known_fingerprint(s.image, memory) in memory
            )
            try:
                results = model.label([as_input(*pair) for pair in batch])
            except InputError as error:
                raise InputError(f"among {listed([s.name for s in samples])}: {error}") from error
            yield from zip(samples, (result.labels for result in results), strict=True)

    scores = _score(data, predict(), model.classes, model.colors)
    _warn(remembered, "images are in the model's memory, so the scores flatter it")
    return replace(scores, remembered=tuple(remembered))


def evaluate_masks(
    predictions: StrPath, data: Any, *, classes: Any = None, progress: bool = True, **options: Any
) -> Scores:
    """Score masks from any tool, with no model. A pixel that they leave unlabelled is wrong.

    Args:
        predictions: A folder or a zip with a mask for each image, under the image's name. Unless
            the masks or a class table among them name their classes, they hold the data's colours
            or ids, or count its classes from 0.
        data: A dataset or a path. Of a path that has splits, the test split is taken, else the
            validation one.
        classes: The data's class table, as for `open_dataset`.
        progress: Whether to show a bar on a terminal.
        options: For a path, `split` and the other arguments of `open_dataset`.

    Returns:
        The same scores as `evaluate`.

    Examples:
        >>> import pathlib, tempfile
        >>> from PIL import Image
        >>> with tempfile.TemporaryDirectory() as root:
        ...     for name, row in ("images", [9, 9]), ("masks", [0, 1]), ("out", [1, 1]):
        ...         (folder := pathlib.Path(root, name)).mkdir()
        ...         Image.fromarray(np.uint8([row])).save(folder / "a.png")
        ...     evaluate_masks(f"{root}/out", root, masks="masks").pixel_accuracy
        0.5
    """
    data = as_dataset(data, classes=classes, purpose="test", **options)
    found = open_predictions(predictions, data)
    if not found.unnamed:
        data = align_classes(data, found.classes, found.colors)
    given = (*data.classes, *found.classes) if found.unnamed else found.classes
    names = [name for name in dict.fromkeys(given) if not means_unlabelled(name)]
    own = dict(zip(found.classes, found.colors, strict=True))
    own |= dict(zip(data.classes, data.colors, strict=True))
    renumber = np.array([*match_classes(found.classes, names), -1], np.int16)

    def predict() -> Iterator[tuple[Sample, np.ndarray]]:
        for sample, entry in zip(_tracked(data, progress), found.entries, strict=True):
            height, width = sample.labels.shape
            if (labels := entry.labels((height, width))).shape != (height, width):
                raise InputError(
                    f"{entry.annotation}: is {labels.shape[1]}×{labels.shape[0]}, but its image "
                    f"is {width}×{height}; resize it by nearest neighbour"
                )
            yield sample, renumber[labels]

    return _score(data, predict(), names, [own[name] for name in names])


def _score(
    data: Dataset,
    predicted: Iterable[tuple[Sample, np.ndarray]],
    classes: Sequence[str],
    colors: Sequence[Color],
) -> Scores:
    """Each sample comes with its predicted labels, which are indices into `classes` or -1."""
    # True classes that cannot be predicted go after the others.
    renumber = np.array([*match_classes(data.classes, classes), -1], np.int16)
    lacking = np.flatnonzero(renumber[:-1] < 0)
    renumber[lacking] = len(classes) + np.arange(len(lacking))
    names = [*classes, *(data.classes[index] for index in lacking), NO_CLASS]
    confusion, bands = Confusion(names), data.band_names

    per_image: list[tuple[str, float]] = []
    worst: list[Mistake] = []
    for sample, labels in predicted:
        sample = sample._replace(labels=renumber[sample.labels])
        if labels.min() < 0:
            labels = np.where((labels < 0) & (sample.labels >= 0), len(names) - 1, labels)
        if (accuracy := confusion.add(sample.labels, labels)) is None:
            continue
        per_image.append((sample.name, accuracy))
        if len(worst) < WORST_KEPT or accuracy < worst[-1].accuracy:
            worst.append(Mistake.of(accuracy, sample, labels, bands))
            worst = sorted(worst, key=lambda mistake: mistake.accuracy)[:WORST_KEPT]

    unknown = [names[i] for i in renumber[lacking] if confusion.counts[i].any()]
    _warn(unknown, "true classes are not in the model, and count as wrong")
    count = len(names) - (not confusion.counts[:, -1].any())
    return Scores(
        tuple(names[:count]),
        confusion.counts[:count, :count],
        (*colors, *palette(count - len(classes), colors)),
        unknown=tuple(unknown),
        per_image=sorted(per_image, key=lambda item: item[1]),
        worst=worst,
        boundaries=confusion.boundaries,
    )


def _tracked(data: Dataset, progress: bool) -> Iterable[Sample]:
    console = Console(stderr=True)
    quiet = not (progress and console.is_terminal)
    return track(data, "Evaluating", console=console, transient=True, disable=quiet)


def _warn(names: list[str], what: str) -> None:
    if names:
        log.warning("These %s: %s", what, listed(names, 10))
