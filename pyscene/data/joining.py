"""Several datasets as one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pyscene.data.colors import Color, class_colors
from pyscene.data.dataset import Dataset, Entry, renumbered
from pyscene.data.images import fingerprint
from pyscene.data.limits import check_class_count
from pyscene.data.log import log
from pyscene.data.matching import align_classes, settle_doubt
from pyscene.data.names import BACKGROUND, match_classes, plural
from pyscene.data.parallel import attempt_all
from pyscene.errors import InputError


def join(datasets: Sequence[Dataset]) -> Dataset:
    """Match classes by name. An image that an earlier dataset has too gets the later labels.

    Each dataset meets the others as it would meet a model of them: see `align_classes`.
    """
    if len(datasets) == 1:
        return datasets[0]
    # Those with names go first, since bare ids and colours can only be matched to them.
    order = sorted(range(len(datasets)), key=lambda index: bool(datasets[index].unnamed))
    drawn = any(BACKGROUND in d.classes and not d.undrawn_background for d in datasets)
    has_background = BACKGROUND in datasets[0].classes or drawn
    datasets = [datasets[0], *(settle_doubt(data, datasets[0].classes) for data in datasets[1:])]
    classes: dict[str, Color | None] = {}
    entries: dict[int, list[Entry]] = {}
    for index in order:
        data = datasets[index]
        if classes or not has_background:
            known = dict(classes)
            if has_background and data.undrawn_background:
                known.setdefault(BACKGROUND)
            data = align_classes(data, [*known], class_colors([*known], [*known.values()]))
        found = match_classes(data.classes, [*classes])
        for match, name, color in zip(found, data.classes, data.colors, strict=True):
            if match < 0:
                classes[name] = color
        check_class_count(len(classes), "the datasets")
        numbers = np.array([*match_classes(data.classes, [*classes]), -1], np.int16)
        entries[index] = renumbered(data.entries, numbers)

    kept, problems = _last_labels([entries[index] for index in sorted(entries)])
    named = {name for data in datasets for name in data.classes if name not in data.unnamed}
    return Dataset(
        " and ".join(dict.fromkeys(data.layout for data in datasets)),
        tuple(classes),
        class_colors([*classes], [*classes.values()]),
        kept,
        ", ".join(dict.fromkeys(d.unlabelled for d in datasets if d.unlabelled != "nothing"))
        or "nothing",
        [note for data in datasets for note in data.notes],
        [problem for data in datasets for problem in data.problems] + problems,
        unnamed=frozenset(classes.keys() - named),
        own_colors=frozenset().union(*(data.own_colors for data in datasets)),
        undrawn_background=BACKGROUND in classes and not drawn,
    )


def _last_labels(groups: list[list[Entry]]) -> tuple[list[Entry], list[str]]:
    """One entry for each image, under its first name. Different images get different names."""
    kept: dict[str, Entry] = {}
    earlier: dict[str, list[str]] = {}  # the names that a fingerprint has
    problems, corrected = [], 0
    for number, entries in enumerate(groups, 1):
        own: dict[str, list[str]] = {}
        keys = attempt_all(lambda entry: fingerprint(entry.read().image), entries)
        for entry, key in zip(entries, keys, strict=True):
            if isinstance(key, InputError):
                problems.append(str(key))
            elif key in earlier:
                corrected += 1
                for name in earlier[key]:
                    kept[name] = replace(entry, name=name, splits=kept[name].splits)
            else:
                name = entry.name
                while name in kept:
                    name = f"{number}/{name}"
                kept[name] = replace(entry, name=name)
                own.setdefault(key, []).append(name)
        earlier |= own
    if corrected:
        log.info("Later labels replace the earlier ones of %s.", plural(corrected, "image"))
    return list(kept.values()), problems
