"""Class tables whose columns have titles: spreadsheets, and JSON records."""

import csv
import re
from typing import Any

from pyscene.data import spreadsheets
from pyscene.data.tables.rows import VOID_IDS, Row, as_row, parse_value
from pyscene.errors import InputError

Columns = dict[int, list[Any]]

_CHANNELS = ("red", "green", "blue")
_TITLES = {  # matched in lower case, without spaces and punctuation
    "name": r"(class|label|category)?(names?|title)|class(es)?|labels?|category",
    "id": r".*(id|idx|index|value|code|number)|no|nr",
    "color": r"(colou?r)?(rgb|hex)|colou?r",
    **{channel: rf"(colou?r)?({channel}|{channel[0]})" for channel in _CHANNELS},
    "alpha": r"a|alpha|opacity",
}


def under_header(lines: dict[str, str]) -> list[Row] | None:
    """The rows below a line that names the columns, if there is one. A title may come first."""
    texts = list(lines.values())
    ranks = {
        (start, delimiter): _rank(_cells(line, delimiter), texts[start + 1 :], delimiter, not start)
        for start, line in enumerate(texts[:6])
        for delimiter in "\t;,| "
    }
    if not any(ranks.values()):
        return None
    start, delimiter = max(ranks, key=ranks.__getitem__)
    titles, rows = _cells(texts[start], delimiter), {}
    roles = list(map(role_of, titles))
    needed = max((i for i, role in enumerate(roles) if role), default=0) + 1
    for where, line in list(lines.items())[start + 1 :]:
        cells = _cells(line, delimiter)
        if cells == titles:
            continue  # tables that were joined
        if delimiter == " " and len(cells) > len(titles):  # a name of several words
            words = slice(roles.index("name"), roles.index("name") + len(cells) - len(titles) + 1)
            cells[words] = [" ".join(cells[words])]
        if len(cells) < needed or any(cells[len(titles) :]):
            raise InputError(f"{where}: {line!r} does not fit the columns {texts[start]!r}")
        rows[where] = [*map(spreadsheets.unquoted, cells), *[""] * len(titles)]
    return by_column(titles, rows, list(lines)[start])


def role_of(title: str) -> str | None:
    bare = re.sub(r"[\W_]", "", title.lower())
    return next((role for role, pattern in _TITLES.items() if re.fullmatch(pattern, bare)), None)


def by_column(titles: list[str], rows: dict[str, list[Any]], origin: str) -> list[Row]:
    """What a column holds decides its part, and its title only between columns that are alike."""
    if not rows:
        return []
    roles = list(map(role_of, titles))
    columns = {i: [parse_value(row[i]) for row in rows.values()] for i in range(len(titles))}
    channels = [roles.index(c) for c in _CHANNELS] if set(roles) >= set(_CHANNELS) else []
    columns = {i: c for i, c in columns.items() if i not in channels and roles[i] != "alpha"}
    numbers, colors = (
        {i: c for i, c in columns.items() if 2 * sum(isinstance(v, kind) for v in c) > len(c)}
        for kind in (int, tuple)
    )
    texts = [i for i, c in columns.items() if i not in numbers | colors and any(c)]
    titled = [i for i in texts if roles[i] == "name"]
    names = [i for i in titled if "name" in titles[i].lower()] or titled[:1] or texts
    names = names or [i for i in numbers if roles[i] == "name"][-1:]
    if len(names) != 1:
        raise InputError(f"{origin}: which column holds the class names? Give it the title `name`")
    numbers.pop(name := names[0], None)
    numbers = numbers or {
        i: columns[i] for i in texts if roles[i] == "id" and _is_mixed(columns[i])
    }
    number = _id_column(numbers, columns[name], titles, origin)
    color = min(colors, key=lambda i: roles[i] != "color", default=None)

    def fields(cells: list[Any]) -> dict[str, Any]:
        found = {"name": name, "id": number, "color": color}
        values = {role: cells[index] for role, index in found.items() if index is not None}
        return values | (
            {"color": " ".join(str(parse_value(cells[i])) for i in channels)} if channels else {}
        )

    return [as_row(fields(cells), where) for where, cells in rows.items()]


def _is_mixed(column: list[Any]) -> bool:
    return any(isinstance(value, int) for value in column)


def _id_column(numbers: Columns, names: list[Any], titles: list[str], origin: str) -> int | None:
    """The one column of whole numbers that can be the masks' ids."""

    def tells_classes_apart(ids: list[Any]) -> bool:
        pairs = {pair for pair in zip(ids, names, strict=True) if pair[0] not in VOID_IDS}
        return len(pairs) == len(dict(pairs))

    found = [i for i in numbers if tells_classes_apart(numbers[i])] or list(numbers)
    found = [i for i in found if role_of(titles[i]) in ("id", "name")] or found
    if len({tuple(numbers[i]) for i in found}) > 1:
        raise InputError(
            f"{origin}: the masks' ids could be {' or '.join(repr(titles[i]) for i in found)}; "
            "give --classes a copy of the table with only the right one"
        )
    return found[0] if found else None


def _rank(titles: list[str], below: list[str], delimiter: str, is_first: bool) -> int:
    """How much a line looks like a header; 0 if it is none."""
    if len(titles) < 2 or not all(isinstance(parse_value(title), str) for title in titles):
        return 0
    roles = [role for role in map(role_of, titles) if role]
    if delimiter == " ":  # it could be a title, or a name, of several words
        has_values = not {"id", "color", "blue"}.isdisjoint(roles)
        is_row = below and len(_cells(below[0], " ")) >= len(titles) and re.search(r"\d", below[0])
        has_no_marks = not re.search("[\t,;:|]", "".join(titles))
        return len(roles) if "name" in roles and has_values and is_row and has_no_marks else 0
    if any(re.search(r"\b\d+[\s,:]+\d+[\s,:]+\d", title) for title in titles):
        return 0
    cells = [_cells(line, delimiter) for line in below[:3]]
    fits = all(titles[1:]) and all(len(row) == len(titles) for row in cells)
    columns = zip(*cells, strict=True) if fits else ()
    has_values = any(not any(isinstance(parse_value(v), str) for v in c) for c in columns)
    is_named = "name" in roles and (len(set(roles)) > 1 or (fits and is_first))
    return 1 + len(roles) if has_values or is_named else 0


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]
