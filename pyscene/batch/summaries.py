"""The files that cover many images: the tables, and an export for COCO or CVAT.

A run updates its own images in them, and leaves those of earlier runs.
"""

import dataclasses
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pyscene.batch import tables
from pyscene.batch.jobs import Entry, Job, Outcome, taken
from pyscene.batch.outputs import OBJECTS, RunConfig
from pyscene.data import Color, spreadsheets
from pyscene.data.colors import to_hex
from pyscene.errors import InputError
from pyscene.export import coco, cvat, objects, png
from pyscene.export.overwrite import read_record, replacing, updating
from pyscene.files import atomic_write

_EXPORTS: dict[str, Any] = {"coco": coco, "cvat": cvat}


class _NothingLabelled(Exception):
    """Leaves the blocks without their files, so that no empty one replaces a full one."""


def summarise(
    config: RunConfig,
    classes: Sequence[str],
    colors: Sequence[Color],
    entries: Iterable[tuple[Job | None, Entry]],
) -> Iterator[Outcome]:
    """Pass the outcomes on, and write them down as they go by. The files appear at the end."""
    folder = config.output
    tried: set[str] = set()  # places
    labelled: dict[str, str] = {}  # each output name's source
    written: set[tuple[str, str]] = set()  # output names, with their suffixes

    def stays(row: tables.Row) -> bool:
        place, _, content = row["source"].partition("-")
        if place in tried or not (folder / row["output"]).exists():
            return False
        if (row["name"], Path(row["output"]).suffix) not in written:
            return True
        # Two copies of an image share an output. A copy that is gone has moved.
        return labelled[row["name"]].endswith(content) and Path(row["image"]).exists()

    def write_images() -> Any:
        merge = partial(tables.merge, stays=stays)
        path = files.enter_context(
            updating(folder / "images.csv", tables.inspect, config.owner, merge)
        )
        return files.enter_context(spreadsheets.writer(path, tables.header(classes)))

    def write_classes() -> None:
        read_record(folder / "classes.csv", tables.inspect)
        path = files.enter_context(replacing(folder / "classes.csv", tables.inspect, config.owner))
        with spreadsheets.writer(path, ["id", "name", "color"]) as add:
            for row in zip(range(len(classes)), classes, map(to_hex, colors), strict=True):
                add(row)

    with suppress(_NothingLabelled), ExitStack() as files:
        if config.format == "labelme":
            files.enter_context(_labelme_list(config, classes))
        writers = {"images.csv": write_images}
        if config.format == "png":  # the other formats have class tables of their own
            writers["classes.csv"] = write_classes
        if config.objects or tables.is_ours(folder / objects.NAME):
            writers[objects.NAME] = lambda: files.enter_context(_objects(config))
        adders = {}
        for name, begin in writers.items():
            try:
                adders[name] = begin()
            except InputError as error:  # the masks are still worth having
                yield Outcome(folder / name, str(error))
        if export := _EXPORTS.get(config.format):
            add_to_export = files.enter_context(_export(export, config, classes, colors, labelled))

        for job, entry in entries:
            if export and job and entry.outcome.output:
                entry = entry._replace(outcome=add_to_export(job, entry))
            if job:
                tried.add(job.place)
            if entry.outcome.output:
                labelled[entry.name] = entry.source
                written.add((entry.name, entry.outcome.output.suffix))
            if add_image := adders.get("images.csv"):
                add_image(tables.row(entry, folder, classes, config.digest[:16]))
            if entry.outcome.output and (add_objects := adders.get(objects.NAME)):
                add_objects(entry)
            yield entry.outcome
        if not labelled:
            raise _NothingLabelled


@contextmanager
def _export(
    export: Any,
    config: RunConfig,
    classes: Sequence[str],
    colors: Sequence[Color],
    labelled: dict[str, str],
) -> Iterator[Callable[[Job, Entry], Outcome]]:
    """Yield a function that copies an image's hidden mask into `coco.json` or `cvat.zip`."""
    path, latest, is_merged = config.output / export.NAME, config.output / cvat.LATEST, False

    def merge(old: Path, new: Path, target: Path) -> bool:
        nonlocal is_merged
        places = {source.partition("-")[0] for source in labelled.values()}
        names = {
            name
            for name, source in export.sources(old).items()
            if name not in labelled and source.partition("-")[0] not in places
        }
        if is_merged := bool(names):
            export.merge(old, new, target, names)
        if is_merged and export is cvat:
            with replacing(latest, cvat.inspect, config.owner) as temporary:
                shutil.copyfile(new, temporary)
        return is_merged

    def add(job: Job, entry: Entry) -> Outcome:
        outcome, name, source = entry
        file_name = job.image.name if outcome.frame is None else f"{Path(name).name}.png"
        try:
            if name in earlier and not job.owns(earlier[name], source.partition("-")[2]):
                raise taken(path, job.image)
            write(file_name, name, source, png.read(config.hidden(f"{name}.png")))
        except InputError as error:
            return Outcome(job.image, str(error), frame=outcome.frame)
        return dataclasses.replace(outcome, output=path)

    if export is cvat:
        read_record(latest, cvat.inspect)
    with updating(path, export.inspect, config.owner, merge) as temporary:
        earlier = export.sources(path) if path.exists() and path.stat().st_size else {}
        with export.writer(temporary, classes, colors) as write:
            yield add
    if export is cvat and not is_merged and cvat.inspect(latest) is not None:
        latest.unlink(missing_ok=True)


@contextmanager
def _objects(config: RunConfig) -> Iterator[Callable[[Entry], None]]:
    """Yield a function that copies an image's hidden measurements into `objects.csv`.

    A run that measures nothing only drops the rows of the images that it labels anew.
    """
    path, names, places = config.output / objects.NAME, set[str](), set[str]()

    def stays(row: tables.Row) -> bool:
        return row["name"] not in names and row["source"].partition("-")[0] not in places

    def add(entry: Entry) -> None:
        outcome, name, source = entry
        hidden = config.hidden(name + OBJECTS)
        if config.objects or not (outcome.reused or hidden.exists()):
            names.add(name)
            places.add(source.partition("-")[0])
        if config.objects and hidden.exists():
            for row in json.loads(hidden.read_bytes())["rows"]:
                write([str(outcome.image), outcome.frame, *row, name, source])

    with (
        updating(path, tables.inspect, config.owner, partial(tables.merge, stays=stays)) as new,
        spreadsheets.writer(new, ["image", "frame", *objects.FIGURES, "name", "source"]) as write,
    ):
        yield add
    if not config.objects and not next(spreadsheets.read_rows(path), None):
        path.unlink()


@contextmanager
def _labelme_list(config: RunConfig, classes: Sequence[str]) -> Iterator[None]:
    """`labels.txt` has no room for a checksum. It is ours while it agrees with `images.csv`."""
    path, table = config.output / "labels.txt", config.output / "images.csv"

    def text(names: Iterable[str]) -> bytes:
        return "".join(f"{name}\n" for name in names).encode()

    ours = text(tables.listed_classes(table))
    yield
    if not path.exists() or path.read_bytes() == ours:
        with atomic_write(path, config.owner) as temporary:
            temporary.write_bytes(text(tables.listed_classes(table) or classes))
