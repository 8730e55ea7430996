"""Reports go to standard output and messages to standard error. Names are never markup."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from pyscene.data.names import printable
from pyscene.files import describe

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def report(text: object = "", style: str = "") -> None:
    out.print(printable(text), style=style, soft_wrap=True)


def say(text: object) -> None:
    err.print(printable(text), soft_wrap=True)


def complain(error: object) -> None:
    err.print(Text.assemble(("error: ", "bold red"), printable(describe(error))), soft_wrap=True)


def report_classes(rows: Sequence[Sequence[str]], colors: Sequence[Sequence[int]]) -> None:
    """A header and a row for each class, with a swatch before its name."""
    table = Table(box=None, header_style="bold", pad_edge=False)
    for index, title in enumerate(rows[0]):
        table.add_column(title, justify="right" if index else "left", overflow="fold")
    for (name, *cells), (red, green, blue) in zip(rows[1:], colors, strict=True):
        swatch = ("■ " if out.color_system else "", f"rgb({red},{green},{blue})")
        table.add_row(Text.assemble(swatch, printable(name)), *map(Text, cells))
    out.print(table)


def report_facts(facts: dict[str, str]) -> None:
    width = max(map(len, facts)) + 2
    for title, value in facts.items():
        out.print(Text.assemble((title.ljust(width), "bold"), printable(value)), soft_wrap=True)
