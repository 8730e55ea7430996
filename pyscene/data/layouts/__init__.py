"""One reader a layout. Each returns a dataset, or None if the files are not of its kind."""

from pyscene.data.layouts import (
    ade20k,
    cityscapes,
    coco,
    folders,
    labelme,
    roboflow,
    siftflow,
    stanford,
    voc,
)

# From the most particular to the most general.
READERS = tuple(
    layout.read
    for layout in (siftflow, stanford, cityscapes, ade20k, voc, roboflow, coco, labelme, folders)
)
