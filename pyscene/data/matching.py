"""Match a dataset's classes to a model's."""

from collections.abc import Sequence
from dataclasses import replace

from pyscene.data.colors import Color
from pyscene.data.dataset import Dataset
from pyscene.data.log import log
from pyscene.data.names import BACKGROUND, FOREGROUND, is_placeholder, listed, match_classes
from pyscene.data.shapes import without_undrawn
from pyscene.errors import InputError


def align_classes(data: Dataset, classes: Sequence[str], colors: Sequence[Color]) -> Dataset:
    """The same images, with class names that can be matched to a model's by `match_classes`.

    Classes that no table names take the model's names, by their colours or ids. Undrawn pixels
    are unlabelled unless the model has a background or the user asked for one. Named classes
    stay as they are, whether or not the model has them.
    """
    if BACKGROUND in data.classes and match_classes([BACKGROUND], classes) == [-1]:
        if (drawn := without_undrawn(data)) is not data:
            log.info("Undrawn pixels are unlabelled; `--undrawn background` makes them a class.")
        data = drawn
    unnamed = {
        name: color if name in data.own_colors else None
        for name, color in zip(data.classes, data.colors, strict=True)
        if name in data.unnamed and (name != BACKGROUND or FOREGROUND in data.unnamed)
    }
    if not set(unnamed) <= set(classes) and not _are_alike(unnamed, classes):
        names = _by_color(unnamed, classes, colors) or _by_id(unnamed, classes, colors)
        if not names or not set(data.classes).difference(names).isdisjoint(names.values()):
            raise InputError(_refusal(list(unnamed), classes))
        pairs = [f"{old} as {new}" for old, new in names.items() if old != new]
        log.info("The masks name no classes. Reading %s.", ", ".join(pairs))
        ids = {value: names.get(name, name) for value, name in data.ids.items()}
        data = replace(data, classes=tuple(names.get(name, name) for name in data.classes), ids=ids)
    return replace(data, unnamed=frozenset(), undrawn_background=False)


def settle_doubt(data: Dataset, classes: Sequence[str]) -> Dataset:
    """Let a model's classes say whether a line is a title, or the masks' values are objects."""
    if not data.doubt:
        return data
    others = [problem for problem in data.problems if problem != data.doubt.problem]
    is_known = [index >= 0 for index in match_classes(data.doubt.lines, classes)]
    if is_known[0] if is_known else len(data.classes) <= len(classes):
        return replace(data, problems=others, doubt=None)
    return replace(data, problems=[*others, data.doubt.problem]) if any(is_known) else data


def _are_alike(unnamed: dict[str, Color | None], classes: Sequence[str]) -> bool:
    """Whether both sides go by bare ids, or both by bare colours, so that either can add more."""
    names = {*unnamed, *classes} - {BACKGROUND}
    return all(map(is_placeholder, names)) and len({name[0] == "#" for name in names}) == 1


def _by_color(
    unnamed: dict[str, Color | None], classes: Sequence[str], colors: Sequence[Color]
) -> dict[str, str] | None:
    known: dict[Color | None, str] = dict(zip(colors, classes, strict=True))
    if len(known) < len(classes) or not known.keys() >= set(unnamed.values()):
        return None
    return {name: known[color] for name, color in unnamed.items()}


def _by_id(
    unnamed: dict[str, Color | None], classes: Sequence[str], colors: Sequence[Color]
) -> dict[str, str] | None:
    if FOREGROUND in unnamed:
        black, *white = sorted(classes, key=lambda name: name != BACKGROUND)
        return {BACKGROUND: black, FOREGROUND: white[0]} if len(white) == 1 else None
    if not all(name.isdigit() and int(name) < len(classes) for name in unnamed):
        return None
    may_count_from_one = "0" not in unnamed and classes[0] != BACKGROUND
    recoloured = any(c in colors and c != colors[int(name)] for name, c in unnamed.items())
    if may_count_from_one or recoloured:
        return None
    return {name: classes[int(name)] for name in unnamed}


def _refusal(unnamed: list[str], classes: Sequence[str]) -> str:
    if FOREGROUND in unnamed:
        rest = BACKGROUND if BACKGROUND in classes else "unlabelled"
        example = f"--classes {rest},NAME"
    else:
        example = f"--classes TABLE, with lines such as `{unnamed[-1]} {classes[-1]}`"
    return (
        f"the masks hold {listed(unnamed)} and name no classes, so they could match "
        f"{listed(classes)} in more than one way, or in none. Say which is which with {example}"
    )
