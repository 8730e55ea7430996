"""JSON files that carry a hash of their content, which saving them unchanged leaves valid."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pyscene.export.overwrite import Record


def save(path: Path, document: dict[str, Any], record: Record) -> None:
    document = document | {"pyscene_record": record}
    path.write_text(json.dumps(document | {"pyscene": _signature(document)}), "ascii")


def inspect(path: Path) -> Record | None:
    try:
        document = json.loads(path.read_bytes())
        is_untouched = document.pop("pyscene") == _signature(document)
        return document.get("pyscene_record", {}) if is_untouched else None
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def _signature(document: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]
