"""The files of a dataset, whether they lie in a folder or in an archive."""

import json
import os
import re
import shutil
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, Any

from pyscene.data.limits import MAX_FILE_BYTES, MAX_TABLE_BYTES, MAX_TAR_BYTES
from pyscene.data.splits import IMAGE_FOLDERS, MASK_FOLDERS
from pyscene.errors import InputError
from pyscene.files import StrPath

_PICTURE_KINDS = "jpg jpeg jfif mpo png tif tiff gtif gtiff bmp webp gif ppm pgm avif heic"
PICTURE_SUFFIXES = frozenset(f".{kind}" for kind in _PICTURE_KINDS.split())
# What file managers, editors and pyscene itself leave among users' files.
_STRAY = re.compile(
    r"\.[^.].*|__macosx|@eadir|thumbs\.db|pyscene-check\.jpg|replaced-\d{8}-[\d.]{10}"
    r"|.*\.(overlay\.(jpg|mp4)|confidence\.(png|tif))",
    re.I,
)
_ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError)


@dataclass(frozen=True)
class File:
    """One file, known by its `path` inside the dataset and printed as its whole location."""

    path: PurePosixPath
    location: Path
    member: tuple[zipfile.ZipFile, zipfile.ZipInfo] | None = field(default=None, compare=False)
    page: int | None = None  # if it stands for one page of a stack

    @classmethod
    def at(cls, path: StrPath) -> "File":
        return cls(PurePosixPath(Path(path).name), Path(path))

    def __str__(self) -> str:
        return str(self.location) if self.page is None else f"{self.location}, page {self.page}"

    @property
    def name(self) -> str:
        """The file's name in lower case, for matching."""
        return self.path.name.lower()

    @property
    def folders(self) -> tuple[str, ...]:
        """The folders above the file in lower case, for matching."""
        return tuple(part.lower() for part in self.path.parts[:-1])

    @property
    def version(self) -> tuple["File", object]:
        """The whole file, and what changes if its content does: a key for caches."""
        status = None if self.member else self.location.stat()
        stamp = (status.st_ino, status.st_size, status.st_ctime_ns) if status else self.member
        return File(PurePosixPath(), self.location, self.member), stamp

    def open(self) -> IO[bytes]:
        return self.member[0].open(self.member[1]) if self.member else self.location.open("rb")

    def read_again(self) -> bytes:
        """A stack and its masks are opened once for each page, but read only once."""
        return _kept_bytes(*self.version)

    def read_bytes(self, limit: int = MAX_FILE_BYTES) -> bytes:
        try:
            size = self.member[1].file_size if self.member else self.location.stat().st_size
            if size > limit:
                raise InputError(f"{self}: {size:,} bytes is over the limit of {limit:,}")
            with self.open() as stream:
                return stream.read(size if self.member else -1)
        except (OSError, *_ARCHIVE_ERRORS) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"{self}: cannot be read ({reason})") from error

    def read_lines(self, limit: int = MAX_FILE_BYTES) -> list[str]:
        """Every line, blank ones too, without the spaces around it."""
        try:
            text = self.read_bytes(limit).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"{self}: is not UTF-8 text; save it again as UTF-8") from error
        return [line.strip() for line in text.splitlines()]

    @contextmanager
    def expecting(self, what: str) -> Iterator[None]:
        """Report a missing field or a value of the wrong kind as a fault of this file."""
        try:
            yield
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"{self}: is not valid {what}: {error} is missing") from error
        except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
            raise InputError(f"{self}: is not valid {what} ({error})") from error

    def read_json(self, limit: int = MAX_FILE_BYTES, key: Callable[[str], str] = str.lower) -> Any:
        """The parsed document. Its keys are trimmed, and by default put in lower case."""
        content = self.read_bytes(limit)
        try:
            return json.loads(
                content, object_pairs_hook=lambda pairs: {key(k.strip()): v for k, v in pairs}
            )
        except UnicodeDecodeError as error:
            raise InputError(f"{self}: is not UTF-8 text; save it again as UTF-8") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self}: is not valid JSON ({error})") from error

    def read_yaml(self) -> Any:
        """The parsed document, with every value as text, so that a class may be called `no`."""
        import yaml

        content = self.read_bytes(MAX_TABLE_BYTES)
        try:
            if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(content)):
                raise InputError(f"{self}: has an alias; write its value out")  # they can nest
            return yaml.load(content, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{self}: is not valid YAML ({error})") from error


@lru_cache(maxsize=2)
def _kept_bytes(file: File, _stamp: object) -> bytes:
    return file.read_bytes()


def list_files(path: StrPath, unreadable: dict[Path, str] | None = None) -> list[File]:
    """The files in a folder, zip or tar file and all its subfolders, sorted, without strays.

    A folder that cannot be read is an error, or else an entry in `unreadable`.
    """
    root = Path(path)
    if not root.exists():
        raise InputError(f"{root}: no such file or folder")
    files = _in_folder(root, unreadable) if root.is_dir() else _in_archive(root)
    return sorted(
        (file for file in files if not any(map(_STRAY.fullmatch, file.path.parts))),
        key=lambda file: file.path.parts,
    )


def pictures(files: list[File]) -> list[File]:
    return [file for file in files if file.path.suffix.lower() in PICTURE_SUFFIXES]


def _in_folder(root: Path, unreadable: dict[Path, str] | None) -> Iterator[File]:
    def refuse(error: OSError) -> None:
        message = f"{error.filename}: cannot be read ({error.strerror})"
        if unreadable is None:
            raise InputError(message)
        unreadable[Path(error.filename)] = message

    # Links wait until all real folders are listed, so that a folder keeps its own name.
    waiting, listed, followed = deque([root]), set[Path](), set[Path]()
    top_folder = root.resolve()
    while waiting:
        start = waiting.popleft()
        target, link = start.resolve(), start.parent.resolve() / start.name
        leads_back = start != root and target in (*link.parents, top_folder, *top_folder.parents)
        # Splits may each link to one pool of images, which their masks then pair with.
        is_shared = start.name.lower() in IMAGE_FOLDERS + MASK_FOLDERS and link not in followed
        if leads_back or (target in listed and not is_shared):
            continue
        followed.add(link)
        for top, subfolders, names in os.walk(start, onerror=refuse):
            folder = Path(top)
            listed.add(real := target / folder.relative_to(start))
            subfolders[:] = sorted(
                name
                for name in subfolders
                if not _STRAY.fullmatch(name) and (real / name not in listed or is_shared)
            )
            waiting += [folder / name for name in subfolders if (folder / name).is_symlink()]
            inside = PurePosixPath(*folder.relative_to(root).parts)
            yield from (File(inside / name, folder / name) for name in names)


def _in_archive(root: Path) -> Iterator[File]:
    is_tar = root.name.lower().endswith((".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"))
    try:
        archive = _repacked(root) if is_tar else zipfile.ZipFile(root)
    except (OSError, *_ARCHIVE_ERRORS) as error:
        raise InputError(f"{root}: is neither a folder nor a readable archive ({error})") from error
    for info in archive.infolist():
        if not info.filename.endswith(("/", "\\")):
            path = safe_path(info.filename)
            yield File(path, root / path, (archive, info))


def _repacked(path: Path) -> zipfile.ZipFile:
    """A tar file's content as a nameless temporary zip, which can be read in any order."""
    store = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the archive)
    with tarfile.open(path) as source, zipfile.ZipFile(store, "w") as target:
        for member in source:
            if store.tell() + member.size > MAX_TAR_BYTES:
                raise InputError(f"{path}: holds over {MAX_TAR_BYTES >> 30} GiB; unpack it first")
            if member.isfile() and (content := source.extractfile(member)):
                with target.open(member.name, "w", force_zip64=True) as copy:
                    shutil.copyfileobj(content, copy)
    archive = zipfile.ZipFile(store)
    weakref.finalize(archive, store.close)
    return archive


def safe_path(text: str) -> PurePosixPath:
    """A path from an archive or an annotation, with any drive, root and `..` taken out."""
    parts = re.split(r"[/\\]", re.sub(r"^[A-Za-z]:(?=[/\\])", "", text.strip()))
    return PurePosixPath(*(part for part in parts if part != ".."))
