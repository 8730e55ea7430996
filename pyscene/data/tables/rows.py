"""A class table's rows, and the values in them."""

import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any, Literal, NamedTuple

from pyscene.data.colors import Color, from_hex, to_hex
from pyscene.data.names import IGNORE, tidy
from pyscene.errors import InputError

RGB = r"#[0-9a-f]{6}|(?:rgb)?[(\[]?\s*\d+[\s,;]+\d+[\s,;]+\d+\s*[)\]]?"
NUMBER_IT = "put each class's id before its name, as in `0 road`"
VOID_IDS = (-1, 255, 0xFFFF)
_VOID_NAME = re.compile(r"_*(void|ignored?|no[ _]?data)_*", re.I)


class Row(NamedTuple):
    name: str
    id: int | None = None
    color: Color | None = None


class Table(NamedTuple):
    rows: tuple[Row, ...]
    origin: str
    # Of a plain list, whose first line may be a title: how that line is written.
    first_line: Literal["", "as a name", "as a name or a title", "unlike the rest"] = ""

    @property
    def names(self) -> list[str]:
        return [row.name for row in self.rows]

    @property
    def has_ids(self) -> bool:
        return self.rows[0].id is not None

    @property
    def by_id(self) -> dict[int, Row]:
        """Rows without an id count from 0."""
        return {i if row.id is None else row.id: row for i, row in enumerate(self.rows)}

    @property
    def colors(self) -> dict[Color, str]:
        return {row.color: row.name for row in self.rows if row.color}


def title_problem(where: str, line: str) -> str:
    return (
        f"{where}: {line!r} could be a title or the class of id 0. Put `# ` before a title, "
        f"or else {NUMBER_IT}"
    )


def parse_value(value: Any) -> int | Color | str:
    """A mask value as users give it: an id or a colour. Anything else is a class name."""
    if isinstance(value, Integral):
        return int(value)
    text = " ".join(map(str, value)) if isinstance(value, tuple | list) else tidy(value)
    if re.fullmatch(r"-?\d{1,10}([.,]0+)?", text):
        return int(re.split("[.,]", text)[0])
    if not re.fullmatch(RGB, text, re.I):
        return text
    if text.startswith("#"):
        return from_hex(text)
    red, green, blue = map(int, re.findall(r"\d+", text))
    return (red, green, blue) if max(red, green, blue) < 256 else text


def as_row(fields: Mapping[str, Any], where: str) -> Row:
    number = None if fields.get("id") is None else parse_value(fields["id"])
    color = parse_value(fields["color"]) if fields.get("color") else None
    if not isinstance(number, int | None):
        raise InputError(f"{where}: the id {fields['id']!r} is not a whole number")
    if not isinstance(color, tuple | None):
        raise InputError(f"{where}: {fields['color']!r} is not a colour like 255,0,0 or #ff0000")
    if not isinstance(fields["name"], str) or not tidy(fields["name"]):
        raise InputError(f"{where}: expected a class name, not {fields['name']!r}")
    return Row(tidy(fields["name"]), number, color)


def checked(rows: list[Row], origin: str) -> Table:
    if rows[:1] == [Row(IGNORE)]:  # labelme's lists start at id -1
        del rows[0]
    if not rows:
        raise InputError(f"{origin}: names no class")
    if len({row.id is None for row in rows}) > 1:
        raise InputError(f"{origin}: give every class an id, or none")
    for number in VOID_IDS:  # tables of training ids give it to every class that they leave out
        names = {row.name for row in rows if row.id == number}
        if len(names) > 1 or any(map(_VOID_NAME.fullmatch, names)):
            rows = [row._replace(name=IGNORE) if row.id == number else row for row in rows]
    seen: dict[Any, str] = {}
    for name, id_, color in rows:
        key = id_ if id_ is not None else color
        if key is not None and seen.setdefault(key, name) != name:
            shown = f"colour {to_hex(key)}" if isinstance(key, tuple) else f"id {key}"
            raise InputError(f"{origin}: {seen[key]!r} and {name!r} have the same {shown}")
    return Table(tuple(rows), origin)
