"""Growing a model: a new class without training, and the choice of what to label next."""

from dataclasses import replace
from typing import Any

import numpy as np

import pyscene
from bench.pretrained.study import DRAWS, Study, percentages
from pyscene.data.dataset import Entry

NEW_CLASSES = {
    "siftflow": ("car", "person", "river", "sand", "sidewalk", "window"),
    "stanford": ("grass", "water", "mountain", "foreground"),
}
BASE, EXAMPLES, SHOWN = 100, 5, 0.01
"""Images in the first fit and in the addition, and the share of one that the class must cover."""
START, PICKS, POOL = 10, 10, 400
RANDOM_SETS = 3
"""For each draw, since one set's luck is worth as much as a ranking."""


def new_classes(study: Study) -> dict[str, Any]:
    """The class is unlabelled in the first fit. The refit has those images and the added ones."""
    pool, test, found = study.tuning[0], study.data[1], {}
    for draw, name in enumerate(NEW_CLASSES[study.dataset]):
        label, order = pool.classes.index(name), study.order(draw)
        showing = (i for i in order[BASE:] if (pool[i].labels == label).mean() >= SHOWN)
        examples = pool.subset([next(showing) for _ in range(EXAMPLES)])
        base = pool.subset(order[:BASE])

        model = study.fit(base.without([name]))
        rest = test.without([name])  # the others are judged where they are the truth
        before = study.evaluate(model, rest).mean_iou
        model.add(examples)
        added = study.evaluate(model, test)
        hidden = [_hiding(entry, label) for entry in base.entries]
        refit = study.fit(replace(base, entries=[*hidden, *examples.entries]))
        found[name] = {
            "added": round(100 * added.per_class[name].iou, 2),
            "refit": round(100 * study.evaluate(refit, test).per_class[name].iou, 2),
            "others": round(100 * (_without(added, name).mean_iou - before), 2),
        }
    return found


def suggestions(study: Study) -> dict[str, Any]:
    pool, test = study.tuning[0], study.data[1]
    found: dict[str, Any] = {"start": [], "random": [], "suggested": []}

    def score(model: pyscene.Model) -> dict[str, float]:
        return percentages(study.evaluate(model, test))

    for draw in DRAWS:
        order = study.order(draw)
        start, offered = order[:START], order[START : START + POOL]
        model = study.fit(pool.subset(start))
        images = [study.kept(pool[index].image) for index in offered]
        index_of = {id(image): index for image, index in zip(images, offered, strict=True)}
        picks = [index_of[id(one)] for one in pyscene.suggest(images, model, PICKS, progress=False)]
        chance = [offered[turn * PICKS :][:PICKS] for turn in range(RANDOM_SETS)]
        found["start"].append([score(model)])
        for kind, sets in ("random", chance), ("suggested", [picks]):
            found[kind].append([score(study.fit(pool.subset(start + more))) for more in sets])
    return found


def _hiding(entry: Entry, label: int) -> Entry:
    def labels(size: tuple[int, int]) -> np.ndarray:
        drawn = entry.labels(size)
        return np.where(drawn == label, -1, drawn)

    return replace(entry, labels=labels)


def _without(scores: pyscene.Scores, name: str) -> pyscene.Scores:
    confusion = scores.confusion.copy()
    confusion[scores.classes.index(name)] = 0
    return pyscene.Scores(scores.classes, confusion)
