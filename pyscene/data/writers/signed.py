"""JSON files that carry a hash of their content, so that a corrected one is never replaced."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pyscene.files import atomic_write


def write_signed(path: Path, document: dict[str, Any]) -> None:
    with atomic_write(path) as temporary, temporary.open("w") as stream:
        json.dump(document | {"pyscene": _signature(document)}, stream)


def is_untouched(path: Path) -> bool:
    try:
        document = json.loads(path.read_bytes())
        return document.pop("pyscene") == _signature(document)
    except (AttributeError, KeyError, TypeError, ValueError):
        return False


def _signature(document: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]
