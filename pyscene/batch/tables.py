"""`images.csv`, which lists every image whose result a folder holds, over all runs."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from pyscene.batch.jobs import Entry, Job, place_of
from pyscene.checksums import file_has_checksum
from pyscene.data import spreadsheets
from pyscene.export import objects
from pyscene.export.overwrite import Record

Row = dict[str, str]

_SHARE = "share:"
_TEXT = ("image", "output", "error", "familiar", "name", "source", "model", "class", "unit")


def inspect(path: Path) -> Record | None:
    return {} if file_has_checksum(path, spreadsheets.ENDING) else None


def is_ours(path: Path) -> bool:
    return path.is_file() and inspect(path) is not None


def header(classes: Iterable[str]) -> list[str]:
    shares = [_SHARE + name for name in classes]
    last = ["error", "familiar", "name", "source", "model"]
    return ["image", "output", "width", "height", "confidence", *shares, *last]


def row(entry: Entry, folder: Path, classes: Sequence[str], model: str) -> list[object]:
    outcome = entry.outcome
    output = outcome.output and outcome.output.relative_to(folder).as_posix()
    shares = [round(outcome.shares.get(name, 0), 6) if output else None for name in classes]
    figures = [outcome.width, outcome.height, outcome.confidence, *shares]
    familiar = None if outcome.familiar is None else str(outcome.familiar)
    last = [outcome.error, familiar, entry.name, entry.source, model]
    return [str(outcome.image), output, *figures, *last]


def listed_classes(path: Path) -> list[str]:
    return _classes_of(next(_labelled(path), {}))


def with_history(jobs: list[Job], path: Path) -> list[Job]:
    """Add what only the table knows: an output keeps the place that it was made from."""
    listed, users, unsourced = {}, Counter[tuple[str, str]](), {}
    for old in _labelled(path):
        place, _, content = old["source"].partition("-")
        if content:
            listed[place] = old["name"], content
            users[old["name"], content] += 1
        elif Path(old["image"]).exists():
            unsourced[old["name"]] = place
    alone = {place: key[1] for place, key in listed.items() if users[key] == 1}
    return [
        job._replace(
            earlier=alone.get(job.place, ""),
            contested=unsourced.get(job.name, job.place) != job.place,
        )
        for job in jobs
    ]


def merge(old: Path, new: Path, target: Path, stays: Callable[[Row], bool]) -> bool:
    """Write the rows of `old` that stay, and then those of `new`, if any stay."""
    has_objects = old.name == objects.NAME
    kept = filter(stays, spreadsheets.read_rows(old) if has_objects else _labelled(old))
    if (first := next(kept, None)) is None:
        return False
    shares = _classes_of(next(spreadsheets.read_rows(new), {}) | first)
    columns = list(first) if has_objects else header(shares)
    with spreadsheets.writer(target, columns) as add:
        for one in itertools.chain([first], kept, spreadsheets.read_rows(new)):
            add(_typed(column, one.get(column, "")) for column in columns)
    return True


def _classes_of(row: Row) -> list[str]:
    return [column.removeprefix(_SHARE) for column in row if column.startswith(_SHARE)]


def _typed(column: str, cell: str) -> object:
    if column in _TEXT or not cell:
        return cell
    return int(cell) if cell.isdecimal() else float(cell)


def _labelled(path: Path) -> Iterator[Row]:
    """The rows that have an output, if the table is as pyscene wrote it."""
    for old in spreadsheets.read_rows(path) if is_ours(path) else ():
        if old.get("output"):
            if "source" not in old:  # a table of 0.3.0
                image = Path(old["image"])
                old["source"] = place_of(image.parent.resolve() / image.name)
                old["name"] = os.path.splitext(old["output"])[0]  # noqa: PTH122
            yield old
