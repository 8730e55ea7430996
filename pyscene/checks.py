"""Checks on the settings that users give."""

import dataclasses
import numbers
import sys
from collections.abc import Collection
from typing import Any

from pyscene.errors import InputError

_KINDS: dict[Any, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
}


def check_ranges(settings: Any, **ranges: tuple[float, float]) -> None:
    """Refuse a dataclass's number of the wrong kind or out of range (by default, below 0)."""
    for field in dataclasses.fields(settings):
        if field.type not in _KINDS:
            continue
        kind, words = _KINDS[field.type]
        value = getattr(settings, field.name)
        if not isinstance(value, kind):
            raise InputError(f"The setting {field.name} must be {words}, not {value!r}.")
        low, high = ranges.get(field.name, (0, sys.maxsize))
        if not low <= value <= high:
            limits = f"from {low} to {high}" if high < sys.maxsize else f"{low} or more"
            raise InputError(f"The setting {field.name} must be {limits}, not {value}.")
        # NumPy's scalars pass as numbers but cannot be written as JSON.
        object.__setattr__(settings, field.name, field.type(value))  # type: ignore[operator]


def check_choices(settings: Any, **choices: Collection[str]) -> None:
    for name, known in choices.items():
        if (value := getattr(settings, name)) not in tuple(known):
            raise InputError(f"The setting {name} is one of {', '.join(known)}, not {value!r}.")
