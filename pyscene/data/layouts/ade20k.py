"""The ADE20K scene parsing benchmark: 150 classes from id 1, and 0 for all else."""

from dataclasses import replace

from pyscene.data.dataset import Dataset
from pyscene.data.masks import LabelMap, mapped_dataset
from pyscene.data.names import IGNORE
from pyscene.data.pairing import under
from pyscene.data.source import Source
from pyscene.data.splits import IMAGE_FOLDERS, MASK_FOLDERS
from pyscene.data.tables import read_table
from pyscene.data.tree import pictures

# objectInfo150.csv has semicolons both between synonyms and between words.
_COMPOUNDS = (
    "chest of drawers, pool table, screen door, coffee table, kitchen island, swivel chair, "
    "arcade machine, dirt track, conveyer belt, swimming pool, trade name, traffic light, "
    "crt screen, bulletin board"
)


def read(source: Source) -> Dataset | None:
    masks = under(pictures(source.files), MASK_FOLDERS)
    listings = source.find("objectinfo150.txt", "objectinfo150.csv", "object150_info.csv")
    if not masks or not (listings or all(file.name.startswith("ade_") for _, file in masks)):
        return None
    names = {number: str(number) for number in range(1, 151)}
    if table := source.classes or (read_table(listings[0]) if listings else source.table()):
        if len(table.rows) not in (150, 151) and (source.classes or not listings):
            return None  # a selection of the classes, which has ids of its own
        names = {
            position if row.id is None else row.id: _first_synonym(row.name)
            for position, row in enumerate(table.rows, 1 if len(table.rows) <= 150 else 0)
        }
    void = [0, *(value for value in source.unlabelled if isinstance(value, int))]
    pairs = source.pair(source.images_under(IMAGE_FOLDERS), masks)
    data = mapped_dataset(source, "ADE20K", pairs, LabelMap(names | dict.fromkeys(void, IGNORE)))
    return replace(data, unnamed=frozenset(() if table else data.classes))


def _first_synonym(text: str) -> str:
    words = text.replace(";", " ")
    compound = next((name for name in _COMPOUNDS.split(", ") if words.startswith(name)), None)
    return compound or text.replace(";", ",").split(",")[0].strip()
