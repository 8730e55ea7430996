"""Write files so that they appear whole or not at all, and leave nothing else behind."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pyscene.errors import InputError

StrPath = str | os.PathLike[str]

_PREFIX = ".pyscene-"  # hidden, so that readers pass over it


@contextmanager
def atomic_write(path: StrPath, owner: str = "") -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it over `path` if the block succeeds.

    With an `owner` from `claim`, the temporary is removed even after the process is killed.
    """
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = scratch_path(target.parent, owner, target.suffix)  # some writers go by the suffix
    try:
        yield temporary
        temporary.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = str(target)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Find out before the work, and not after it, that a file cannot be written."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name a file to write")
    try:
        existing = next(folder for folder in path.absolute().parents if folder.exists())
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror})") from error


def describe(error: object, path: Path | None = None) -> str:
    """An error's message. That of the system is put as the file's name, then the cause."""
    if isinstance(error, OSError) and (name := error.filename2 or error.filename or path):
        return f"{name}: {error.strerror or error}"
    return str(error)


def scratch_path(folder: Path, owner: str, suffix: str = "") -> Path:
    return folder / f"{_PREFIX}{owner}{secrets.token_hex(8)}{suffix}"


@contextmanager
def claim(folder: Path) -> Iterator[str]:
    """Yield a new owner's name for temporaries below `folder`, and sweep up after dead owners.

    An owner holds a lock for as long as it lives, so any number can share a folder.
    """
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.glob(f"{_PREFIX}*.lock"):
        if found := re.fullmatch(r"\.pyscene-([0-9a-f]{16}-)run\.lock", path.name):
            with suppress(Timeout, OSError):  # it lives, or it is another user's
                with FileLock(path, timeout=0):
                    sweep(folder, found[1])
                path.unlink(missing_ok=True)
    owner = f"{secrets.token_hex(8)}-"
    path = folder / f"{_PREFIX}{owner}run.lock"
    try:
        with FileLock(path, thread_local=False):
            yield owner
    finally:
        path.unlink(missing_ok=True)


def sweep(folder: Path, owner: str) -> None:
    """Remove an owner's temporaries."""
    for path in list(folder.rglob(f"{_PREFIX}{owner}[0-9a-f]*")):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
