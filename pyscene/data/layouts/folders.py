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
    if source.images and source.images == source.masks:
        return side_by_side(source.images)
    found = pictures(source.files)
    if source.images and source.masks and len(source.images) <= len(source.masks):
        masks = _besides(named(source.masks), named(source.images))  # one may lie in the other
    elif source.masks:
        masks = named(source.masks)
    else:
        masks = under(found, MASK_FOLDERS)
        masks = _besides(masks or named(found if source.images else []), named(source.images or []))
    if not masks:
        return side_by_side(found)
    return _besides(source.images_under(IMAGE_FOLDERS), masks) or _besides(
        named(found), masks
    ), masks


def _besides(files: Named, others: Named) -> Named:
    taken = {file.location.absolute() for _, file in others}
    return [(name, file) for name, file in files if file.location.absolute() not in taken]
