"""Pictures to look at, such as contact sheets. They never replace a photo, a mask or an overlay."""

from pathlib import Path
from typing import Any

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from pyscene.checksums import append_checksum
from pyscene.errors import InputError
from pyscene.export.overlay import QUALITY, read_comment
from pyscene.export.overwrite import Record, read_record, replacing
from pyscene.files import check_writable

_COMMENT = "Drawn by pyscene"


def check_picture_path(path: Path) -> None:
    """Raise the `InputError` that `save_picture` would, before there is a picture."""
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"{path}: a picture's name must end in .png or .jpg")
    check_writable(path)
    read_record(path, _inspect)


def save_picture(picture: Image.Image, path: Path) -> None:
    """Write a PNG or JPEG file. It replaces only an unchanged one that this function wrote."""
    check_picture_path(path)
    info = PngInfo()
    info.add_text("comment", _COMMENT)
    options: dict[str, Any] = {"pnginfo": info, "comment": _COMMENT, **QUALITY}
    with replacing(path, _inspect) as temporary:
        picture.save(temporary, **options)
        append_checksum(temporary)


def _inspect(path: Path) -> Record | None:
    return {} if read_comment(path) == _COMMENT else None
