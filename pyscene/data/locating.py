"""The files that a user means by a dataset's path, by `--images` and by `--masks`."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePath, PurePosixPath

from pyscene.data import vectors
from pyscene.data.images import count_pages
from pyscene.data.pairing import under
from pyscene.data.splits import IMAGE_FOLDERS, MASK_FOLDERS, split_of
from pyscene.data.tree import File, list_files, pictures, safe_path
from pyscene.data.videos import VIDEO_SUFFIXES
from pyscene.errors import InputError
from pyscene.files import StrPath

_SINGLE_FILES = (".json", ".xml", ".yaml", ".yml", *vectors.SUFFIXES)
_NUMBERED = re.compile(r"0000|frame_[0-9]{6,7}")


def locate(
    path: StrPath, images: StrPath | None, masks: StrPath | None
) -> tuple[list[File], list[File] | None, list[File] | None]:
    """The dataset's files, and the pictures in each folder that is given."""
    is_one_file = str(path).lower().endswith(_SINGLE_FILES)
    files = _with_its_pictures(Path(path)) if is_one_file else list_files(path)
    given = _pictures_in(images, files), _pictures_in(masks, files)
    numbered = _numbered([*chain(files, *filter(None, given))])
    images_in, masks_in = (found and pictures(_as_pages(found, numbered)) for found in given)
    return _as_pages(_unwrapped(files), numbered), images_in, masks_in


def _numbered(files: list[File]) -> dict[str, set[str]]:
    """For each NAME, which of `NAME/0000` and `NAME/frame_NNNNNN` there are, as `label` writes."""
    paths: list[PurePath] = [file.location for file in files]
    for file in (file for file in files if file.name == "coco.json"):
        with suppress(InputError), file.expecting("COCO"):  # its reader reports that
            paths += [safe_path(image["file_name"]) for image in file.read_json()["images"]]
    numbered = defaultdict(set)
    for path in paths:
        if _NUMBERED.fullmatch(path.stem):
            numbered[path.parent.name].add(path.stem)
    return numbered


def _as_pages(files: list[File], numbered: dict[str, set[str]]) -> list[File]:
    """A file for each page of the stacks, and each frame of the videos, that are `numbered`."""

    def pages(file: File) -> list[File]:
        folder = file.path if file.path.name in numbered else file.path.with_suffix("")
        stems, numbers = sorted(numbered.get(folder.name, ())), {}
        if _is_video(file):
            if len(files) == 1 and not stems:  # CVAT's exports do not name the video
                stems = sorted(set().union(*numbered.values()))
            numbers = {stem: int(stem[6:]) for stem in stems if stem != "0000"}
        elif "0000" in stems and pictures([file]):
            with suppress(InputError):  # it is reported when it is read
                count = count_pages(file)
                numbers = {f"{page:04}": page for page in range(count) if count > 1}
        return [replace(file, path=folder / f"{s}.png", page=n) for s, n in numbers.items()]

    return [page for file in files for page in pages(file) or [file]] if numbered else files


def _media(files: list[File]) -> list[File]:
    return [file for file in files if _is_video(file) or pictures([file])]


def _is_video(file: File) -> bool:
    return file.path.suffix.lower() in VIDEO_SUFFIXES and not file.member


def _with_its_pictures(annotation: Path) -> list[File]:
    """One annotation file among several, with the files around it that it may need."""
    if not annotation.is_file():
        raise InputError(f"{annotation}: no such file")
    folder = annotation.parent
    files = list_files(folder.parent if folder.name.lower() in MASK_FOLDERS else folder)
    stem, is_yolo = annotation.with_suffix(""), annotation.suffix.lower() in (".yaml", ".yml")

    def belongs(file: File) -> bool:
        is_part = file.location.with_suffix("") == stem and not file.name.endswith(_SINGLE_FILES)
        return file.location == annotation or (file.name.endswith(".txt") if is_yolo else is_part)

    return [file for file in files if pictures([file]) or belongs(file)]


def _unwrapped(files: list[File]) -> list[File]:
    """Drop the folder that zipping puts around everything, so that names do not depend on it."""
    meaningful = {*IMAGE_FOLDERS, *MASK_FOLDERS, "segmentationclass", "semanticlabels"}
    while len(tops := {file.path.parts[:-1][:1] for file in files}) == 1 and (top := tops.pop()):
        if top[0].lower() in meaningful or split_of(top):
            break
        files = [replace(file, path=file.path.relative_to(top[0])) for file in files]
    return files


def _pictures_in(folder: StrPath | None, files: list[File]) -> list[File] | None:
    """The pictures and videos in a folder, named from the dataset's root or else from here."""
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
        within = under(_unwrapped(files), [str(inner).lower()])
        inside = [replace(f, path=PurePosixPath(name + f.path.suffix)) for name, f in within]
    if not inside and Path(folder).is_file() and _media([File.at(folder)]):
        return [File.at(folder)]
    if found := _media(list(dict.fromkeys(inside)) or list_files(folder)):
        return found
    raise InputError(f"{folder}: holds no pictures")
