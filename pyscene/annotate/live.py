"""Keep the predictions up to date, and prepare what will be asked for next."""

import hashlib
import itertools
import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from pyscene.annotate import memory
from pyscene.annotate.annotation import Annotation
from pyscene.annotate.cache import Cache
from pyscene.annotate.features import Extractor, ImageFeatures
from pyscene.annotate.memory import Memory, Samples
from pyscene.annotate.picture import Picture, nearest, stretches
from pyscene.annotate.predictor import OWN_SUPPORT, SUPPORT, Prediction, Prior
from pyscene.annotate.project import Project
from pyscene.annotate.steps import Step
from pyscene.annotate.trials import Trials
from pyscene.backbones import Backbone
from pyscene.errors import InputError
from pyscene.files import atomic_write
from pyscene.inference import Model

SURVEYED, CANDIDATES, REMEMBERED = 8, 24, 200
"""Images that set the stretch, that are ranked as the next, and that are recalled at the start."""
FITTED_WEIGHT = 0.5
CACHE_VERSION = 3
Item = TypeVar("Item")


class Teacher(NamedTuple):
    """A model whose prediction is the prior."""

    model: Model
    ids: list[int]
    """The project's class for each of the model's."""
    weight: float

    def prior(self, picture: Picture, size: tuple[int, int]) -> Prior:
        result = self.model.label(picture.bands)
        labels, confidence = (nearest(a, size) for a in (result.labels, result.confidence))
        return Prior(torch.tensor(self.ids).byte()[labels], torch.tensor(confidence), self.weight)


class Prepared(NamedTuple):
    features: ImageFeatures
    prior: Prior | None
    """Of the model that the user brought."""


class Shown(NamedTuple):
    serial: int
    revision: str
    inputs: tuple[Samples | None, Prior | None]
    prediction: Prediction


class Live:
    """`annotation` gives an image's latest, for its height and width.

    Attributes:
        epoch: It grows when predictions may have changed without an edit.
        next: The most useful untouched image, once it is prepared.
        stale: The labelled images whose samples are still to be made, in the background.
        edited: Those whose samples are made again before the next prediction.
    """

    def __init__(
        self,
        project: Project,
        annotation: Callable[[int, tuple[int, int]], Annotation],
        backbone: Backbone,
        device: torch.device,
        model: Model | None,
    ) -> None:
        self.project, self._annotation = project, annotation
        self._base = Teacher(model, project.model_ids, 1.0) if model else None
        self._stretches = stretches(_spread(project.images, SURVEYED))
        self._extractor = Extractor(backbone, device, any(n > 3 for n, _ in self._stretches))
        self._identity = CACHE_VERSION, backbone.identity, self._stretches, model and model.digest
        self.pictures = Cache(self._read, 5)
        self._tokens = Cache(lambda i: self._extractor.tokens(self.picture(i)), 2 * CANDIDATES)
        self._prepared = Cache(lambda i: self._prepare(i, self.pictures(i)), 4)
        self._fitted: Cache[Prior] | None = None
        self._trials = Trials()
        self.epoch = 0
        self.next: int | None = None
        self.stale = set(_spread(project.labelled(), REMEMBERED))
        self.edited: set[int] = set()
        self._samples: dict[int, Samples] = {}
        self._unsaved: dict[int, str] = {}
        self._probes: dict[int, Tensor] = {}
        self._failed: set[int] = set()
        self._drawn: WeakKeyDictionary[Step, np.ndarray] = WeakKeyDictionary()
        self._retrieved: tuple[int, list[Samples], Samples] | None = None
        self._ranked: object = None
        self.shown: Cache[Shown] = Cache(self._predict, 3)
        self._serials, self._lock = itertools.count(1), threading.RLock()

    def picture(self, index: int) -> Picture:
        """For a single use, which must not push the open image out of `pictures`."""
        return self.pictures.peek(index) or self._read(index)

    def predict(self, index: int) -> Shown:
        for other in self.edited.copy() - {index}:
            with suppress(InputError):
                self._remember(other, self._prepared(other))
        self._prepared(index)  # slow, so outside the lock
        with self._lock:
            return self.shown.put(index, self._predict(index))

    def teach(self, model: Model, ids: list[int]) -> None:
        """Put a fitted model on trial, and blend it in while fits win their trials."""
        teacher = Teacher(model, ids, FITTED_WEIGHT)

        def prior(index: int) -> Prior:
            return teacher.prior(self.pictures(index), self._prepared(index).features.size)

        self._fitted = Cache(prior, 4)

    def work(self, current: int, untouched: list[int]) -> bool:
        """Do the most urgent piece of preparation. False if there is none."""
        for index, task in self._tasks(current, [i for i in untouched if i not in self._failed]):
            if index not in self._failed:
                try:
                    task()
                except InputError:  # it is reported when the image is opened
                    self._failed.add(index)
                    self.stale.discard(index)
                    self.edited.discard(index)
                return True
        return False

    def _tasks(
        self, current: int, untouched: list[int]
    ) -> Iterator[tuple[int, Callable[[], object]]]:
        if current not in self._probes:
            yield current, partial(self._probe, current)
        for index in sorted((self.stale | self.edited) - {current}):
            yield index, partial(self._recall, index)
        if self.next == current or self.next not in untouched:
            self.next = None
        candidates = [index for index in _spread(untouched, CANDIDATES) if index != current]
        ready = [index for index in untouched if index in self._probes and index != current]
        missing = [index for index in candidates if index not in ready][: CANDIDATES - len(ready)]
        key = current, len(untouched), len(ready) < CANDIDATES and bool(missing)
        if ready and (key != self._ranked or self.next is None):
            best = self._most_useful(current, ready)
            yield best, partial(self._offer, best, key)
        following = min(current + 1, len(self.project.images) - 1)
        likely = [current] if self.next is None else [current, self.next]
        for index in (*likely, following):
            if index not in self._prepared:
                yield index, partial(self._prepared, index)
        for index in likely:
            if self._fitted and index not in self._fitted:
                yield index, partial(self._try, self._fitted, index)
        for index in missing if len(ready) < CANDIDATES else ():
            yield index, partial(self._probe, index)
        for index in self._unsaved.copy().keys() - {current}:
            yield index, partial(self._save, index)

    def _read(self, index: int) -> Picture:
        return Picture(self.project.image(index), self._stretches)

    def _probe(self, index: int) -> None:
        self._probes[index] = memory.probes_of(self._tokens(index))

    def _prepare(self, index: int, picture: Picture) -> Prepared:
        features = self._extractor.features(picture, self._tokens(index))
        self._probes[index] = memory.probes_of(features.tokens)
        return Prepared(features, self._base and self._base.prior(picture, features.size))

    def _try(self, priors: Cache[Prior], index: int) -> None:
        prior, prepared = priors(index), self._prepared(index)
        self.epoch += self._trials.favour_fit
        with self._lock:
            if self._remember(index, prepared).status != "untouched":
                return
            inputs = (
                prepared.features,
                self._samples[index],
                self._retrieve(index, prepared.features),
            )
        size = prepared.features.points.shape[1], prepared.features.points.shape[2]
        self._trials.begin(index, *(Prediction(*inputs, p).decide(size)[0] for p in (None, prior)))

    def _most_useful(self, current: int, candidates: list[int]) -> int:
        with self._lock:
            parts = {index: part for index, part in self._samples.items() if len(part.labels)}
        seen = [self._probes[index] for index in {current, *parts} if index in self._probes]
        known = Memory(list(parts.values())) if parts else None
        return memory.most_useful({i: self._probes[i] for i in candidates}, seen, known)

    def _offer(self, index: int, key: object) -> None:
        self._prepared(index)
        self.next, self._ranked = index, key

    def _remember(self, index: int, prepared: Prepared) -> Annotation:
        """Bring an image's samples up to date."""
        with self._lock:
            self.stale.discard(index)
            self.edited.discard(index)  # first, so that an edit in the meantime marks it again
            key = self._cache_key(index)
            annotation = self._annotation(index, prepared.features.shape)
            for step in (steps := annotation.history.steps):
                if step not in self._drawn:
                    self._drawn[step] = memory.draw_pixels(annotation, step)
            drawn = [self._drawn[step] for step in steps]
            samples = memory.sample(index, prepared.features, annotation.mask, drawn, OWN_SUPPORT)
            self._samples[index] = _with_prior(samples, *prepared)
            if annotation.status == "accepted":
                self._trials.end(index, annotation.mask)
            if steps:
                self._unsaved[index] = key
            return annotation

    def _predict(self, index: int) -> Shown:
        features, prior = prepared = self._prepared(index)
        fitted = self._fitted.peek(index) if self._fitted and self._trials.favour_fit else None
        others = self._retrieve(index, features)
        shown, revision = self.shown.peek(index), self._annotation(index, features.shape).revision
        inputs = others, fitted or prior
        if shown and shown.revision == revision and all(map(operator.is_, shown.inputs, inputs)):
            return shown
        revision, samples = self._remember(index, prepared).revision, self._samples[index]
        prediction = Prediction(features, _with_prior(samples, features, fitted), *inputs)
        return Shown(next(self._serials), revision, inputs, prediction)

    def _retrieve(self, index: int, features: ImageFeatures) -> Samples | None:
        parts = [
            part for i, part in sorted(self._samples.items()) if i != index and len(part.labels)
        ]
        if not parts:
            return None
        old = self._retrieved
        if not old or (old[0], *map(id, old[1])) != (index, *map(id, parts)):
            old = self._retrieved = index, parts, Memory(parts).retrieve(features.tokens, SUPPORT)
        return old[2]

    def _cache_key(self, index: int) -> str:
        image = self.project.image(index).stat()
        parts = self._identity, self.project.model_ids, image.st_size, image.st_mtime_ns
        return hashlib.sha256(repr((parts, self.project.stamp(index))).encode()).hexdigest()

    def _cache_path(self, index: int) -> Path:
        return self.project.private / "cache" / f"{self.project.names[index]}.safetensors"

    def _save(self, index: int) -> None:
        with self._lock:
            key, tensors = self._unsaved.pop(index), self._samples[index]._asdict()
        tensors = {name: part.clone() for name, part in tensors.items()} | {
            key: self._probes[index]
        }
        with suppress(OSError), atomic_write(self._cache_path(index)) as temporary:
            temporary.write_bytes(safetensors.torch.save(tensors))

    def _recall(self, index: int) -> None:
        """From the cache, where the probes are stored under the key of all that they depend on."""
        try:
            tensors = safetensors.torch.load(self._cache_path(index).read_bytes())
            self._probes[index] = tensors.pop(self._cache_key(index))
            tensors["sources"][:, 0] = index
            with self._lock:
                self._samples[index] = Samples(**tensors)
                self.stale.discard(index)
                self.edited.discard(index)
        except (OSError, KeyError, safetensors.SafetensorError):
            picture = self.picture(index)
            self._remember(index, self._prepared.peek(index) or self._prepare(index, picture))
        if not self.stale or len(self._samples).bit_count() == 1:
            self.epoch += 1


def _with_prior(samples: Samples, features: ImageFeatures, prior: Prior | None) -> Samples:
    if not prior:
        return samples
    at = features.locate(samples.sources[:, 2:])
    return samples._replace(
        prior_labels=prior.labels[at].long(), prior_confidence=prior.confidence[at]
    )


def _spread(items: list[Item], count: int) -> list[Item]:
    """Up to so many, from all over the list."""
    return items[:: max(-(-len(items) // count), 1)]
