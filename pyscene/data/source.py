"""What a layout's reader is given: the files that were found, and what the user said of them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pyscene.data.pairing import Named, named, under
from pyscene.data.tree import File, pictures
from pyscene.errors import InputError


@dataclass(frozen=True)
class Source:
    files: list[File]
    images: list[File] | None = None
    classes: Any = None

    def find(self, *names: str) -> list[File]:
        return [file for file in self.files if file.name in names]

    def images_under(self, folders: Collection[str]) -> Named:
        """The images that the user named, or else those in the layout's own `folders`."""
        return named(self.images) if self.images else under(pictures(self.files), folders)

    def refuse(self, layout: str, option: str) -> None:
        if getattr(self, option):
            raise InputError(f"--{option} does not apply to {layout}, which fixes its own")
