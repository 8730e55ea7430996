"""The files that cover all images of a run: the two tables, and an export for COCO or CVAT."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pyscene.batch.jobs import Job, Outcome
from pyscene.batch.tasks import RunConfig
from pyscene.checksums import file_has_checksum
from pyscene.data import Color, spreadsheets
from pyscene.data.colors import to_hex
from pyscene.errors import InputError
from pyscene.export import coco, cvat, labelme, png
from pyscene.export.overwrite import Inspect, Record, read_record, replacing

_EXPORTS: dict[str, Any] = {"coco": coco, "cvat": cvat}
_COLUMNS = ["image", "output", "width", "height", "confidence"]


class _NothingLabelled(Exception):
    """Leaves the blocks without their files, so that no empty one replaces a full one."""


def summarise(
    config: RunConfig,
    classes: Sequence[str],
    colors: Sequence[Color],
    outcomes: Iterable[tuple[Job | None, Outcome]],
) -> Iterator[Outcome]:
    """Pass the outcomes on, and write them down as they go by. The files appear at the end."""
    with suppress(_NothingLabelled), ExitStack() as files:

        def begin(name: str, inspect: Inspect, writer: Callable[..., Any], *arguments: Any) -> Any:
            read_record(config.output / name, inspect)
            temporary = files.enter_context(replacing(config.output / name, inspect, config.owner))
            return files.enter_context(writer(temporary, *arguments))

        headers = {"images.csv": [*_COLUMNS, *(f"share:{name}" for name in classes), "error"]}
        if config.format == "png":  # the other formats have class tables of their own
            headers["classes.csv"] = ["id", "name", "color"]
        tables = {}
        for name, header in headers.items():
            try:
                tables[name] = begin(name, _inspect_table, spreadsheets.writer, header)
            except InputError as error:  # the masks are still worth having
                yield Outcome(config.output / name, str(error))
        if add_class := tables.get("classes.csv"):
            for row in zip(range(len(classes)), classes, map(to_hex, colors), strict=True):
                add_class(row)
        if export := _EXPORTS.get(config.format):
            add_labels = begin(export.NAME, export.inspect, export.writer, classes, colors)

        any_labelled = False
        for job, outcome in outcomes:
            if export and job and outcome.output:
                try:
                    add_labels(job.image, job.name, png.read(outcome.output))
                    outcome = dataclasses.replace(outcome, output=config.output / export.NAME)
                except InputError as error:
                    outcome = Outcome(job.image, str(error))
            if add_image := tables.get("images.csv"):
                add_image(_row(outcome, config.output, classes))
            any_labelled |= outcome.output is not None
            yield outcome
        if not any_labelled:
            raise _NothingLabelled
        if config.format == "labelme":
            labelme.list_classes(config.output, classes, config.owner)


def _row(outcome: Outcome, folder: Path, classes: Sequence[str]) -> list[object]:
    output = outcome.output and outcome.output.relative_to(folder).as_posix()
    shares = [round(outcome.shares.get(name, 0), 6) if output else None for name in classes]
    figures = [outcome.width, outcome.height, outcome.confidence, *shares]
    return [str(outcome.image), output, *figures, outcome.error]


def _inspect_table(path: Path) -> Record | None:
    return {} if file_has_checksum(path, spreadsheets.ENDING) else None
