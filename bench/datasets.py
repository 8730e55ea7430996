"""The two public datasets, and how they are split."""

from pathlib import Path

import pyscene

DATASETS = {"stanford": "Stanford Background", "siftflow": "SIFT Flow"}
FILES = {"siftflow": "SiftFlowDataset", "stanford": "iccv09Data.tar.gz"}
HELD_OUT = 8


def splits(
    dataset: str, folder: Path, fold: int = 0, validation: bool = False
) -> tuple[pyscene.Dataset, pyscene.Dataset]:
    """The training and test images; for ``validation``, seven eighths of the first and the rest."""
    data = pyscene.open_dataset(folder / FILES[dataset])
    train, test = (data.split(f"{split}{fold or ''}") for split in ("train", "test"))
    if not validation:
        return train, test
    indices = range(len(train))
    return train.subset(i for i in indices if i % HELD_OUT), train.subset(indices[::HELD_OUT])
