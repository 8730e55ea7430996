"""An overlay as a JPEG file, with a record in its comment and a checksum after the picture."""

import json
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
    if not file_has_checksum(path):
        return None
    try:
        with Image.open(path) as picture:
            return json.loads(picture.info["comment"])
    except (KeyError, OSError, ValueError):  # another kind of file that pyscene wrote
        return None
