"""What is refused at once, before it can exhaust memory or disk. All lie far above real use."""

from pyscene.errors import InputError

MAX_PIXELS = 175_000_000  # just under the size at which Pillow itself refuses
MAX_SIDE = 500_000  # of a TIFF, which may have more pixels because it is read in strips
MAX_CLASSES = 4_096
MAX_FILE_BYTES = 1 << 30  # of an image or annotation; twice COCO's training annotations
MAX_TABLE_BYTES = 1 << 20
MAX_SHAPES = 100_000  # in one image
MAX_OUTLINE = 2_000_000  # the length of one shape's outline, in pixels
MAX_TAR_BYTES = 8 << 30  # a tar file is unpacked; a zip is read in place and has no such limit


def check_class_count(count: int, origin: object) -> None:
    if count > MAX_CLASSES:
        raise InputError(f"{origin}: {count:,} classes is over the limit of {MAX_CLASSES:,}")
