"""Names: how they are tidied, compared and shown."""

import re
import unicodedata
from collections.abc import Sequence

BACKGROUND, FOREGROUND = "background", "foreground"
IGNORE = "__ignore__"  # labelme's name for unlabelled pixels
_INVISIBLE = dict.fromkeys([0x0000, 0x200B, 0xFEFF])  # left by exports, and by copy and paste


def tidy(name: object) -> str:
    """A class name without stray spaces, in one Unicode form, with one spelling of background."""
    text = " ".join(unicodedata.normalize("NFC", str(name)).translate(_INVISIBLE).split())
    return BACKGROUND if text.lower().strip("_") == BACKGROUND else text


def means_unlabelled(name: str) -> bool:
    return name.lower() in (IGNORE, "unlabeled", "unlabelled")


def is_filler(name: str) -> bool:
    """Whether it is a usual name for id 0, where that is no object."""
    return name.lower() in (BACKGROUND, "void") or means_unlabelled(name)


def is_placeholder(name: str) -> bool:
    """Whether a class goes by its id or its colour, for want of a name."""
    return bool(re.fullmatch(r"[0-9]+|#[0-9a-f]{6}", name))


def match_classes(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """Each name's index in `known`, or -1. Letter case counts only where it tells two apart."""
    exact = {tidy(name): index for index, name in enumerate(known)}
    wanted = [tidy(name) for name in names]
    loose = {name.casefold(): exact[name] for name in sorted(exact.keys() - set(wanted))}
    return [exact.get(name, loose.get(name.casefold(), -1)) for name in wanted]


def printable(text: object) -> str:
    """Text with control characters spelled out, so that a name cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_lines(lines: list[str], count: int) -> list[str]:
    return (
        lines if len(lines) <= count + 1 else [*lines[:count], f"… and {len(lines) - count} more"]
    )
