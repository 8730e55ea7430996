"""Read the PNG masks that pyscene wrote."""

import json
from pathlib import Path

import numpy as np
from PIL.PngImagePlugin import PngImageFile

from pyscene.data.images import check_size, fingerprint
from pyscene.data.masks.pixels import METADATA_KEY
from pyscene.export.overwrite import Record


def inspect(path: Path, drawn: bool = False) -> Record | None:
    with path.open("rb") as stream:
        try:
            mask = PngImageFile(stream)
            check_size(*mask.size, str(path))
            metadata = json.loads(mask.info[METADATA_KEY])
            if metadata.get("drawn") and not drawn:
                return None
            is_untouched = metadata["labels"] == fingerprint(np.asarray(mask))
            return metadata.get("record", {}) if is_untouched else None
        except (AttributeError, KeyError, OSError, SyntaxError, TypeError, ValueError):
            return None


def read(path: Path) -> np.ndarray:
    """H×W labels, with -1 where the image has no data."""
    with PngImageFile(path) as mask:
        ids = np.asarray(mask)
    if ids.dtype == np.uint8 and ids.max() < 127:  # the usual case needs no copy
        return ids.view(np.int8)
    labels = ids.astype(np.int16)
    labels[ids == np.iinfo(ids.dtype).max] = -1
    return labels
