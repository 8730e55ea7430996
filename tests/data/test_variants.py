"""One small dataset, saved in the ways that tools save it, reads as the clean one does."""

import csv
import io
import json
import random

import numpy as np
import pytest
import rasterio.shutil
import tifffile
from PIL import Image

from pyscene.data import open_dataset
from pyscene.errors import InputError
from tests.data.make import BLUE, GREEN, RED, bands, paletted, photo, write, write_map

NAMES, COLORS = ("bare soil", "maïs", "water"), (RED, GREEN, BLUE)
LABELS = [bands(0, 1, 2, dtype=int), bands(2, 0, dtype=int), bands(1, 2, 0, 1, dtype=int)]
TYPES = ["u1", "u2", "i2", "u4", "i4", "i8", "f4", "f8"]


def save_picture(path, picture, rng):
    """Returns whether the format is lossy."""
    formats = [("png", {"optimize": True}), ("PNG", {}), ("tif", {"compression": "tiff_lzw"})]
    if picture.mode in ("L", "P", "RGB"):
        formats += [("bmp", {}), ("tiff", {"compression": "packbits"})]
    if picture.mode == "L":
        formats += [("gif", {}), ("pgm", {})]
    if picture.mode in ("L", "RGB"):
        formats += [("webp", {"lossless": True})]
    lossy = [("jpg", {}), ("webp", {}), ("tif", {"compression": "jpeg"})]
    is_lossy = picture.mode in ("L", "RGB") and rng.random() < 0.15
    suffix, options = rng.choice(lossy if is_lossy else formats)
    picture.save(f"{path}.{suffix}", **options)
    return is_lossy


def save_raster(path, ids, rng, nodata):
    path, dtype = path.with_name(f"{path.name}.tif"), rng.choice(TYPES)
    if nodata == "any":
        nodata = rng.choice([255, *[-9999] * (dtype[0] != "u"), *[np.nan] * (dtype[0] == "f")])
    values = (ids if nodata is None else np.where(ids < 0, nodata, ids)).astype(dtype)
    if nodata is None and rng.random() < 0.4:
        tifffile.imwrite(path, values, byteorder=rng.choice("<>"), bigtiff=rng.random() < 0.5)
        return
    options = {"compress": rng.choice(["none", "lzw", "deflate", "zstd"]), "nodata": nodata}
    if dtype == "u1" and values.max() < 4:
        options["nbits"] = rng.choice([2, 4, 8])
    write_map(path, values[..., None], **options)
    if rng.random() < 0.3:
        rasterio.shutil.copy(path, cog := path.with_name("cog"), "COG", overview_count=2)
        cog.replace(path)


def save_mask(path, labels, kind, ids, rng):
    """`labels` has -1 where it is unlabelled. Returns whether the format is lossy."""
    if kind in ("raster", "nodata", "zero nodata"):
        nodata = {"raster": None, "nodata": "any", "zero nodata": 0}[kind]
        return save_raster(path, np.array([*ids, -1])[labels], rng, nodata)
    grey = np.array([*ids, 255], np.uint8)[labels]
    picture = {
        "palette": lambda: paletted(grey, [*COLORS, *[(224, 224, 192)] * 253]),
        "colour": lambda: Image.fromarray(np.array(COLORS, np.uint8)[labels]),
        "16 bits": lambda: Image.fromarray(np.array([*ids, 65535], np.uint16)[labels]),
    }.get(kind, lambda: Image.fromarray(grey))()
    if kind in ("grey", "stretched", "colour"):
        picture = picture.convert(rng.choice([picture.mode, picture.mode, "RGB", "RGBA"]))
    return save_picture(path, picture, rng)


def table(kind, ids, rng):
    rows = list(zip(ids, NAMES, COLORS, strict=True))
    form = rng.choice(["columns", "columns", "lines", "json", *["names"] * (kind != "colour")])
    if form == "names":
        return "classes.txt", rng.choice(["\n", "\r\n"]).join(NAMES)
    rng.shuffle(rows)
    values = {n: "#" + bytes(c).hex() if kind == "colour" else str(i) for i, n, c in rows}
    if form == "json":
        return "classes.json", json.dumps({value: name for name, value in values.items()})
    if form == "lines":
        return "labels.txt", "".join(f"{value} {name}\n" for name, value in values.items())
    title = rng.choice(["color", "hex"] if kind == "colour" else ["id", "value", "code", "No."])
    order, text = rng.choice([1, -1]), io.StringIO()
    writer = csv.writer(text, delimiter=rng.choice(",;\t"), quoting=rng.choice([0, 1]))
    writer.writerows(row[::order] for row in [("name", title), *values.items()])
    return "classes.csv", rng.choice(["", "\ufeff"]) + text.getvalue()


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(
    "kind", ["grey", "stretched", "16 bits", "palette", "colour", "raster", "nodata", "zero nodata"]
)
def test_a_variant_reads_as_the_clean_dataset_or_is_refused_as_lossy(tmp_path, kind, seed):
    rng = random.Random(f"{kind} {seed}")
    ids = {
        "stretched": rng.choice([(0, 127, 255), (85, 170, 255)]),
        "palette": (0, 1, 2),
        "zero nodata": (1, 2, 3),
    }.get(kind, rng.choice([(0, 1, 2), (1, 2, 3), (0, 7, 26)]))
    truth = [labels.copy() for labels in LABELS]
    if kind not in ("stretched", "colour"):
        truth[0][:5] = -1
    images, masks = rng.choice(
        [("images", "masks"), ("img_dir", "ann_dir"), ("train", "trainannot")]
    )
    ending, has_table = rng.choice(["", "_mask", "_gt", "_Simple Segmentation"]), rng.random() < 0.7
    write(tmp_path, dict([table(kind, ids, rng)] * has_table))
    (tmp_path / masks).mkdir()
    lossy = False
    for index, labels in enumerate(truth):
        write(tmp_path, {f"{images}/plot{index}.{rng.choice(['png', 'tif'])}": photo(index)})
        lossy |= bool(save_mask(tmp_path / masks / f"plot{index}{ending}", labels, kind, ids, rng))

    options = {"images": images, "masks": masks} if lossy and masks == "trainannot" else {}
    if lossy and not (kind == "colour" and has_table):
        with pytest.raises(InputError, match="compression changes a mask's values"):
            open_dataset(tmp_path, **options)
        return
    data = open_dataset(tmp_path, **options)
    assert len(data.classes) == len(data) == 3
    order = [data.classes.index(name) for name in NAMES] if has_table else [0, 1, 2]
    order = [data.colors.index(color) for color in COLORS] if kind == "colour" else order
    for index, (_, image, found) in enumerate(data):
        np.testing.assert_array_equal(image, photo(index))
        compared = found >= 0 if lossy else np.ones(found.shape, bool)
        assert compared.mean() > 0.6
        assert (found == np.array([*order, -1])[truth[index]])[compared].all()
