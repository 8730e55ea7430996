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
READERS = {
    layout.__name__.rpartition(".")[2]: layout.read
    for layout in (siftflow, stanford, cityscapes, ade20k, voc, roboflow, coco, labelme, folders)
}
# Converters leave these side by side for the same images, and either may be the newer.
RIVALS = ("coco", "labelme", "folders")
