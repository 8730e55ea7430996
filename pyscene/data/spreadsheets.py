"""CSV files in which names stay text, and whose very last cell is a checksum."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pyscene.checksums import append_checksum

ENDING = b'"\r\n'
_FORMULA = r"'*[=+\-@\t\r]"  # what a spreadsheet would compute, unless an apostrophe comes first


@contextmanager
def writer(path: Path, header: Sequence[str]) -> Iterator[Callable[[Iterable[object]], None]]:
    """Yield a function that adds a row. There must be one at least."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        table = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(map(_quoted, [*header, "seal"]))
        yield lambda cells: table.writerow(map(_quoted, [*cells, ""]))
    append_checksum(path, ENDING)


def read_rows(path: Path) -> Iterator[dict[str, str]]:
    """The rows of a file that `writer` wrote, by column name, without the checksum."""
    with path.open(encoding="utf-8", newline="") as stream:
        rows = (list(map(unquoted, cells[:-1])) for cells in csv.reader(stream))
        header = next(rows, [])
        yield from (dict(zip(header, cells, strict=True)) for cells in rows)


def unquoted(cell: str) -> str:
    return cell[1:] if re.match(f"'{_FORMULA}", cell) else cell


def _quoted(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA, cell) else cell
