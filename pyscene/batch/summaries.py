"""The files that cover all images of a run: the two tables, and an export for COCO or CVAT."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pyscene.batch.jobs import Job, Outcome
from pyscene.batch.tasks import Order
from pyscene.data import Color, spreadsheets
from pyscene.data.colors import to_hex
from pyscene.data.seals import is_sealed_file
from pyscene.data.writers import coco, cvat, labelme, png
from pyscene.data.writers.keeping import Inspect, Record, recall, replacing
from pyscene.errors import InputError

_EXPORTS: dict[str, Any] = {"coco": coco, "cvat": cvat}
_COLUMNS = ["image", "output", "width", "height", "confidence"]


class _NothingLabelled(Exception):
    """Leaves the blocks without their files, so that no empty one replaces a full one."""


def summarise(
    order: Order,
    classes: Sequence[str],
    colors: Sequence[Color],
    outcomes: Iterable[tuple[Job | None, Outcome]],
) -> Iterator[Outcome]:
    """Pass the outcomes on, and write them down as they go by. The files appear at the end."""
    with suppress(_NothingLabelled), ExitStack() as files:

        def begin(name: str, inspect: Inspect, writer: Callable[..., Any], *arguments: Any) -> Any:
            recall(order.output / name, inspect)
            temporary = files.enter_context(replacing(order.output / name, inspect, order.owner))
            return files.enter_context(writer(temporary, *arguments))

        headers = {"images.csv": [*_COLUMNS, *(f"share:{name}" for name in classes), "error"]}
        if order.format == "png":  # the other formats have class tables of their own
            headers["classes.csv"] = ["id", "name", "color"]
        tables = {}
        for name, header in headers.items():
            try:
                tables[name] = begin(name, _inspect_table, spreadsheets.writer, header)
            except InputError as error:  # the masks are still worth having
                yield Outcome(order.output / name, str(error))
        if add_class := tables.get("classes.csv"):
            for row in zip(range(len(classes)), classes, map(to_hex, colors), strict=True):
                add_class(row)
        if export := _EXPORTS.get(order.format):
            add_labels = begin(export.NAME, export.inspect, export.writer, classes, colors)

        any_labelled = False
        for job, outcome in outcomes:
            if export and job and outcome.output:
                try:
                    add_labels(job.image, job.name, png.read(outcome.output))
                    outcome = dataclasses.replace(outcome, output=order.output / export.NAME)
                except InputError as error:
                    outcome = Outcome(job.image, str(error))
            if add_image := tables.get("images.csv"):
                add_image(_row(outcome, order.output, classes))
            any_labelled |= outcome.output is not None
            yield outcome
        if not any_labelled:
            raise _NothingLabelled
        if order.format == "labelme":
            labelme.list_classes(order.output, classes, order.owner)


def _row(outcome: Outcome, folder: Path, classes: Sequence[str]) -> list[object]:
    output = outcome.output and outcome.output.relative_to(folder).as_posix()
    shares = [round(outcome.shares.get(name, 0), 6) if output else None for name in classes]
    figures = [outcome.width, outcome.height, outcome.confidence, *shares]
    return [str(outcome.image), output, *figures, outcome.error]


def _inspect_table(path: Path) -> Record | None:
    return {} if is_sealed_file(path, spreadsheets.ENDING) else None
