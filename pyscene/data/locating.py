"""The files that a user means by a dataset's path, by `--images` and by `--masks`."""

from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePosixPath

from pyscene.data import vectors
from pyscene.data.images import count_pages
from pyscene.data.pairing import name_within
from pyscene.data.splits import IMAGE_FOLDERS, MASK_FOLDERS, split_of
from pyscene.data.tree import File, list_files, pictures
from pyscene.errors import InputError
from pyscene.files import StrPath

_SINGLE_FILES = (".json", ".xml", ".yaml", ".yml", *vectors.SUFFIXES)


def locate(
    path: StrPath, images: StrPath | None, masks: StrPath | None
) -> tuple[list[File], list[File] | None, list[File] | None]:
    """The dataset's files, and the pictures in each folder that is given."""
    is_one_file = str(path).lower().endswith(_SINGLE_FILES)
    files = _with_its_pictures(Path(path)) if is_one_file else list_files(path)
    given = _pictures_in(images, files), _pictures_in(masks, files)
    every = chain(files, *filter(None, given))
    paged = {file.location.parent.name for file in every if file.path.stem == "0000"}
    images_in, masks_in = (found and _as_pages(found, paged) for found in given)
    return _as_pages(_unwrapped(files), paged), images_in, masks_in


def _as_pages(files: list[File], paged: set[str]) -> list[File]:
    """A file for each page of the stacks whose partners are numbered from 0, as `label` writes."""
    counts = {}
    for file in pictures([file for file in files if file.path.stem in paged]):
        with suppress(InputError):  # it is reported when it is read
            counts[file] = count_pages(file)
    return [
        replace(file, path=file.path.with_suffix("") / f"{page:04}{file.path.suffix}", page=page)
        if counts.get(file, 1) > 1
        else file
        for file in files
        for page in range(counts.get(file, 1))
    ]


def _with_its_pictures(annotation: Path) -> list[File]:
    """One annotation file among several, with the files around it that it may need."""
    if not annotation.is_file():
        raise InputError(f"{annotation}: no such file")
    folder = annotation.parent
    files = list_files(folder.parent if folder.name.lower() in MASK_FOLDERS else folder)
    if annotation.suffix.lower() in (".yaml", ".yml"):
        return pictures(files) + [
            f for f in files if f.location == annotation or f.name.endswith(".txt")
        ]
    stem = annotation.with_suffix("")
    parts = [f for f in files if f.location.with_suffix("") == stem and not pictures([f])]
    return pictures(files) + [
        f for f in parts if f.location == annotation or not f.name.endswith(_SINGLE_FILES)
    ]


def _unwrapped(files: list[File]) -> list[File]:
    """Drop the folder that zipping puts around everything, so that names do not depend on it."""
    meaningful = {*IMAGE_FOLDERS, *MASK_FOLDERS, "segmentationclass", "semanticlabels"}
    while len(tops := {file.path.parts[:-1][:1] for file in files}) == 1 and (top := tops.pop()):
        if top[0].lower() in meaningful or split_of(top):
            break
        files = [replace(file, path=file.path.relative_to(top[0])) for file in files]
    return files


def _pictures_in(folder: StrPath | None, files: list[File]) -> list[File] | None:
    """The pictures in a folder that is named from the dataset's root, or else from here."""
    if folder is None:
        return None
    inner = PurePosixPath(Path(folder).as_posix())
    inside = [
        replace(file, path=file.path.relative_to(inner))
        for view in (files, _unwrapped(files))
        for file in view
        if inner in file.path.parents and inner.parts
    ]
    if not inside and not Path(folder).exists():  # one of that name in each split
        inside = [
            replace(
                file, path=PurePosixPath(name_within(file, [str(inner).lower()]) + file.path.suffix)
            )
            for file in _unwrapped(files)
            if str(inner).lower() in file.folders
        ]
    if not inside and Path(folder).is_file() and pictures([File.at(folder)]):
        return [File.at(folder)]
    if found := pictures(list(dict.fromkeys(inside)) or list_files(folder)):
        return found
    raise InputError(f"{folder}: holds no pictures")
