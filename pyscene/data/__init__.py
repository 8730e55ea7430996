"""Images, masks and datasets. Nothing here imports torch."""

from pyscene.data.colors import Color, palette
from pyscene.data.dataset import Dataset, Sample
from pyscene.data.images import (
    band_names,
    count_pages,
    fingerprint,
    known_fingerprint,
    read_bands,
    read_pages,
)
from pyscene.data.matching import align_classes
from pyscene.data.names import match_classes
from pyscene.data.opening import as_dataset, open_dataset
from pyscene.data.rgb import to_rgb

__all__ = [
    "Color",
    "Dataset",
    "Sample",
    "align_classes",
    "as_dataset",
    "band_names",
    "count_pages",
    "fingerprint",
    "known_fingerprint",
    "match_classes",
    "open_dataset",
    "palette",
    "read_bands",
    "read_pages",
    "to_rgb",
]
