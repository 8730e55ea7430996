"""PASCAL VOC, and the exports of CVAT and labelme that follow it."""

import re
from collections import defaultdict

from pyscene.data.colors import BLACK
from pyscene.data.dataset import Dataset
from pyscene.data.masks import mask_dataset
from pyscene.data.names import BACKGROUND, listed
from pyscene.data.pairing import Named, Pair, under
from pyscene.data.source import Source
from pyscene.data.splits import IMAGE_FOLDERS, split_name
from pyscene.data.tables import Row, Table, as_table
from pyscene.data.tree import File, pictures, safe_path

CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse "
    "motorbike person pottedplant sheep sofa train tvmonitor"
)


def read(source: Source) -> Dataset | None:
    found = pictures(source.files)
    # Older labelme exports keep NumPy files in the first folder.
    masks = under(found, ["segmentationclass"]) or under(found, ["segmentationclasspng"])
    if not masks:
        return None
    pairs = _in_splits(source, source.pair(source.images_under(IMAGE_FOLDERS), masks), masks)
    layout = "CVAT" if source.find("labelmap.txt") else "PASCAL VOC"
    return mask_dataset(source, layout, pairs, _table(source, masks), drawn=True)


def _table(source: Source, masks: Named) -> Table | None:
    table = source.table()
    if not table and all(_is_of_the_benchmark(mask) for _, mask in masks):
        table = as_table(CLASSES.split())._replace(origin="PASCAL VOC")  # the benchmark has none
    if not table or table.has_ids or not table.colors:
        return table
    if BLACK in table.colors or BACKGROUND in table.names:
        return table
    return table._replace(rows=(Row(BACKGROUND, color=BLACK), *table.rows))


def _is_of_the_benchmark(mask: File) -> bool:
    """VOC2007's names are bare numbers, as any video's frames are, so its folder has to say so."""
    is_2007 = re.search(r"voc[\W_]?2007|06-nov-2007", str(mask.location.absolute()), re.I)
    pattern = r"20(0[7-9]|1[0-2])_\d{6}" + r"|00\d{4}" * bool(is_2007)
    return bool(re.fullmatch(pattern, mask.path.stem))


def _in_splits(source: Source, pairs: list[Pair], masks: Named) -> list[Pair]:
    """Give each pair the splits whose lists name it."""
    known = {name.lower(): file for name, file in masks}
    splits = defaultdict(set)
    for listing in source.files:
        if listing.folders[-2:] == ("imagesets", "segmentation") and listing.name.endswith(".txt"):
            root, missing = listing.path.parents[2], []
            for line in filter(None, listing.read_lines()):
                path = root / safe_path(line)
                if mask := known.get(str(path).lower()) or known.get(
                    str(path.parent / path.stem).lower()
                ):
                    splits[mask].add(split_name(listing.path.stem))
                else:
                    missing.append(line)
            if missing:
                names = listed(missing, 20)
                source.notes.append(f"{listing}: lists {len(missing)} without a mask: {names}")
    return [pair._replace(splits=frozenset(splits[pair.mask]) or pair.splits) for pair in pairs]
