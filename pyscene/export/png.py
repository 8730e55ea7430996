"""A palette PNG for each image."""

from pathlib import Path

import numpy as np

from pyscene.data.images import fingerprint
from pyscene.data.masks.pixels import ids_of, metadata_of, open_mask
from pyscene.data.tree import File
from pyscene.export.overwrite import Record


def inspect(path: Path) -> Record | None:
    try:
        mask = open_mask(File.at(path))
        metadata = metadata_of(mask)
        is_untouched = metadata["labels"] == fingerprint(ids_of(mask))
        return metadata.get("record", {}) if is_untouched else None
    except (KeyError, TypeError, ValueError):
        return None


def read(path: Path) -> np.ndarray:
    return ids_of(open_mask(File.at(path))).astype(np.int32)
