"""Cityscapes (Cordts et al., 2016): 34 label ids, of which the benchmark trains on 19."""

import re
from contextlib import suppress

from pyscene.data.colors import BLACK
from pyscene.data.dataset import Dataset
from pyscene.data.masks import LabelMap, mapped_dataset, mask_dataset
from pyscene.data.names import BACKGROUND, IGNORE
from pyscene.data.pairing import Named, name_within
from pyscene.data.source import Source
from pyscene.data.splits import IMAGE_FOLDERS, split_of
from pyscene.data.tables import Row, Table, read_table
from pyscene.data.tree import File, pictures
from pyscene.errors import InputError

# By label id, in the order of the training ids.
CLASSES = {
    7: ("road", (128, 64, 128)),
    8: ("sidewalk", (244, 35, 232)),
    11: ("building", (70, 70, 70)),
    12: ("wall", (102, 102, 156)),
    13: ("fence", (190, 153, 153)),
    17: ("pole", (153, 153, 153)),
    19: ("traffic light", (250, 170, 30)),
    20: ("traffic sign", (220, 220, 0)),
    21: ("vegetation", (107, 142, 35)),
    22: ("terrain", (152, 251, 152)),
    23: ("sky", (70, 130, 180)),
    24: ("person", (220, 20, 60)),
    25: ("rider", (255, 0, 0)),
    26: ("car", (0, 0, 142)),
    27: ("truck", (0, 0, 70)),
    28: ("bus", (0, 60, 100)),
    31: ("train", (0, 80, 100)),
    32: ("motorcycle", (0, 0, 230)),
    33: ("bicycle", (119, 11, 32)),
}
_ENDING = re.compile(r"_(leftimg8bit|gt(fine|coarse)_\w+)$", re.I)
_ROOT = re.compile(r"^(.*/)?(leftimg8bit|gtfine|gtcoarse|images|annotations|labels|masks)/", re.I)


def read(source: Source) -> Dataset | None:
    endings = [f"_gt{a}_label{b}ids.png" for a in ("fine", "coarse") for b in ("", "train")]
    ending = next(filter(source.ending_in, endings), None)
    if not ending:
        return None
    images = source.images or [f for f in pictures(source.files) if "_leftimg8bit." in f.name]
    masks = source.ending_in(ending)
    pairs = [
        pair._replace(
            name=name_within(pair.image, IMAGE_FOLDERS), splits=split_of(pair.mask.folders)
        )
        for pair in source.pair(_by_frame(images), _by_frame(masks))
    ]
    if listings := source.find("label_colors.txt"):
        table = source.classes or _cvat_table(listings[0])
        return mask_dataset(source, "CVAT Cityscapes", pairs, table, drawn=True)
    if source.classes:
        return mask_dataset(source, "Cityscapes", pairs, source.classes)
    if own := source.find("dataset_meta.json"):  # Datumaro's, which has no ids
        raise InputError(f"{own[0]}: has classes of its own; give their ids with --classes")

    source.refuse_options("Cityscapes")
    ids = range(len(CLASSES)) if "train" in ending else CLASSES
    names = {number: name for number, (name, _) in zip(ids, CLASSES.values(), strict=True)}
    void = [255] if "train" in ending else [i for i in (*range(34), 255) if i not in CLASSES]
    label_map = LabelMap(names | dict.fromkeys(void, IGNORE), dict(CLASSES.values()))
    test = [pair for pair in pairs if "test" in pair.splits]
    with suppress(InputError):  # a bad mask is reported with the others, when it is read
        if test and label_map.read(test[0].mask, (0, 0)).max() < 0:
            source.notes.append(
                f"the {len(test)} test frames are skipped: their labels are withheld"
            )
            pairs = [pair for pair in pairs if "test" not in pair.splits]
    return mapped_dataset(source, "Cityscapes", pairs, label_map)


def _cvat_table(file: File) -> Table:
    """Ids go by line, but CVAT counts a background at 0 that it may leave out of the file."""
    rows = list(read_table(file).rows)
    if not any(row.color == BLACK for row in rows):
        own = [row for row in rows if row.name == BACKGROUND] or [Row(BACKGROUND, None, BLACK)]
        rows = own + [row for row in rows if row.name != BACKGROUND]
    return Table(tuple(row._replace(id=number) for number, row in enumerate(rows)), str(file))


def _by_frame(files: list[File]) -> Named:
    return [(_ENDING.sub("", _ROOT.sub("", str(f.path.with_suffix("")))), f) for f in files]
