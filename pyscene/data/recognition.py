"""Which layout a dataset's files are in."""

from collections.abc import Callable
from dataclasses import replace

from pyscene.data.dataset import Dataset
from pyscene.data.layouts import (
    ade20k,
    cityscapes,
    coco,
    cvat,
    folders,
    gis,
    labelme,
    roboflow,
    siftflow,
    stanford,
    voc,
    yolo,
)
from pyscene.data.sorting import is_own_output
from pyscene.data.source import Source
from pyscene.data.tree import File
from pyscene.errors import InputError

# Converters leave these side by side for the same images, and any of them may be the newest.
_RIVALS = {
    "coco": coco.read,
    "cvat": cvat.read,
    "labelme": labelme.read,
    "yolo": yolo.read,
    "folders": folders.read,
    "gis": gis.read,
}
# From the most particular to the most general.
_IN_ORDER: dict[str, Callable[[Source], Dataset | None]] = {
    "siftflow": siftflow.read,
    "stanford": stanford.read,
    "cityscapes": cityscapes.read,
    "ade20k": ade20k.read,
    "voc": voc.read,
    "roboflow": roboflow.read,
    **_RIVALS,
}
READERS = _IN_ORDER | {"per-class": folders.read}


def recognise(source: Source, layout: str | None) -> Dataset | None:
    """Read the given layout, or else the only one that there is."""
    if layout:
        return READERS[layout](replace(source))
    empty = None
    for name, read in _IN_ORDER.items():
        if data := read(replace(source)):
            _refuse_a_second_reading(source, data, name)
            return data
        if data is not None:
            if name != "folders" or data.problems:
                return data
            empty = data  # its masks have no images, but may lie beside the polygons they show
    return empty


def _refuse_a_second_reading(source: Source, data: Dataset, layout: str) -> None:
    """Neither of two exports, or of two sets of labels, may pass for the only one."""
    images = {entry.image for entry in data.entries}
    annotations = {entry.annotation for entry in data.entries}
    used = {file.folders[:1] for file in images | annotations if isinstance(file, File)}
    apart = Source([file for file in source.files if file.folders[:1] not in used])
    for name in _IN_ORDER:
        if other := _attempt(name, apart):
            raise InputError(
                f"there are two datasets here: {data.layout} ({data.entries[0].annotation}) and "
                f"{other.layout} ({other.entries[0].annotation}); point at the folder of one, "
                "or give `fit` the folder of each"
            )
    rest = Source([file for file in source.files if file not in annotations], source.images)
    rivals = list(_RIVALS)
    for name in rivals[rivals.index(layout) + 1 :] if layout in rivals else ():
        entries = other.entries if (other := _attempt(name, rest)) else []
        twice = next((entry for entry in entries if entry.image in images), None)
        if not twice or not isinstance(file := twice.annotation, File):
            continue
        if not is_own_output(file) and not gis.is_area_of_interest(file, source.files):
            raise InputError(
                f"{twice.image}: is labelled both as {data.layout} and by {twice.annotation}; "
                f"choose with --layout {layout} or --layout {name}"
            )


def _attempt(layout: str, source: Source) -> Dataset | None:
    try:
        return READERS[layout](replace(source))
    except InputError:
        return None
