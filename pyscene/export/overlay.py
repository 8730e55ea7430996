"""An overlay as a JPEG file, with a record in its comment and a checksum after the picture."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from pyscene.checksums import append_checksum, file_has_checksum
from pyscene.export.overwrite import Record

QUALITY: dict[str, Any] = {"quality": 92, "subsampling": 0}


def save(path: Path, picture: Image.Image, record: Record) -> None:
    is_large = min(picture.size) > 2000  # its outlines are wide enough for halved chroma
    options = QUALITY | {"subsampling": 2 * is_large}
    picture.save(path, "JPEG", comment=json.dumps(record), **options)
    append_checksum(path)


def inspect(path: Path) -> Record | None:
    comment = read_comment(path)
    return json.loads(comment) if comment.startswith("{") else None


def read_comment(path: Path) -> str:
    """That of a PNG or JPEG file with a valid checksum. Any other file has an empty one."""
    if file_has_checksum(path):
        with suppress(OSError), Image.open(path, formats=("PNG", "JPEG")) as picture:
            comment = picture.info.get("comment", "")
            return comment.decode() if isinstance(comment, bytes) else comment
    return ""
