"""An overlay as a JPEG file, with a record in its comment and a seal after the picture."""

import json
from pathlib import Path
from typing import Any

from PIL import Image

from pyscene.data.seals import is_sealed_file, seal
from pyscene.data.writers.keeping import Record

QUALITY: dict[str, Any] = {"quality": 92, "subsampling": 0}


def save(path: Path, picture: Image.Image, record: Record) -> None:
    picture.save(path, "JPEG", comment=json.dumps(record), **QUALITY)
    seal(path)


def inspect(path: Path) -> Record | None:
    if not is_sealed_file(path):
        return None
    with Image.open(path) as picture:
        return json.loads(picture.info["comment"])
