"""Images, masks and datasets. Nothing here imports torch."""

from pyscene.data.colors import Color, palette
from pyscene.data.dataset import Dataset, Sample
from pyscene.data.images import fingerprint, read_image
from pyscene.data.matching import align_classes
from pyscene.data.names import match_classes
from pyscene.data.opening import as_dataset, open_dataset

__all__ = [
    "Color",
    "Dataset",
    "Sample",
    "align_classes",
    "as_dataset",
    "fingerprint",
    "match_classes",
    "open_dataset",
    "palette",
    "read_image",
]
