"""Replace only what pyscene wrote, and nobody has changed since."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyscene.errors import InputError
from pyscene.files import atomic_write, scratch_path

Record = dict[str, Any]
Inspect = Callable[[Path], Record | None]


def read_record(path: Path, inspect: Inspect) -> Record:
    """The record in a file that may be replaced. An absent or empty file has an empty one."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return {}
    if not path.is_file() or (record := inspect(path)) is None:
        raise kept(path)
    return record


def kept(path: Path) -> InputError:
    return InputError(
        f"{path}: is kept, because pyscene did not write it or it was changed since; "
        "move it, or choose another output"
    )


@contextmanager
def replacing(path: Path, inspect: Inspect, owner: str = "") -> Iterator[Path]:
    """An `atomic_write` that looks at the old file last of all, since the block may take hours."""
    with atomic_write(path, owner) as temporary:
        yield temporary
        read_record(path, inspect)


@contextmanager
def updating(
    path: Path, inspect: Inspect, owner: str, merge: Callable[[Path, Path, Path], bool]
) -> Iterator[Path]:
    """Yield a path to write one run's part of a file that several runs share.

    `merge(old, new, target)` then writes both parts, or returns False if nothing of the old stays.
    """
    read_record(path, inspect)
    new = scratch_path(path.parent, owner, path.suffix)
    with atomic_write(path, owner) as temporary:
        try:
            new.touch(0o600)
            yield new
            while True:  # until no other run has ended meanwhile
                version = _version(path)
                read_record(path, inspect)
                if not (version and merge(path, new, temporary)):
                    shutil.copyfile(new, temporary)
                if _version(path) == version:
                    break
        finally:
            new.unlink(missing_ok=True)


def _version(path: Path) -> tuple[int, ...] | None:
    if not path.is_file() or not (status := path.stat()).st_size:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
