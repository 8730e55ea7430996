"""Images and masks in two folders, as in mmsegmentation, or side by side in one."""

from dataclasses import replace

from pyscene.data.dataset import Dataset
from pyscene.data.layouts import per_class
from pyscene.data.masks import mask_dataset
from pyscene.data.pairing import match, named, two_masks
from pyscene.data.sorting import named_images, named_masks, sort_pictures
from pyscene.data.source import Source

LAYOUT = "images and masks"


def read(source: Source) -> Dataset | None:
    is_per_class = source.layout == "per-class"
    images, masks, others = sort_pictures(source)
    masks = masks + others if is_per_class else masks
    if not masks:
        return None
    image_names = named(images) if source.images else named_images(images)
    mask_names = named(masks) if source.masks else named_masks(masks, images)
    data = None if source.layout == "folders" else per_class.read(source, image_names, mask_names)
    if data is not None or is_per_class:
        return data
    pairs = source.pair(image_names, mask_names)
    paired = {pair.image: pair.mask for pair in pairs}
    rivals = zip(others, match(image_names, named_masks(others, images)), strict=True)
    twice = [(image, other) for other, fits in rivals for _, image in fits if image in paired]
    source.problems += [two_masks(image, paired[image], other) for image, other in twice[:1]]
    table = source.table()
    data = mask_dataset(source, LAYOUT, pairs, table)
    if table and table.origin.lower().endswith("labelmap.txt") and "background" in data.classes:
        return replace(data, undrawn_background=True)  # CVAT's masks, moved out of their layout
    return data
