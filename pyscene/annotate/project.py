"""The two folders: which images there are, their classes, and where their masks lie."""

import json
import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyscene.annotate import storage
from pyscene.annotate.annotation import Annotation
from pyscene.annotate.storage import UNLABELLED
from pyscene.batch.jobs import plan
from pyscene.data import Dataset, align_classes, match_classes, palette
from pyscene.data.colors import BLACK, class_colors, from_hex, to_hex
from pyscene.data.dataset import Entry
from pyscene.data.matching import settle_doubt
from pyscene.data.names import means_unlabelled, tidy
from pyscene.data.opening import read_dataset
from pyscene.data.tables import find_table
from pyscene.data.tree import File, list_files, pictures
from pyscene.errors import InputError

if TYPE_CHECKING:
    from pyscene import Model

FORMAT_KEY, FORMAT = "pyscene-annotate", 1
MAX_NAME = 100


class Class(NamedTuple):
    name: str
    color: str
    """#rrggbb"""
    origin: str = ""
    """Its name in the model that it came from, which a new name leaves as it is."""


class Project:
    """Opening one changes nothing. Images go by their index in `images`.

    Attributes:
        images: The path of each.
        names: The path of each one's mask below the masks' folder, without the extension.
        model_ids: The class here of each of the model's.
        notes: What was left out, and why.
    """

    def __init__(self, folder: Path, output: Path, model: "Model | None" = None) -> None:
        self.folder, self.output = folder.resolve(), output.resolve()
        if not folder.is_dir():
            raise InputError(f"{folder}: is not a folder")
        if self.folder == self.output or output.is_file():
            raise InputError(f"{output}: name a folder of its own for the masks")
        self.private, self.table = self.output / ".annotate", self.output / "classes.json"
        self.predictions = self.output.with_name(f"{self.output.name}-predicted")
        inner = self.output / "masks"
        self.masks = inner if inner.is_dir() and inner != self.folder else self.output
        self._list_images()
        self._finish_moves()
        self._foreign: dict[int, Entry] = {}
        self._is_ours = self._has_own_table()
        self.classes = self._read_table() if self._is_ours else self._find_masks(model)
        self.model_ids: list[int] = []
        if model:
            self._add_classes_of(model)
        if len(self.classes) > UNLABELLED:
            raise InputError(f"{len(self.classes)} classes is over the limit of {UNLABELLED}.")
        self._saved = self.classes if self._is_ours and not model else ()

    @property
    def colors(self) -> list[str]:
        return [one.color for one in self.classes]

    def image(self, index: int) -> Path:
        """Checked each time, since a file can be swapped for a link."""
        if not (path := self.images[index]).resolve().is_relative_to(self.folder):
            raise InputError(f"{path}: links to a file outside {self.folder}, so it is left out")
        return path

    def mask_path(self, index: int) -> Path:
        return self.masks / f"{self.names[index]}.png"

    def labelled(self) -> list[int]:
        indices = range(len(self.images))
        return [i for i in indices if i in self._foreign or self.mask_path(i).exists()]

    def stamp(self, index: int) -> tuple[int, ...]:
        """It changes whenever the mask's file does."""
        with suppress(FileNotFoundError):
            status = self.mask_path(index).stat()
            return status.st_ino, status.st_mtime_ns, status.st_size
        return ()

    def annotation(self, index: int, shape: tuple[int, int] | None = None) -> Annotation:
        """`shape` is the image's. Without it, the image must have a mask."""
        path = self.mask_path(index)
        if not path.resolve().is_relative_to(self.output):
            raise InputError(f"{path}: links to a file outside {self.output}")
        if entry := self._foreign.get(index):
            mask = (entry.labels(shape) if shape else entry.read().labels).astype(np.uint8)
        elif shape and not path.exists():
            mask = np.full(shape, UNLABELLED, np.uint8)
        else:
            mask = storage.read_ids(path)
        if shape and mask.shape != shape:
            sizes = ["×".join(map(str, size[::-1])) for size in (mask.shape, shape)]
            raise InputError(f"{path}: is {sizes[0]}, but its image is {sizes[1]}")
        if (highest := int((mask + np.uint8(1)).max()) - 1) >= len(self.classes):
            raise InputError(f"{path}: holds the id {highest}, which {self.table} does not name")
        return Annotation.of(path, self.private / "history" / self.names[index], mask)

    def dataset(self, names: Sequence[str]) -> Dataset:
        """The labelled images, with these names for the classes."""

        def entry(index: int) -> Entry:
            def labels(shape: tuple[int, int]) -> np.ndarray:
                return (self.annotation(index, shape).mask + np.uint8(1)).astype(np.int16) - 1

            image, mask = File.at(self.image(index)), File.at(self.mask_path(index))
            return Entry(self.names[index], image, labels, mask)

        entries, colors = list(map(entry, self.labelled())), tuple(map(from_hex, self.colors))
        return Dataset("images and masks", tuple(names), colors, entries, "255")

    def set_class(self, index: int, name: str, color: str | None) -> None:
        """Change a class, or add one if `index` is their number."""
        name, others = tidy(name), self.classes[:index] + self.classes[index + 1 :]
        if not 0 < len(name) <= MAX_NAME or not name.isprintable():
            raise InputError(f"A class's name is 1 to {MAX_NAME} printable characters.")
        if means_unlabelled(name):
            raise InputError(f"“{name}” stands for pixels without a class. Choose another name.")
        if name.casefold() in {other.name.casefold() for other in others}:
            raise InputError(f"There is a class “{name}” already.")
        color = _new_color(name, self.colors) if color is None else color
        if not re.fullmatch("#[0-9a-f]{6}", color):
            raise InputError(f"A colour is written like #2f7de1, not {color!r}.")
        if index >= UNLABELLED:
            raise InputError(f"The limit is {UNLABELLED} classes.")
        changed = Class(name, color, *(one.origin for one in self.classes[index : index + 1]))
        self.save((*self.classes[:index], changed, *self.classes[index + 1 :]))

    def save(self, classes: tuple[Class, ...] | None = None) -> None:
        """Write the class table. It comes before any mask, which means nothing without it."""
        if (classes := classes or self.classes) == self._saved:
            return
        names = [*enumerate(one.name for one in classes), (UNLABELLED, "unlabelled")]
        # The colours stand apart, so that readers go by the masks' ids whatever their palettes.
        table = {
            FORMAT_KEY: FORMAT,
            "classes": [{"id": id_, "name": name} for id_, name in names],
            "swatches": [one.color for one in classes],
            "origins": [one.origin for one in classes],
        }
        # A table with a name like "a.png" in it would be taken for a list of images.
        content = json.dumps(table, indent=2).replace(".", "\\u002e").encode() + b"\n"
        if self._is_ours:
            storage.write(self.table, content)
        else:
            self._take_over(content)
        self.classes = self._saved = classes

    def _list_images(self) -> None:
        problems: dict[Path, str] = {}
        jobs = plan([self.folder], self.output, problems)
        jobs = [job for job in jobs if not job.image.is_relative_to(self.predictions)]
        for job in jobs:
            if not job.image.resolve().is_relative_to(self.folder):
                problems[job.image] = f"{job.image}: links to a file outside {self.folder}"
            elif (self.masks / f"{job.name}.png").is_relative_to(self.folder) and (
                self.folder.is_relative_to(self.output)
            ):
                problems[job.image] = f"{job.image}: its mask would lie among the images"
        jobs = [job for job in jobs if job.image not in problems]
        if not jobs:
            raise InputError(next(iter(problems.values()), f"{self.folder}: holds no pictures"))
        self.images, self.names = [job.image for job in jobs], [job.name for job in jobs]
        self.notes = list(problems.values())

    def _has_own_table(self) -> bool:
        return self.table.is_file() and FORMAT_KEY.encode() in self.table.read_bytes()

    def _read_table(self) -> tuple[Class, ...]:
        with (file := File.at(self.table)).expecting("as a table of pyscene annotate"):
            table = file.read_json()
            if table[FORMAT_KEY] > FORMAT:
                raise InputError(f"{self.output}: was made by a later pyscene; upgrade to open it")
            rows = [row for row in table["classes"] if row["id"] != UNLABELLED]
            if [row["id"] for row in rows] != list(range(len(rows))):
                raise ValueError("its ids must count from 0")
            parts = zip(rows, table["swatches"], table["origins"], strict=True)
            return tuple(Class(tidy(r["name"]), to_hex(from_hex(c)), o) for r, c, o in parts)

    def _own_files(self) -> list[File]:
        files = list_files(self.output) if self.output.exists() else []
        images = {path.resolve() for path in self.images}
        return [file for file in files if file.location.resolve() not in images]

    def _find_masks(self, model: "Model | None") -> tuple[Class, ...]:
        """Read what another tool left in the output folder, as `fit` would."""
        if not pictures(files := self._own_files()):
            rows = table.rows if (table := find_table(files)) else ()
            names = dict.fromkeys(row.name for row in rows if not means_unlabelled(row.name))
            return tuple(map(Class, names, map(to_hex, palette(len(names)))))
        try:
            data = read_dataset(self.output, images=self.folder, layout="folders")
            data = settle_doubt(data, model.classes) if model else data
            if data.problems:
                raise InputError(data.problems[0])
        except InputError as error:
            raise InputError(
                f"{self.output}: holds pictures that cannot be read as masks of {self.folder}. "
                f"Mend them, or name another folder.\n{error}"
            ) from error
        data = align_classes(data, model.classes, model.colors) if model else data
        indices = {str(path): index for index, path in enumerate(self.images)}
        for entry in data.entries:
            if (index := indices.get(str(entry.image))) is not None and entry.page is None:
                self._foreign[index] = entry
        if len(self._foreign) != len(pictures(files)):
            raise InputError(
                f"{self.output}: holds pictures that are not each the mask of one image in "
                f"{self.folder}. Move them away, or name another folder."
            )
        return tuple(map(Class, data.classes, map(to_hex, data.colors)))

    def _add_classes_of(self, model: "Model") -> None:
        classes = list(self.classes)
        by_origin = match_classes(model.classes, [one.origin for one in classes])
        by_name = match_classes(model.classes, [one.name for one in classes])
        for name, color, *found in zip(
            model.classes, model.colors, by_origin, by_name, strict=True
        ):
            index = next((i for i in found if i >= 0 and i not in self.model_ids), len(classes))
            if index == len(classes):
                classes.append(Class(name, to_hex(color)))
            classes[index] = classes[index]._replace(origin=name)
            self.model_ids.append(index)
        self.classes = tuple(classes)

    def _take_over(self, table: bytes) -> None:
        """Bring the folder into one coding. What has to go is kept in `originals`.

        The moves are written down before the first is made, so that a restart can finish them.
        """
        self._finish_moves()  # of an attempt that failed half way
        staged, away, into = self.private / "converted", [], []
        if not self._has_own_table():
            for index, entry in self._foreign.items():
                mask, target = self.annotation(index).mask, self.mask_path(index)
                with suppress(InputError):
                    if np.array_equal(storage.read_ids(target), mask):
                        continue
                storage.write_ids(staged / f"{index}.png", mask, self.colors)
                away.append(Path(str(entry.annotation)))
                into.append((staged / f"{index}.png", target))
            away += [file.location for file in self._own_files() if find_table([file])]
        away += [self.table] * (self.table.exists() and self.table not in away)
        storage.write(staged / self.table.name, table)
        kept = self.private / "originals"
        while kept.exists():
            kept = kept / "later"
        moves = [(path, kept / path.relative_to(self.output)) for path in away]
        moves += [*into, (staged / self.table.name, self.table)]
        names = [[str(path.relative_to(self.output)) for path in move] for move in moves]
        storage.write(self.private / "moves.json", json.dumps(names).encode())
        self._finish_moves()
        self._foreign, self._is_ours = {}, True
        if not (self.folder.is_relative_to(self.output) or self.output.is_relative_to(self.folder)):
            with suppress(OSError):  # without the link, readers take --images
                (self.output / "images").symlink_to(os.path.relpath(self.folder, self.output))

    def _finish_moves(self) -> None:
        if not (listing := self.private / "moves.json").exists():
            return
        for names in json.loads(listing.read_bytes()):
            source, target = (self.output / name for name in names)
            if not all(
                path.parent.resolve().is_relative_to(self.output) for path in (source, target)
            ):
                raise InputError(f"{listing}: names a file outside {self.output}")
            if not target.exists():
                storage.make_folder(target.parent)
                source.rename(target)
                storage.sync_folder(target.parent)
        listing.unlink()
        with suppress(OSError):
            (self.private / "converted").rmdir()


def _new_color(name: str, colors: Sequence[str]) -> str:
    """The class's natural colour, such as blue for the sky, unless it is grey or taken."""
    taken, (natural,) = list(map(from_hex, colors)), class_colors([name])
    is_clear = all(math.dist(natural, other) > 60 for other in [*taken, BLACK])
    is_clear &= max(natural) - min(natural) > 40  # a grey tint cannot be seen on a grey road
    return to_hex(natural if is_clear else palette(1, taken)[0])
