"""Roboflow's semantic segmentation masks: a folder a split, with `_classes.csv` in each."""

from pyscene.data.dataset import Dataset
from pyscene.data.masks import mask_dataset
from pyscene.data.pairing import named
from pyscene.data.source import Source


def read(source: Source) -> Dataset | None:
    masks = source.ending_in("_mask.png")
    if not masks or not source.find("_classes.csv"):
        return None
    images = [file for file in source.photos if not file.name.endswith("_mask.png")]
    pairs = source.pair(named(images), named(masks))
    return mask_dataset(source, "Roboflow", pairs, source.table(), drawn=True)
