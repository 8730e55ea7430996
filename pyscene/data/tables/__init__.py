"""Class tables: names, each with an id, a colour, both or neither."""

import io
import os
import re
from collections.abc import Iterable, Mapping, Set
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pyscene.checksums import has_checksum
from pyscene.data import spreadsheets
from pyscene.data.limits import MAX_TABLE_BYTES, check_class_count
from pyscene.data.tables.columns import by_column, under_header
from pyscene.data.tables.lines import by_form, with_first_line
from pyscene.data.tables.rows import Row, Table, as_row, checked, parse_value
from pyscene.data.tree import PICTURE_SUFFIXES, File
from pyscene.errors import InputError

__all__ = ["Row", "Table", "as_table", "find_table", "from_python", "parse_value", "read_table"]

_FILE_NAME = re.compile(
    r"_?(class(es)?|labels?|categories|names|codes|colou?rs?|id2label|label2id)"
    r"([ _-]?(names?|map(ping)?|dict|colou?rs?|list|ids?))?\.(txt|csv|tsv|json|names)"
)
# Comments (but not "#1 grade" or "#ff0000 roof"), Excel's separator line and Markdown's marks.
_SKIPPED = re.compile(r"#+(\s|$|label:)|sep=.$|\|[-:| ]+$|```", re.I)
_DECORATION = re.compile(r"^[-*•] +|\s+# .*")  # a bullet, or a comment after the text
# A Python or JSON literal, whatever the file is called.
_YAML = re.compile(r"\[\s*['\"](?s:.*)\]|\[[^\n]*,[^\n]*\]|\{(?s:.*)\}")
_PICTURE = re.compile(rf"\w\.({'|'.join(s[1:] for s in PICTURE_SUFFIXES)})\b".encode(), re.I)
_LISTS = ("id2label", "classes", "categories", "labels", "names")  # keys of a larger document
_VALUES = ("ids", "values", "palette", "colors")  # of a list that runs beside the names
_MAX_LINE = 1000


def as_table(classes: Any) -> Table:
    """What a user gave: a file, names in the order of their ids, or names by id or colour."""
    if not isinstance(classes, str | os.PathLike):
        return from_python(classes, "classes")
    is_text = isinstance(classes, str) and not os.path.isfile(classes)  # noqa: PTH113 (any length)
    if is_text and ("," in str(classes) or not re.search(r"[/\\]|\.\w+$", str(classes))):
        return from_python(str(classes).split(","), "--classes")
    return read_table(File.at(Path(classes)))


def find_table(files: list[File]) -> Table | None:
    """The class table that lies among a dataset's files. Several must agree."""
    tables = [read_table(file) for file in files if _is_table(file)]
    tables.sort(key=lambda table: (not table.colors, not table.has_ids))
    for other in tables[1:]:
        if len(other.rows) != len(tables[0].rows) or any(
            value not in (None, best)
            for row, best_row in zip(other.rows, tables[0].rows, strict=True)
            for value, best in zip(row, best_row, strict=True)
        ):
            raise InputError(
                f"the class tables {tables[0].origin} and {other.origin} disagree; "
                "name the right one with --classes"
            )
    return tables[0] if tables else None


def _is_table(file: File) -> bool:
    """Not a list of images, such as a labels.csv of tags, nor the table that `label` wrote.

    That one says nothing of other masks, and its own masks carry a copy.
    """
    if not _FILE_NAME.fullmatch(file.name):
        return False
    content = file.read_bytes()
    return not (_PICTURE.search(content) or has_checksum(io.BytesIO(content), spreadsheets.ENDING))


def read_table(file: File) -> Table:
    if file.name.endswith(".json"):
        return from_python(file.read_json(MAX_TABLE_BYTES, key=str), str(file))
    texts = file.read_lines(MAX_TABLE_BYTES)
    lines = {
        f"{file}, line {number}": _DECORATION.sub("", line)
        for number, line in enumerate(texts, 1)
        if line.strip(',;\t" ') and not _SKIPPED.match(line)
    }
    if file.name.endswith((".yaml", ".yml")) or _YAML.fullmatch("\n".join(lines.values())):
        return from_python(file.read_yaml(), str(file))
    for where, line in lines.items():
        if len(line) > _MAX_LINE or "\0" in line:
            raise InputError(f"{where}: is no line of a class table; save the table as UTF-8 text")
    check_class_count(len(lines), str(file))
    if (rows := under_header(lines)) is not None:
        return checked(rows, str(file))
    is_csv = file.name.endswith(("csv", "tsv"))
    return with_first_line(checked(by_form(lines, is_csv), str(file)), texts, is_csv)


def from_python(classes: Any, origin: str) -> Table:
    """A list of names or of records, or a mapping between names and ids, colours or records."""
    if isinstance(classes, Mapping):
        inner = {str(key).lower(): value for key, value in classes.items()}
        lists = (inner[key] for key in _LISTS if _is_collection(inner.get(key)))
        classes = next(lists, classes)
        values = next((inner[key] for key in _VALUES if key in inner), None)
        if isinstance(classes, list) and isinstance(values, list):
            classes = [_record(*pair, by_name=True) for pair in zip_longest(classes, values)]
    if isinstance(classes, str | Set) or not isinstance(classes, Iterable):
        raise InputError(f"{origin}: expected a list of names, or names by id or colour")
    if isinstance(classes, Mapping):
        by_name = all(isinstance(parse_value(key), str) for key in classes)
        items = [_record(key, value, by_name) for key, value in classes.items()]
    else:
        items = [item if isinstance(item, Mapping) else {"name": item} for item in classes]
    check_class_count(len(items), origin)
    if all(item.keys() <= {"name", "id", "color"} and "name" in item for item in items):
        return checked([as_row(item, origin) for item in items], origin)
    # Supervisely's ids are those of its database, and its masks go by colour.
    unused = {"id", "hotkey"} if items[0].keys() >= {"title", "shape"} else set()
    keys = list(dict.fromkeys(key for item in items for key in item if key not in unused))
    rows = {
        f"{origin}, class {number}": [_cell(item.get(key)) for key in keys]
        for number, item in enumerate(items, 1)
    }
    return checked(by_column(list(map(str, keys)), rows, origin), origin)


def _is_collection(value: Any) -> bool:
    return isinstance(value, dict | list) and not isinstance(parse_value(value), tuple)


def _record(key: Any, value: Any, by_name: bool) -> Mapping[str, Any]:
    if isinstance(value, Mapping):
        return {"name" if by_name else "id": key, **value}
    name, value = (key, value) if by_name else (value, key)
    return {"name": name, "color" if isinstance(parse_value(value), tuple) else "id": value}


def _cell(value: Any) -> Any:
    return "" if value is None or isinstance(value, bool | dict) else value
