"""Masks as pyscene writes them: PNG files that carry their own class table."""

import json
from collections.abc import Sequence

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from pyscene.data.colors import Color
from pyscene.data.images import fingerprint
from pyscene.data.masks.pixels import METADATA_KEY, ids_of, open_mask
from pyscene.data.tree import File
from pyscene.files import StrPath, atomic_write


def write_mask(
    path: StrPath, labels: np.ndarray, classes: Sequence[str], colors: Sequence[Color]
) -> None:
    """Write H×W labels as a palette PNG, or a 16-bit one above 255 classes.

    Unlabelled pixels take the highest value, 255 or 65,535.
    """
    small = len(classes) <= 255
    ids = np.asarray(labels).astype(np.uint8 if small else np.uint16)
    rgb = np.asarray(colors, np.uint8).reshape(-1, 3)
    mask = Image.fromarray(ids)
    if small:
        mask.putpalette(rgb.tobytes().ljust(768, b"\xff"))
    metadata = {"classes": list(classes), "colors": rgb.tolist(), "labels": fingerprint(ids)}
    info = PngInfo()
    info.add_text(METADATA_KEY, json.dumps(metadata), zip=True)
    with atomic_write(path) as temporary:
        mask.save(temporary, "PNG", pnginfo=info, compress_level=3)


def is_untouched_mask(path: StrPath) -> bool:
    """Whether pyscene wrote this file, and nobody has corrected it since."""
    try:
        mask = open_mask(File.at(path))
        return json.loads(mask.info[METADATA_KEY])["labels"] == fingerprint(ids_of(mask))
    except (KeyError, TypeError, ValueError):
        return False
