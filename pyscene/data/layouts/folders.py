"""Images and masks in two folders, as in mmsegmentation, or side by side in one."""

from pyscene.data.dataset import Dataset
from pyscene.data.masks import mask_dataset
from pyscene.data.pairing import IMAGE_FOLDERS, MASK_FOLDERS, Named, named, side_by_side, under
from pyscene.data.source import Source
from pyscene.data.tree import pictures


def read(source: Source) -> Dataset | None:
    images, masks = _sort(source)
    if not masks:
        return None
    return mask_dataset(source, "images and masks", source.pair(images, masks), source.table())


def _sort(source: Source) -> tuple[Named, Named]:
    """The images and the masks. Either folder may lie inside the other."""
    found = pictures(source.files)
    if source.masks:
        masks = named(source.masks)
    else:
        masks = under(found, MASK_FOLDERS) or named(found if source.images else [])
    images = source.images_under(IMAGE_FOLDERS) or named(found)
    if apart := _besides(images, masks):
        return (apart, masks) if masks else side_by_side(found)
    apart = _besides(masks, images)
    return (images, apart) if apart else side_by_side([file for _, file in masks])


def _besides(files: Named, others: Named) -> Named:
    taken = {file.location.absolute() for _, file in others}
    return [(name, file) for name, file in files if file.location.absolute() not in taken]
