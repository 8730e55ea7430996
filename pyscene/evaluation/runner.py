"""Label a dataset with a model, and compare with the truth."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

import pyscene
from pyscene.data import Dataset, align_classes, as_dataset, fingerprint, match_classes, palette
from pyscene.data.log import log
from pyscene.data.parallel import in_batches
from pyscene.evaluation.scores import Confusion, Scores
from pyscene.visualization.errors import Mistake

WORST_KEPT = 6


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
        options: For a path, `split` and the other arguments of `open_dataset`.
    """
    if isinstance(model, str | os.PathLike):
        model = pyscene.load(model, device=device)
    if classes is None and not isinstance(data, str | os.PathLike | Dataset):
        classes = model.classes
    data = as_dataset(data, classes=classes, purpose="test", **options)
    data = align_classes(data, model.classes, model.colors)

    # True classes that the model lacks go after its own, where no prediction can reach them.
    to_model = np.array([*match_classes(data.classes, model.classes), -1], np.int16)
    lacking = np.flatnonzero(to_model[:-1] < 0)
    to_model[lacking] = len(model.classes) + np.arange(len(lacking))
    confusion = Confusion([*model.classes, *(data.classes[index] for index in lacking)])

    memory, bands = set(model.fingerprints.values()), data.band_names
    remembered: list[str] = []
    per_image: list[tuple[str, float]] = []
    worst: list[Mistake] = []
    console = Console(stderr=True)
    quiet = not (progress and console.is_terminal)
    samples = track(data, "Evaluating", console=console, transient=True, disable=quiet)
    for batch in in_batches(samples, lambda sample: sample.labels.size):
        for sample, result in zip(batch, model.label([s.image for s in batch]), strict=True):
            sample = sample._replace(labels=to_model[sample.labels])
            if fingerprint(sample.image) in memory:
                remembered.append(sample.name)
            if (accuracy := confusion.add(sample.labels, result.labels)) is None:
                continue
            per_image.append((sample.name, accuracy))
            if len(worst) < WORST_KEPT or accuracy < worst[-1].accuracy:
                worst.append(Mistake.of(accuracy, sample, result.labels, bands))
                worst = sorted(worst, key=lambda mistake: mistake.accuracy)[:WORST_KEPT]

    unknown = [confusion.classes[i] for i in to_model[lacking] if confusion.counts[i].any()]
    _warn(unknown, "true classes are not in the model, and count as wrong")
    _warn(remembered, "images are in the model's memory, so the scores flatter it")
    return replace(
        confusion.scores(),
        colors=(*model.colors, *palette(len(lacking), model.colors)),
        unknown=tuple(unknown),
        remembered=tuple(remembered),
        per_image=sorted(per_image, key=lambda item: item[1]),
        worst=worst,
    )


def _warn(names: list[str], what: str) -> None:
    if names:
        listed = ", ".join(names[:10]) + f" and {len(names) - 10} more" * (len(names) > 10)
        log.warning("These %s: %s", what, listed)
