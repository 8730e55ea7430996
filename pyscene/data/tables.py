"""Class tables: names, each with an id, a colour, both or neither."""

import csv
import io
import os
import re
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from pyscene.checksums import has_checksum
from pyscene.data import spreadsheets
from pyscene.data.colors import Color, from_hex, to_hex
from pyscene.data.limits import MAX_TABLE_BYTES, check_class_count
from pyscene.data.names import IGNORE, tidy
from pyscene.data.tree import File
from pyscene.errors import InputError

_FILE_NAME = re.compile(
    r"_?(class(es)?|labels?|categories|names|codes|colou?rs?|id2label)"
    r"([ _-]?(names?|map|dict|colou?rs?|list))?\.(txt|csv|tsv|json|names)"
)
_COLUMNS = {
    "name": r"(class|label|category)?_?name|class(es)?|labels?|category",
    "id": r"(class|label|category|pixel)?_?(id|idx|index|value)",
    "color": r"colou?r|rgb|hex|(color|colour)_?(rgb|hex)",
    "red": "r|red",
    "green": "g|green",
    "blue": "b|blue",
}
_CHANNELS = ("red", "green", "blue")
_GAP = r"[\s,;:=]+"
_ID = r'"?(?P<id>-?\d+)(?:\.0)?"?'
_NAME = r'"?(?P<name>[^"\s,;:=].*?)"?'
_RGB = r"#[0-9a-f]{6}|[(\[]?\s*\d+[\s,;]+\d+[\s,;]+\d+\s*[)\]]?"
_COLOR = rf'"?(?P<color>{_RGB})"?'
# The forms of a line in a table without a header, from the most telling to the least.
_FORMS = [
    re.compile(form + r"[\s,;]*", re.I)
    for form in (
        rf"(?P<name>[^:]+):\s*(?P<color>{_RGB})?\s*:[^:]*:[^:]*",  # CVAT
        _GAP.join([_ID, _NAME, _COLOR]),
        _GAP.join([_ID, _COLOR, _NAME]),
        _GAP.join([_NAME, _COLOR]) + ":*",
        _GAP.join([_COLOR, _NAME]),
        _ID + _GAP + _NAME,
        _NAME + r"\s*[\t,;:=]\s*" + _ID,  # not a mere space, which "zone 1" has too
    )
]
_COMMENT = re.compile(r"#+(\s|$|label:)", re.I)  # but not "#1 grade" or "#ff0000 roof"
_MAX_LINE = 1000


class Row(NamedTuple):
    name: str
    id: int | None = None
    color: Color | None = None


class Table(NamedTuple):
    rows: tuple[Row, ...]
    origin: str

    @property
    def names(self) -> list[str]:
        return [row.name for row in self.rows]

    @property
    def has_ids(self) -> bool:
        return self.rows[0].id is not None

    @property
    def colors(self) -> dict[Color, str]:
        return {row.color: row.name for row in self.rows if row.color}


def parse_value(value: Any) -> int | Color | str:
    """A mask value as users give it: an id or a colour. Anything else is a class name."""
    if isinstance(value, Integral):
        return int(value)
    text = " ".join(map(str, value)) if isinstance(value, tuple | list) else tidy(value)
    if re.fullmatch(r"-?\d{1,10}(\.0)?", text):
        return int(float(text))
    if not re.fullmatch(_RGB, text, re.I):
        return text
    if text.startswith("#"):
        return from_hex(text)
    red, green, blue = map(int, re.findall(r"\d+", text))
    return (red, green, blue) if max(red, green, blue) < 256 else text


def as_table(classes: Any) -> Table:
    """What a user gave: a file, names in the order of their ids, or names by id or colour."""
    if isinstance(classes, str | os.PathLike):
        if isinstance(classes, str) and "," in classes and not os.path.isfile(classes):  # noqa: PTH113
            return _from_python(classes.split(","), "--classes")
        return read_table(File.at(Path(classes)))
    return _from_python(classes, "classes")


def find_table(files: list[File]) -> Table | None:
    """The class table that lies among a dataset's files. Several must agree.

    One that `pyscene label` wrote says nothing of other masks, and its own masks carry a copy.
    """
    named = [file for file in files if _FILE_NAME.fullmatch(file.name)]
    tables = [read_table(file) for file in named if not _is_generated(file)]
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


def _is_generated(file: File) -> bool:
    return has_checksum(io.BytesIO(file.read_bytes(MAX_TABLE_BYTES)), spreadsheets.ENDING)


def read_table(file: File) -> Table:
    if file.name.endswith(".json"):
        return _from_python(file.read_json(MAX_TABLE_BYTES, key=str), str(file))
    lines = {
        f"{file}, line {number}": line
        for number, line in enumerate(file.read_lines(MAX_TABLE_BYTES), 1)
        if line.strip(',;\t" ') and not _COMMENT.match(line)
    }
    for where, line in lines.items():
        if len(line) > _MAX_LINE or "\0" in line:
            raise InputError(f"{where}: is no line of a class table; save the table as UTF-8 text")
    check_class_count(len(lines), str(file))
    rows = _under_header(lines)
    return _checked(_by_form(lines) if rows is None else rows, str(file))


def _under_header(lines: dict[str, str]) -> list[Row] | None:
    """The rows below a line that names the columns, if there is one."""
    numbered = list(lines.items())
    for start, (_, header) in enumerate(numbered[:5]):  # a title may come first
        delimiter = next((mark for mark in "\t;, " if mark in header), ",")
        delimiter = "," if _columns([header]) else delimiter  # one title of two words
        titles = _cells(header, delimiter)
        columns = _columns(titles)
        has_values = columns.keys() & {"id", "color"} or columns.keys() >= set(_CHANNELS)
        is_first_and_wordy = start == 0 and delimiter != " " and not re.search(r"\d", header)
        if "name" in columns and (has_values or is_first_and_wordy):
            break
    else:
        return None
    rows = []
    for where, line in numbered[start + 1 :]:
        cells = _cells(line, delimiter)
        if len(cells) <= max(columns.values()) or any(cells[len(titles) :]):
            raise InputError(f"{where}: {line!r} does not fit the columns {header!r}")
        fields = {role: cells[index] for role, index in columns.items()}
        fields["name"] = spreadsheets.unquoted(fields["name"])
        if fields.keys() >= set(_CHANNELS):
            fields["color"] = " ".join(fields[c].removesuffix(".0") for c in _CHANNELS)
        rows.append(_row(fields, where))
    return rows


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _columns(titles: list[str]) -> dict[str, int]:
    columns = {}
    for index, title in sorted(enumerate(titles), key=lambda item: "name" in item[1].lower()):
        for role, pattern in _COLUMNS.items():
            if re.fullmatch(pattern, "_".join(title.rstrip(":").split()), re.I):
                columns[role] = index
    return columns


def _by_form(lines: dict[str, str]) -> list[Row]:
    """The rows of a table whose lines have one form, which most of them must show."""
    for form in _FORMS:
        matches = {where: form.fullmatch(line) for where, line in lines.items()}
        rows = [_row(match.groupdict(), where) for where, match in matches.items() if match]
        if rows and 2 * len(rows) >= len(lines):
            for where, match in matches.items():
                if not match:
                    raise InputError(
                        f"{where}: {lines[where]!r} is not in the form of the table's other lines"
                    )
            return rows
    for where, line in lines.items():
        if "::" in line or line.lower() == "pixel value":  # the ruins of CVAT's or Roboflow's
            raise InputError(f"{where}: {line!r} is neither a class name nor a row of a table")
    return [_row({"name": line.strip(',;"')}, where) for where, line in lines.items()]


def _row(fields: Mapping[str, Any], where: str) -> Row:
    number = None if fields.get("id") is None else parse_value(fields["id"])
    color = parse_value(fields["color"]) if fields.get("color") else None
    if not isinstance(number, int | None):
        raise InputError(f"{where}: the id {fields['id']!r} is not a whole number")
    if not isinstance(color, tuple | None):
        raise InputError(f"{where}: {fields['color']!r} is not a colour like 255,0,0 or #ff0000")
    if not isinstance(fields["name"], str) or not tidy(fields["name"]):
        raise InputError(f"{where}: expected a class name, not {fields['name']!r}")
    return Row(tidy(fields["name"]), number, color)


def _from_python(classes: Any, origin: str) -> Table:
    if isinstance(classes, Mapping):
        items = list(classes.items())
        if all(isinstance(parse_value(key), str) for key in classes):  # values by name
            items = [(value, name) for name, value in items]
        fields = [
            {"name": name, "color" if isinstance(parse_value(value), tuple) else "id": value}
            for value, name in items
        ]
    elif isinstance(classes, Iterable) and not isinstance(classes, str):
        fields = [{"name": name} for name in classes]
    else:
        raise InputError(f"{origin}: expected a list of names, or names by id or colour")
    check_class_count(len(fields), origin)
    return _checked([_row(row, origin) for row in fields], origin)


def _checked(rows: list[Row], origin: str) -> Table:
    if rows[:1] == [Row(IGNORE)]:  # labelme's lists start at id -1
        del rows[0]
    if not rows:
        raise InputError(f"{origin}: names no class")
    if len({row.id is None for row in rows}) > 1:
        raise InputError(f"{origin}: give every class an id, or none")
    seen: dict[Any, str] = {}
    for name, number, color in rows:
        key = number if number is not None else color
        if key is not None and seen.setdefault(key, name) != name:
            shown = f"colour {to_hex(key)}" if isinstance(key, tuple) else f"id {key}"
            raise InputError(f"{origin}: {seen[key]!r} and {name!r} have the same {shown}")
    return Table(tuple(rows), origin)
