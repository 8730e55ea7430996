"""Which images to label, what to call each one's output, and what came of it."""

import hashlib
import os
import stat
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pyscene.data.tree import PICTURE_SUFFIXES, list_files
from pyscene.data.videos import VIDEO_SUFFIXES
from pyscene.errors import InputError
from pyscene.export import png, tiff, video
from pyscene.files import describe

OVERLAY = ".overlay.jpg"
_MASKS = {".png": png.inspect, ".tif": tiff.inspect}


class Job(NamedTuple):
    image: Path
    name: str
    """The output's path below the output folder, without an extension."""
    size: int
    """Of the image's file, in bytes."""
    place: str
    """A hash of the image's absolute path."""
    barred: tuple[str, ...] = ()
    """The extensions with which the output would be one of the inputs."""
    earlier: str = ""
    """The hash of the image's bytes that `images.csv` lists for this path alone."""
    contested: bool = False
    """Whether `images.csv` gives the name to another image whose outputs hold no source."""
    backup: str = ""
    """The folder below the output folder that keeps the results of other bytes at this path."""

    @property
    def is_video(self) -> bool:
        return self.image.suffix.lower() in VIDEO_SUFFIXES

    def owns(self, source: str, content: str) -> bool:
        """Whether an output with this source is of this image, whose bytes have the hash `content`.

        A source is `PLACE-CONTENT`. A moved image keeps its content. One that keeps only its place
        may have been edited or swapped, so its earlier outputs are backed up.
        """
        if not source:
            return not self.contested
        place, _, bytes_then = source.partition("-")
        return place == self.place or bytes_then in (content, self.earlier)


@dataclass(frozen=True)
class Outcome:
    """What came of one image.

    Attributes:
        image: Its path. Where a folder or a table is at fault, the path of that.
        error: A message that names the file and the cause, or None.
        output: The file that holds its labels. Without one, the members below are empty.
        reused: Whether that file was already there, from the same image and model.
        confidence: The mean over the labelled pixels.
        shares: Each class that the image shows, with its share of the labelled pixels.
        frame: Which page of a stack or frame of a video it is, from 0. None for a single picture.
        familiar: False if it is unlike all that the model was fitted on. None if that is unknown.
    """

    image: Path
    error: str | None = None
    output: Path | None = None
    reused: bool = False
    width: int | None = None
    height: int | None = None
    confidence: float | None = None
    shares: dict[str, float] = field(default_factory=dict)
    frame: int | None = None
    familiar: bool | None = None


class Entry(NamedTuple):
    """An outcome, with the output name and the source by which the tables and exports list it."""

    outcome: Outcome
    name: str = ""
    source: str = ""


def place_of(path: Path) -> str:
    return hashlib.sha256(bytes(path)).hexdigest()[:16]


def taken(path: Path, image: Path) -> InputError:
    return InputError(
        f"{image}: is not labelled, because {path} holds the result of another image of that name; "
        "choose another output folder, or name both folders in one command"
    )


def plan(
    inputs: Iterable[Path], output: Path, problems: dict[Path, str], videos: bool = False
) -> list[Job]:
    """A job for each file, and each picture or video in a folder. No two have the same name."""
    kinds = PICTURE_SUFFIXES | VIDEO_SUFFIXES if videos else PICTURE_SUFFIXES
    resolved = cache(Path.resolve)
    found: dict[str, Job] = {}  # by the image's place
    identities = set()
    for path in inputs:
        try:
            images = _images(path, output.resolve(), kinds, problems)
        except (InputError, OSError) as error:
            problems[path] = describe(error)
            continue
        for image, inside in images:
            try:
                status = image.stat()
                if not stat.S_ISREG(status.st_mode):
                    raise InputError(f"{image}: is not an ordinary file")
            except (InputError, OSError) as error:
                problems[image] = describe(error)
                continue
            identities.add((status.st_dev, status.st_ino))
            name, place = os.path.splitext(inside)[0], resolved(image.parent) / image.name  # noqa: PTH122
            found.setdefault(place.as_posix(), Job(image, name, status.st_size, place_of(place)))

    # Where names collide they grow: first by the extension, then by the folders above.
    while True:
        uses = Counter(_loosely(job) for job in found.values())
        clashing = {place: job for place, job in found.items() if uses[_loosely(job)] > 1}
        longer = {p: job._replace(name=_longer(p, job.name)) for p, job in clashing.items()}
        if longer == clashing:
            break
        found |= longer
    for place in clashing:
        image = found.pop(place).image
        problems[image] = f"{image}: its name differs from another's only in case"
    if not output.exists():
        return list(found.values())
    return [_with_bars(job, output, identities) for job in found.values()]


def chosen(jobs: list[Job], images: Iterable[Path], problems: dict[Path, str]) -> list[Job]:
    """The jobs of these images, with the names that they have among all."""
    resolved = cache(Path.resolve)
    wanted = {place_of(resolved(image.parent) / image.name): image for image in images}
    kept = [job for job in jobs if wanted.pop(job.place, None)]
    problems.update({image: f"{image}: is not among the inputs" for image in wanted.values()})
    return kept


def _images(
    path: Path, output: Path, kinds: frozenset[str], problems: dict[Path, str]
) -> list[tuple[Path, str]]:
    """The images that an input stands for, each with its path inside the input."""
    if path.exists() and not path.is_dir():
        return [(path, path.name)]
    files = [file for file in list_files(path, problems) if file.path.suffix.lower() in kinds]
    if not files and path.resolve() != output:
        raise InputError(f"{path}: holds no pictures")
    in_output = cache(lambda folder: folder.resolve().is_relative_to(output))
    # Earlier results are no input. They may lie among the photos, if the output folder holds both.
    is_shared = in_output(path)
    return [
        (file.location, str(file.path))
        for file in files
        if not in_output(file.location.parent) or (is_shared and not _is_result(file.location))
    ]


def _is_result(path: Path) -> bool:
    inspect = (_MASKS | {".mp4": video.inspect}).get(path.suffix)
    return bool(inspect and path.is_file() and inspect(path))


def _loosely(job: Job) -> str:
    """As file systems on Windows and macOS compare names. A video's name is that of a folder."""
    return unicodedata.normalize("NFC", job.name).casefold() + "/" * job.is_video


def _longer(place: str, name: str) -> str:
    above, parts = place.split("/")[1:], name.split("/")
    return "/".join(above[-len(parts) - (parts[-1] == above[-1]) :])


def _with_bars(job: Job, output: Path, inputs: set[tuple[int, int]]) -> Job:
    def is_input(suffix: str) -> bool:
        try:
            status = os.stat(f"{output}/{job.name}{suffix}")  # noqa: PTH116
        except OSError:
            return False
        return (status.st_dev, status.st_ino) in inputs

    return job._replace(barred=tuple(filter(is_input, [*_MASKS, OVERLAY])))
