"""The values in one mask file, as ids or as colours."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from pyscene.data import images
from pyscene.data.colors import Color, pack
from pyscene.data.decoding import check_size, decoding, masked, upright
from pyscene.data.names import IGNORE
from pyscene.data.rasters import open_raster
from pyscene.data.tables import Row, Table
from pyscene.data.tiffs import RGB
from pyscene.data.tree import File
from pyscene.errors import InputError

METADATA_KEY = "pyscene"
NODATA = -(1 << 31)
# Two values beyond 0xRRGGBB.
CLEAR = 1 << 24  # the untouched part of a transparent layer
OFF_TABLE = CLEAR + 1  # a pixel of a lossy file that is near no colour of the table
GREY = 0x010101
_JPEG_TOLERANCE = 48  # a distance in RGB


@dataclass(frozen=True)
class Decoding:
    """What only the whole dataset, or the user, can say about each file's values."""

    table_colors: Collection[Color] = ()  # to which a lossy file's pixels are moved
    grey_palettes: bool = False  # an index stands for its grey, as in a GIF of a grey mask
    keep_zero: bool = False  # 0 is a class even where it is marked as nodata


@dataclass(frozen=True)
class Mask:
    """One picture of a mask file, upright."""

    values: np.ndarray  # H×W ids, or 0xRRGGBB in a colour mask; either may be NODATA
    kind: str  # "bits", "grey", "palette", "grey RGB" or "colour"
    palette: np.ndarray | None = None  # each index's 0xRRGGBB
    nodata: float | None = None  # the stored value that became NODATA
    metadata: str = "null"  # what pyscene wrote there, as JSON
    georeference: dict[str, Any] = field(default_factory=dict)

    def colors_of(self, values: np.ndarray) -> np.ndarray:
        """Some of this mask's values as 0xRRGGBB."""
        if self.kind == "colour":
            return values
        values = values.astype(np.int64)
        if self.palette is not None:
            colors = self.palette[values.clip(0, len(self.palette) - 1)]
        else:
            colors = np.where(values == 0xFFFF, 255, values) * GREY
        return np.where(values == NODATA, NODATA, colors)


def open_mask(file: File, page: int | None = None, how: Decoding = Decoding()) -> Mask:  # noqa: B008
    page = page if file.page is None else file.page
    mask, lossy = (_from_tiff if images.is_tiff_file(file) else _from_picture)(file, page, how)
    if lossy:
        if not how.table_colors:
            raise InputError(
                f"{file}: is {lossy}, whose compression changes a mask's values; export the "
                "masks as PNG, or give each class's colour with --classes"
            )
        values = _snapped(mask.colors_of(mask.values), list({*how.table_colors, (0, 0, 0)}))
        return replace(mask, values=values, kind="colour", palette=None)
    if how.grey_palettes and mask.palette is not None:
        greys = np.where(mask.values == NODATA, NODATA, mask.colors_of(mask.values) & 255)
        return replace(mask, values=greys, kind="grey", palette=None)
    return mask


def channels(values: np.ndarray) -> np.ndarray:
    """N packed colours as N×3 floats."""
    return (values[:, None] >> [16, 8, 0] & 255).astype(float)


def embedded_table(mask: Mask, file: File) -> Table | None:
    """The class table in a mask that pyscene wrote."""
    with file.expecting("pyscene metadata"):
        if (metadata := json.loads(mask.metadata)) is None:
            return None
        metadata = metadata.get(METADATA_KEY, metadata)  # a TIFF's description wraps it
        named = enumerate(zip(metadata["classes"], metadata["colors"], strict=True))
        rows = [Row(str(name), i, tuple(bytes([r, g, b]))) for i, (name, (r, g, b)) in named]  # type: ignore[arg-type]
    return Table((Row(IGNORE, 255 if len(rows) <= 255 else 0xFFFF), *rows), str(file))


def _from_tiff(file: File, page: int | None, how: Decoding) -> tuple[Mask, str]:
    with open_raster(file, str(file), page) as raster:
        check_size(*raster.shape[::-1], str(file))
        if how.keep_zero:
            raster.nodata = tuple(value or None for value in raster.nodata)
        samples, alpha = raster.read_samples(0, raster.shape[0])
    if samples.shape[2] == 4 and raster.page.photometric == RGB:  # a translucent layer
        samples, alpha = samples[..., :3], np.ma.getdata(samples)[..., 3]
    if alpha is not None and raster.georeference:
        samples, alpha = masked(samples, np.ma.getmask(samples) | (alpha == 0)[..., None]), None
    values, kind = _values(samples, alpha, file)
    palette = None
    if raster.palette is not None:
        kind, palette = "palette", _packed(raster.palette)
    elif raster.page.bits == 1 and kind == "grey":
        kind, values = "bits", np.where(values == 1, 255, values)
    is_ours = raster.description.startswith(f'{{"{METADATA_KEY}":')
    metadata = raster.description if is_ours else "null"
    mask = Mask(values, kind, palette, raster.nodata[0], metadata, raster.georeference)
    return mask, f"a {raster.lossy}-compressed TIFF" if raster.lossy else ""


def _from_picture(file: File, page: int | None, _how: Decoding) -> tuple[Mask, str]:
    (picture, content), palette = images.open_page(file, page), None
    with decoding(str(file)):
        orientation, metadata = images.orientation_of(picture), picture.info.get(METADATA_KEY)
        if images.is_deep_color_png(content):
            samples = images.read_deep_color_png(content, picture)
        else:
            mode = {"1": "L", "CMYK": "RGB", "PA": "P"}.get(picture.mode)
            samples = np.asarray(picture.convert(mode) if mode else picture)
            samples = upright(np.atleast_3d(samples), orientation)
    alpha = samples[..., -1] if samples.shape[2] in (2, 4) else None
    values, kind = _values(samples if alpha is None else samples[..., :-1], alpha, file)
    if picture.mode == "P":
        rgb = [*(picture.getpalette() or []), *[0] * 768][:768]
        kind, palette = "palette", _packed(np.reshape(rgb, (256, 3)))
    mask = Mask(values, "bits" if picture.mode == "1" else kind, palette, None, metadata or "null")
    return mask, _lossy_format(picture, content)


def _lossy_format(picture: Image.Image, content: bytes) -> str:
    if picture.format == "WEBP":
        start = 12  # its chunks are `VP8 ` if lossy, and an animation's lie within `ANMF`
        while (name := content[start : start + 4]) not in (b"VP8 ", b"VP8L", b""):
            size = 16 if name == b"ANMF" else int.from_bytes(content[start + 4 :][:4], "little")
            start += 8 + size + size % 2
        return "" if name == b"VP8L" else "a lossy WebP"
    return {"JPEG": "a JPEG", "MPO": "a JPEG", "AVIF": "an AVIF"}.get(picture.format or "", "")


def _values(samples: np.ndarray, alpha: np.ndarray | None, file: File) -> tuple[np.ndarray, str]:
    """H×W×C samples as ids or colours, and which of the two they are."""
    empty = np.ma.getmaskarray(samples).all(2) if np.ma.is_masked(samples) else np.False_
    values, count = np.ma.getdata(samples), samples.shape[2]
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):  # the ends of the range stand for nodata, marked or not
            empty = empty | ~(np.abs(values) < 2.0**63).all(2)
        values = np.where(empty[..., None], 0, values)
        if (values != np.rint(values)).any():
            raise InputError(
                f"{file}: holds fractions, but a mask holds class ids; "
                "threshold probabilities, and resize masks by nearest neighbour"
            )
    if not np.can_cast(values.dtype, np.int32):
        values = values.astype(np.int64)

    is_grey = all(np.array_equal(values[..., 0], values[..., band]) for band in range(1, count))
    if count not in (1, 3) and not is_grey:
        raise InputError(f"{file}: has {count} bands, but a mask is one band of ids, or colours")
    result = values[..., 0] if is_grey else _packed(_as_bytes(values, file))
    kind = "colour" if not is_grey else "grey RGB" if count > 1 else "grey"
    if alpha is not None and (clear := _untouched(result, alpha, count)).any():
        colors = _packed(_as_bytes(values, file)[..., [0] * 3]) if is_grey else result
        result, kind = np.where(clear, np.int32(CLEAR), colors), "colour"
    if empty.any():
        result = np.where(empty, np.int32(NODATA), result)
    return result, kind


def _untouched(values: np.ndarray, alpha: np.ndarray, count: int) -> np.ndarray:
    """The part of a layer that nobody painted: transparent, over one colour."""
    clear = alpha == 0
    hidden = values[clear]
    if hidden.size and (hidden == hidden[0]).all():
        # In grey, the value itself is the id unless paint has that value too.
        return clear & (count == 3 or (values[~clear] == hidden[0]).any())
    return clear & (values == 0) & (count == 3)  # an eraser leaves the colours under it


def _as_bytes(values: np.ndarray, file: File) -> np.ndarray:
    if values.dtype == np.uint8 or (values.min() >= 0 and values.max() <= 255):
        return values
    if values.dtype != np.uint16:
        raise InputError(f"{file}: has 3 bands that hold neither one id nor a colour")
    return values >> 8


def _packed(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = (rgb[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue


def _snapped(values: np.ndarray, colors: list[Color]) -> np.ndarray:
    from scipy.spatial import KDTree

    seen, places = np.unique(values, return_inverse=True)
    distances, nearest = KDTree(colors).query(channels(seen), k=2)
    sure = distances[:, 0] <= np.minimum(_JPEG_TOLERANCE, distances[:, 1] / 2)
    packed = np.array([pack(color) for color in colors], np.int32)
    moved = np.where(sure, packed[nearest[:, 0]], OFF_TABLE)
    return np.where(np.isin(seen, (NODATA, CLEAR)), seen, moved)[places].reshape(values.shape)
