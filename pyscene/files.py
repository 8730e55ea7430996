"""Write files so that they appear whole or not at all, and leave nothing else behind.

A temporary's name holds the machine and the process that own it. That tells a killed writer's from
a live one's without file locks, which NFS and Lustre often lack or keep to one node.
"""

import errno
import hashlib
import os
import platform
import re
import secrets
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from pyscene.errors import InputError

StrPath = str | os.PathLike[str]

STALE_SECONDS = 2 * 24 * 3600
"""Another machine's temporaries are abandoned once none of them has changed for so long."""
_PREFIX = ".pyscene-"  # hidden, so that readers pass over it
_TEMPORARY = re.compile(r"\.pyscene-((?:[0-9a-f]+-)*)(?:([0-9a-f]{16})|run)(?:\..*)?")
_large_folders: set[Path] = set()


@contextmanager
def atomic_write(path: StrPath, owner: str = "") -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it over `path` if the block succeeds.

    An existing file keeps its mode, owner and group, and a symbolic link is written through. What
    a killed writer leaves is removed by the next write into the folder or, with an `owner` from
    `claim`, by the next claim.
    """
    target = _followed(Path(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    if not owner:
        _remove_abandoned(target.parent)
    suffix = Path(path).suffix  # some writers go by it
    temporary = scratch_path(target.parent, owner or _new_owner(), suffix)
    try:
        if target.exists():
            _check_replaceable(target)
            temporary.touch(0o600, exist_ok=False)  # the old file may be private
        yield temporary
        with suppress(FileNotFoundError):
            _copy_permissions(target, temporary)
        temporary.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = os.fspath(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Find out before the work, and not after it, that a file cannot be written."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name a file to write")
    try:
        if path.exists():
            _check_replaceable(path)
        existing = next(folder for folder in _followed(path).absolute().parents if folder.exists())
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
    """Yield a new owner for temporaries anywhere below `folder`, and remove dead owners' ones."""
    folder.mkdir(parents=True, exist_ok=True)
    _large_folders.discard(folder)
    _remove_abandoned(folder)
    owner = _new_owner()
    marker = folder / f"{_PREFIX}{owner}run"
    marker.touch()
    try:
        yield owner
    finally:
        marker.unlink(missing_ok=True)


def sweep(folder: Path, owner: str) -> None:
    """Remove an owner's temporaries."""
    _remove(list(folder.rglob(f"{_PREFIX}{owner}[0-9a-f]*")))


def _followed(path: Path) -> Path:
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def _check_replaceable(path: Path) -> None:
    """A rename would replace even a device, or a file that its owner has write-protected."""
    if not path.is_file():
        raise OSError(errno.EINVAL, "is not an ordinary file", str(path))
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(path))


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    if os.name == "posix":
        for user, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):  # only root may give a file away
                os.chown(new, user, group)
    with suppress(OSError):  # FAT and many network mounts have no permissions
        if new.stat().st_gid == status.st_gid:
            shutil.copystat(old, new)  # with any access control list
            os.utime(new)
        else:
            new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)


@cache
def _machine() -> str:
    """A hash that processes share only if they can see each other's process ids."""
    parts = [platform.node()]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]


def _new_owner() -> str:
    return f"{_machine()}-{os.getpid():x}-{secrets.token_hex(4)}-"


def _remove_abandoned(folder: Path) -> None:
    if folder in _large_folders:  # listing it for each file would take quadratic time
        return
    with suppress(OSError):
        names = os.listdir(folder)  # noqa: PTH208 (many times faster than making paths)
        if len(names) > 1000:
            _large_folders.add(folder)
        for found in filter(None, map(_TEMPORARY.fullmatch, names)):
            owner, is_marker, paths = found[1], not found[2], [folder / found[0]]
            if (is_alive := _is_alive(owner)) or not (owner or found[2]):
                continue
            if is_marker:
                paths = [*folder.rglob(f"{_PREFIX}{owner}[0-9a-f]*"), *paths]
            elif (folder / f"{_PREFIX}{owner}run").exists():
                continue  # a claim's temporaries are judged together
            with suppress(OSError):  # renamed meanwhile, or another user's
                age = time.time() - max(path.stat().st_mtime for path in paths)
                if is_alive is False or age > STALE_SECONDS:
                    _remove(paths)


def _is_alive(owner: str) -> bool | None:
    """None where this process cannot tell."""
    if os.name != "posix" or not owner.startswith(f"{_machine()}-"):
        return None
    try:
        os.kill(int(owner.split("-")[1], 16), 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # another user's
        return True
    except (ValueError, OverflowError):
        return None
    return True


def _remove(paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
