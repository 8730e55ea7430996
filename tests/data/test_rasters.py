import numpy as np
import pytest
import tifffile
from PIL import Image

from pyscene.data import read_image
from pyscene.data.rasters import open_raster, strips
from pyscene.errors import InputError
from tests.data.make import photo, write_map
from tests.data.test_images import STORED

PHOTO = photo(0, 70, 50)
BANDS = np.dstack([PHOTO, photo(1, 70, 50)])
DARK_TOP = PHOTO >> 4 * (np.arange(70) < 40).astype(np.uint8)[:, None, None]


def by_strips(path):
    """The image from strips that fit no tile, which must be what `read_image` gives."""
    with open_raster(path, str(path)) as raster:
        image = np.vstack([raster.read(*rows) for rows in strips(raster.shape[0], 13)])
    np.testing.assert_array_equal(image, read_image(path))
    return image


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"blockysize": 70, "compress": "deflate"},
        {"tiled": True, "blockxsize": 16, "blockysize": 32, "compress": "lzw", "predictor": 2},
        {"bigtiff": "yes", "endianness": "big", "compress": "zstd"},
        {"interleave": "band", "compress": "packbits"},
    ],
    ids=["strips", "one strip", "tiles", "BigTIFF", "planes"],
)
@pytest.mark.parametrize("bands", [3, 4, 6])
def test_every_layout_gives_the_first_three_bands(tmp_path, layout, bands):
    for pixels in (BANDS, BANDS.astype(np.uint16) * 257):
        path = write_map(tmp_path / "a.tif", pixels[..., :bands], **layout)
        np.testing.assert_array_equal(by_strips(path), PHOTO)


def test_jpeg_tiles(tmp_path):
    flat = np.full((40, 40, 3), (200, 90, 30), np.uint8)
    path = write_map(tmp_path / "a.tif", flat, tiled=True, compress="jpeg", photometric="ycbcr")
    np.testing.assert_allclose(by_strips(path).astype(int), flat, atol=3)


def test_bands_that_are_marked_with_their_colours(tmp_path):
    import rasterio
    from rasterio.enums import ColorInterp

    path = write_map(tmp_path / "a.tif", BANDS[..., [2, 1, 0, 3]].astype(np.uint16) * 257)
    with rasterio.open(path, "r+") as file:
        file.colorinterp = [ColorInterp[name] for name in ("blue", "green", "red", "undefined")]
    np.testing.assert_array_equal(by_strips(path), PHOTO)


@pytest.mark.parametrize(
    "pixels",
    [DARK_TOP * np.uint16(256), DARK_TOP * np.int16(16), DARK_TOP / np.float32(255)],
    ids=["16 bits", "12 bits", "floats"],
)
def test_a_dark_strip_is_scaled_as_the_whole_array_is(tmp_path, pixels):
    np.testing.assert_array_equal(by_strips(write_map(tmp_path / "a.tif", pixels)), DARK_TOP)
    np.testing.assert_array_equal(read_image(pixels), DARK_TOP)


@pytest.mark.parametrize(
    ("pixels", "nodata"),
    [(PHOTO * np.uint16(16), 65535), (PHOTO * np.int16(16), -9999), (PHOTO / 255, np.nan)],
)
def test_nodata_does_not_set_the_scale(tmp_path, pixels, nodata):
    pixels[:9] = nodata
    path = write_map(tmp_path / "a.tif", pixels, nodata=nodata)
    np.testing.assert_array_equal(by_strips(path)[9:], PHOTO[9:])
    with open_raster(path, "a") as raster:
        assert raster.without_data(5, 20).sum(axis=1).tolist() == [50] * 4 + [0] * 11


def test_values_out_of_range_get_a_message(tmp_path):
    with pytest.raises(InputError, match=r"a\.tif: float pixels must run from 0 to 1"):
        read_image(write_map(tmp_path / "a.tif", PHOTO.astype(np.float32)))


@pytest.mark.parametrize("orientation", STORED)
def test_strips_are_upright(tmp_path, orientation):
    tag = (274, "H", 1, orientation)
    tifffile.imwrite(tmp_path / "a.tif", STORED[orientation](PHOTO), tile=(16, 16), extratags=[tag])
    np.testing.assert_array_equal(by_strips(tmp_path / "a.tif"), PHOTO)


@pytest.mark.parametrize("mode", ["1", "LA", "P", "RGBA", "CMYK", "LAB"])
def test_what_pillow_writes_reads_as_in_pillow(tmp_path, mode):
    exif = Image.Exif()
    exif[0x0112] = 3
    picture = Image.fromarray(PHOTO).convert(mode)
    picture.save(tmp_path / "a.tif", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), read_image(picture)[::-1, ::-1])


def test_premultiplied_alpha(tmp_path):
    faded = np.dstack([PHOTO // 2, np.full_like(PHOTO[..., 0], 128)])
    tifffile.imwrite(tmp_path / "a.tif", faded, extrasamples=["assocalpha"])
    np.testing.assert_allclose(read_image(tmp_path / "a.tif").astype(int), PHOTO, atol=3)
