"""Replace only what pyscene wrote, and nobody has changed since."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyscene.errors import InputError
from pyscene.files import atomic_write

Record = dict[str, Any]
Inspect = Callable[[Path], Record | None]


def read_record(path: Path, inspect: Inspect) -> Record:
    """The record in a file that may be replaced. A file that is not there has an empty one."""
    if not os.path.lexists(path):
        return {}
    if not path.is_file() or (record := inspect(path)) is None:
        raise InputError(
            f"{path}: is kept, because pyscene did not write it or it was changed since; "
            "move it, or choose another output"
        )
    return record


@contextmanager
def replacing(path: Path, inspect: Inspect, owner: str = "") -> Iterator[Path]:
    """An `atomic_write` that looks at the old file last of all, since the block may take hours."""
    with atomic_write(path, owner) as temporary:
        yield temporary
        read_record(path, inspect)
