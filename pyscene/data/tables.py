"""Class tables: names, each with an id, a colour, both or neither."""

import csv
import os
import re
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from pyscene.data.colors import Color, from_hex, to_hex
from pyscene.data.limits import MAX_CLASSES, MAX_TABLE_BYTES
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
        if isinstance(classes, str) and "," in classes and not os.path.exists(classes):  # noqa: PTH110
            return _from_python(classes.split(","), "--classes")
        return read_table(File.at(Path(classes)))
    return _from_python(classes, "classes")


def find_table(files: list[File]) -> Table | None:
    """The class table that lies among a dataset's files. Several must agree."""
    tables = [read_table(file) for file in files if _FILE_NAME.fullmatch(file.name)]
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


def read_table(file: File) -> Table:
    if file.name.endswith(".json"):
        return _from_python(file.read_json(MAX_TABLE_BYTES), str(file))
    lines = {
        f"{file}, line {number}": line
        for number, line in enumerate(file.read_lines(MAX_TABLE_BYTES), 1)
        if line.strip(',;\t" ') and not re.match(r"#(?![0-9a-f]{6}\b)", line, re.I)
    }
    for where, line in lines.items():
        if len(line) > _MAX_LINE or "\0" in line:
            raise InputError(f"{where}: is no line of a class table; save the table as UTF-8 text")
    _check_count(len(lines), str(file))
    return _checked(_under_header(lines) or _by_form(lines), str(file))


def _under_header(lines: dict[str, str]) -> list[Row] | None:
    """The rows below a line that names the columns, if there is one."""
    numbered = list(lines.items())
    for start, (_, header) in enumerate(numbered[:5]):
        delimiter = max(",;\t ", key=lambda mark: (mark != " " and mark in header, mark in header))
        columns = _columns(_cells(header, delimiter))
        if "name" in columns and (len(columns) > 1 or (start == 0 and delimiter not in header)):
            break
    else:
        return None
    rows = []
    for where, line in numbered[start + 1 :]:
        cells = _cells(line, delimiter)
        width = len(_cells(header, delimiter))
        if len(cells) <= max(columns.values()) or any(cells[width:]):
            raise InputError(f"{where}: {line!r} does not fit the columns {header!r}")
        fields = {role: cells[index] for role, index in columns.items()}
        if fields.keys() >= {"red", "green", "blue"}:
            fields["color"] = "{red} {green} {blue}".format_map(fields)
        rows.append(_row(fields, where))
    return rows


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _columns(titles: list[str]) -> dict[str, int]:
    columns = {}
    for index, title in sorted(enumerate(titles), key=lambda item: "name" in item[1].lower()):
        for role, pattern in _COLUMNS.items():
            if re.fullmatch(pattern, "_".join(title.split()), re.I):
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
        fields = [
            {"name": name, "color" if isinstance(parse_value(key), tuple) else "id": key}
            for key, name in classes.items()
        ]
    elif isinstance(classes, Iterable) and not isinstance(classes, str):
        fields = [{"name": name} for name in classes]
    else:
        raise InputError(f"{origin}: expected a list of names, or names by id or colour")
    _check_count(len(fields), origin)
    return _checked([_row(row, origin) for row in fields], origin)


def _check_count(count: int, origin: str) -> None:
    if count > MAX_CLASSES:
        raise InputError(f"{origin}: {count:,} classes is over the limit of {MAX_CLASSES:,}")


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
