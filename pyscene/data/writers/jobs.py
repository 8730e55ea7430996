"""Which images to label, and what to call each one's output."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from pyscene.data.tree import list_files, pictures
from pyscene.errors import InputError


class Job(NamedTuple):
    image: Path
    name: str  # the output's path below the output folder, without an extension

    @property
    def file_name(self) -> str:
        """The name with the image's own extension."""
        name = PurePosixPath(self.name)
        return str(name.with_name(self.image.name))


Write = Callable[[Job, np.ndarray], None]


def plan(inputs: Iterable[Path], output: Path, problems: list[str]) -> list[Job]:
    """A job for each file and each picture in a folder. No two jobs have the same name."""
    found: dict[Path, tuple[Path, str]] = {}
    for path in inputs:
        try:
            for image, inside in _images(path, output.resolve()):
                found.setdefault(image.parent.resolve() / image.name, (image, inside))
        except InputError as error:
            problems.append(str(error))

    # Where names collide they grow: first by the extension, then by the folders above.
    names = {place: os.path.splitext(inside)[0] for place, (_, inside) in found.items()}  # noqa: PTH122
    while True:
        uses = Counter(name.casefold() for name in names.values())
        longer = {p: _longer(p, name) for p, name in names.items() if uses[name.casefold()] > 1}
        if longer.items() <= names.items():
            break
        names |= longer
    problems += [
        f"{found[place][0]}: its name differs from another's only in case" for place in longer
    ]
    return [Job(found[place][0], name) for place, name in names.items() if place not in longer]


def _images(path: Path, output: Path) -> list[tuple[Path, str]]:
    if path.is_file():
        return [(path, path.name)]
    files = pictures(list_files(path))
    if path.resolve() in output.parents:  # earlier results are no input
        files = [file for file in files if output not in (path.resolve() / file.path).parents]
    if not files:
        raise InputError(f"{path}: holds no pictures")
    return [(file.location, str(file.path)) for file in files]


def _longer(place: Path, name: str) -> str:
    parts = name.split("/")
    depth = len(parts) + (parts[-1] == place.name)
    return "/".join(place.parts[1:][-depth:])


def keep_corrections(path: Path, is_untouched: Callable[[Path], bool]) -> None:
    """Refuse to replace a file unless it is just as pyscene wrote it."""
    if path.exists() and not is_untouched(path):
        raise InputError(
            f"{path}: is kept, because pyscene did not write it or it was changed since; "
            "move it, or choose another output folder"
        )
