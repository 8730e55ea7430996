"""The ADE20K scene parsing benchmark: 150 classes from id 1, and 0 for all else."""

from dataclasses import replace

from pyscene.data.dataset import Dataset
from pyscene.data.masks import LabelMap, coded_dataset
from pyscene.data.names import IGNORE
from pyscene.data.pairing import IMAGE_FOLDERS, MASK_FOLDERS, under
from pyscene.data.source import Source
from pyscene.data.tables import read_table
from pyscene.data.tree import pictures


def read(source: Source) -> Dataset | None:
    masks = under(pictures(source.files), MASK_FOLDERS)
    listings = source.find("objectinfo150.txt", "objectinfo150.csv")
    if not masks or not (listings or all(file.name.startswith("ade_") for _, file in masks)):
        return None
    names = {number: str(number) for number in range(1, 151)}
    if table := source.classes or (read_table(listings[0]) if listings else source.table()):
        # A class is listed with its synonyms, and goes by the first.
        names = {
            position if row.id is None else row.id: row.name.replace(";", ",").split(",")[0]
            for position, row in enumerate(table.rows, 1 if len(table.rows) <= 150 else 0)
        }
    void = [0, *(value for value in source.unlabelled if isinstance(value, int))]
    pairs = source.pair(source.images_under(IMAGE_FOLDERS), masks)
    data = coded_dataset(source, "ADE20K", pairs, LabelMap(names | dict.fromkeys(void, IGNORE)))
    return replace(data, unnamed=frozenset(() if table else data.classes))
