"""Class tables without a header, whose lines all have one form."""

import csv
import re

from pyscene.data.names import is_filler
from pyscene.data.tables.columns import role_of
from pyscene.data.tables.rows import NUMBER_IT, RGB, Row, Table, as_row, title_problem
from pyscene.errors import InputError

_MARK = r"\s*(?:[-=]+>|[\t,;:=|→]|\s[-–—]\s)\s*"  # more than the mere space that "zone 1" has
_GAP = rf"(?:{_MARK}|[\s,;:=|]+)"
_ID = r'"?(?P<id>-?\d+)(?:\.0)?"?'
_NAME = r'(?P<name>"?[^"\s,;:=|].*?)'
_COLOR = rf'"?(?P<color>{RGB})"?'
# From the most telling to the least.
_FORMS = [
    re.compile(form + r"[\s,;]*", re.I)
    for form in (
        rf"(?P<name>[^:]+):\s*(?P<color>{RGB})?\s*:[^:]*:[^:]*",  # CVAT
        _GAP.join([_ID, _NAME, _COLOR]),
        _GAP.join([_ID, _COLOR, _NAME]),
        _NAME + _MARK + _ID + _GAP + _COLOR,
        _GAP.join([_NAME, _COLOR]) + ":*",
        _GAP.join([_COLOR, _NAME]),
        _ID + r"[.)]?" + _GAP + _NAME,
        _NAME + _MARK + _ID,
        _NAME + r"\s*\(" + _ID + r"\)",
    )
]
_NAME_AND_ID = re.compile(r"(?P<name>.*\S)\s+(?P<id>-?\d+)")
_HEADING = re.compile(r".*:|class(es)?|labels|names|categories|(class|label)[ _]?names?")
_TITLE_WORD = re.compile(
    r"\b(classes|labels|categories|names|legend|(class|label) list|dataset|class ?map)\b"
)
_NUMBER = re.compile(r"(?<![^\W_])\d+(?![^\W_])")
_RULE = re.compile(r"[-=_*]{3,}")


def by_form(lines: dict[str, str], is_csv: bool) -> list[Row]:
    """The rows of a table without a header. In a CSV file, `name` alone is a header."""
    rules = [place for place, line in enumerate(lines.values()) if _RULE.fullmatch(line)]
    below_title = list(lines.items())[2 if rules[:1] == [1] else 0 :]
    lines = {where: line for where, line in below_title if not _RULE.fullmatch(line)}
    for where, line in list(lines.items()):
        text = line.strip(',;"').lower()
        if not (_HEADING.fullmatch(text) and "::" not in text or is_csv and text == "name"):
            break
        del lines[where]
    for form in _FORMS:
        if rows := _in_form(form, lines):
            return rows
    numbered = [match for line in lines.values() if (match := _NAME_AND_ID.fullmatch(line))]
    names = [match["name"].lower() for match in numbered]
    if 1 < len(set(names)) == len(names) and (rows := _in_form(_NAME_AND_ID, lines)):
        return rows
    return _plain_list(lines)


def _in_form(form: re.Pattern[str], lines: dict[str, str]) -> list[Row] | None:
    """The rows, if most lines have this form. Then all must, but for a title."""
    matches = {where: match for where, line in lines.items() if (match := form.fullmatch(line))}
    if not matches or 2 * len(matches) < len(lines) - _is_titled(lines, matches):
        return None
    above = list(lines)[: list(lines).index(next(iter(matches)))]
    for where in lines:
        if where not in matches and not (where in above and _is_titled(lines, matches)):
            raise InputError(
                f"{where}: {lines[where]!r} is not in the form of the table's other lines; "
                f"put `# ` before a title or a remark, or else {NUMBER_IT}"
            )
    rows = []
    for where, match in matches.items():
        name, rest = match["name"], lines[where].replace(match["name"], "", 1)
        marks = "" if name.startswith('"') or ":" in rest else "\t;,|"  # CVAT's form has colons
        if any(mark in name and mark in rest for mark in marks):
            raise InputError(
                f"{where}: has more columns than a name, an id and a colour; add a header, "
                "such as `id,name,notes`"
            )
        rows.append(as_row(match.groupdict() | {"name": name.strip('"')}, where))
    for pattern in (r"-?[\d.]+\s+(.*)", r"(.*)\s-?[\d.]+"):
        rests = {found[1] for row in rows if (found := re.fullmatch(pattern, row.name))}
        if len(rests) == len(rows) > 1:
            raise InputError(
                f"{where}: has a number that is neither the id nor the colour; add a header, "
                "such as `id name r g b alpha`"
            )
    if len(rows) > 1 and len({row.name for row in rows}) == 1 and not rows[0].color:
        return None  # "1 euro" and "2 euro" are names
    return rows


def _is_titled(lines: dict[str, str], matches: dict[str, re.Match[str]]) -> bool:
    where, first = next(iter(lines.items()))
    is_title = _TITLE_WORD.search(first.lower()) or " " in first and first[0].isupper()
    return where not in matches and len(matches) > 1 and bool(is_title)


def with_first_line(table: Table, lines: list[str], is_csv: bool) -> Table:
    """Record how much a plain list's first name looks like a title."""
    first, *others = table.names
    if table.has_ids or table.colors or len(others) < 2 or is_filler(first):
        return table
    if sum(map(bool, lines)) < len(table.rows):  # all on one line
        return table
    below = "\n".join(lines).partition(first)[2].rstrip()
    styles = (lambda text: text[0].isupper(), str.isupper, lambda text: " " in text)
    if (
        any(style(first) and not any(map(style, others)) for style in styles)
        or is_filler(others[0])
        or (below.startswith("\n\n") and "\n\n" not in below.lstrip())
    ):
        return table._replace(first_line="unlike the rest")
    # Titles start with a capital, and a spreadsheet's column has a header in any case.
    is_name = first[0].islower() and not is_csv
    return table._replace(first_line="as a name" if is_name else "as a name or a title")


def _plain_list(lines: dict[str, str]) -> list[Row]:
    """Names in the order of their ids, where a line too many or too few shifts all that follow."""
    names: list[tuple[str, str]] = []
    for where, line in lines.items():
        # A damaged table of CVAT or Roboflow, source code, or a cell of two lines.
        if re.search(r"::|^pixel value$|[{\[]$|^\(['\"]|^\"[^\"]*$", line, re.I):
            raise InputError(f"{where}: {line!r} is neither a class name nor a row of a table")
        delimiter = next((mark for mark in "\t;" if mark in line), ",")
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        cells = [cell.strip() for cell in cells if cell.strip()]
        if len(cells) > 1 and len(lines) > 1:
            raise InputError(
                f"{where}: {line!r} could be one class or several; give each class a line, and "
                "put a name that has a comma in double quotes"
            )
        names += [(where, re.sub(r"^'(.*)'$", r"\1", cell)) for cell in cells]
    numbers = [list(map(int, _NUMBER.findall(name))) for _, name in names]
    words = {_NUMBER.sub("", name.lower()) for _, name in names}
    count_up = all(i in own for i, own in enumerate(numbers)) and len(words) == len(names)
    if all(numbers) and len(words) > 1 and not count_up:
        raise InputError(f"{names[0][0]}: the numbers could be ids or parts of names; {NUMBER_IT}")
    if len(names) > 1:
        (where, first), others = names[0], [name for _, name in names[1:]]
        is_odd = first == str(len(others)) and not any(map(str.isdigit, others))
        is_odd |= role_of(first) == "id" and all(map(str.isdigit, others))  # ids without names
        is_word = first.lower() in ("label", "name", "category")
        if is_odd or is_word or _TITLE_WORD.search(first.lower().replace("_", " ")):
            raise InputError(title_problem(where, first))
    return [as_row({"name": name}, where) for where, name in names]
