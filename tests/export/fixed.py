"""A stand-in for a model, which gives each image the labels that a test has chosen."""

from types import SimpleNamespace

import numpy as np

from pyscene.batch import label_files
from pyscene.data import fingerprint, palette, read_bands
from pyscene.errors import InputError
from pyscene.model.scaling import BandScaling
from tests.data.make import photo, write


def fixed_model(find_labels, classes, colors=None):
    def result(image):
        labels = find_labels(np.ma.getdata(image))
        confidence = np.where(labels % 2, 0.5, 1).astype(np.float32)
        return SimpleNamespace(labels=labels, confidence=confidence, familiar=None)

    return SimpleNamespace(
        classes=tuple(classes),
        colors=colors or palette(len(classes)),
        digest=repr(tuple(classes)),
        device=SimpleNamespace(type="cpu"),
        tiled=False,
        bands=(),
        state=SimpleNamespace(scaling=BandScaling()),
        label=lambda images: list(map(result, images)),
    )


def label_as(root, labels, classes, colors=None, **options):
    """Write photos/NAME.jpg for each of the named labels, and label them into out/."""
    photos = {
        f"{name}.jpg": photo(seed, *ids.shape) for seed, (name, ids) in enumerate(labels.items())
    }
    write(root / "photos", photos)
    known = {fingerprint(read_bands(root / f"photos/{n}.jpg")): ids for n, ids in labels.items()}
    model = fixed_model(lambda image: known[fingerprint(image)], classes, colors)
    outcomes = list(label_files(root / "photos", root / "out", model, **options))
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        raise InputError(errors[0])
    return outcomes
