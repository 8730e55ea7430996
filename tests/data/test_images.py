import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from pyscene.data import fingerprint, open_dataset, read_image
from pyscene.errors import InputError
from tests.data.make import bands, paletted, photo, write

PHOTO = photo()
GREY = PHOTO[..., 0]
# What a camera stores, so that each EXIF orientation shows the picture upright.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def save_turned(path, pixels, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(STORED[orientation](pixels)).save(path, exif=exif, quality=100, subsampling=0)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_exif_rotation_gives_the_upright_picture(tmp_path, orientation, suffix):
    save_turned(path := tmp_path / f"a.{suffix}", PHOTO, orientation)
    with Image.open(path) as opened:
        for given in (path, str(path), opened):
            np.testing.assert_allclose(read_image(given).astype(int), PHOTO, atol=5)


def test_a_mask_lines_up_with_the_upright_image(tmp_path):
    save_turned(tmp_path / "images/a.jpg", bands((0, 0, 0), (255, 255, 255)), 6)
    sample = open_dataset(write(tmp_path, {"masks/a.png": bands(0, 1)}))[0]
    np.testing.assert_array_equal(sample.image[..., 0] > 128, sample.labels)


def test_a_mask_drawn_on_the_unturned_image_is_refused(tmp_path):
    save_turned(tmp_path / "images/a.jpg", PHOTO, 6)
    data = open_dataset(write(tmp_path, {"masks/a.png": np.rot90(bands(0, 1))}))
    with pytest.raises(InputError, match="EXIF"):
        data[0]


@pytest.mark.parametrize(
    ("name", "picture", "expected"),
    [
        ("grey.png", Image.fromarray(GREY), np.dstack([GREY] * 3)),
        ("grey-alpha.png", Image.fromarray(PHOTO[..., :2]), np.dstack([GREY] * 3)),
        ("alpha.png", Image.fromarray(np.dstack([PHOTO, GREY])), PHOTO),
        ("cmyk.tif", Image.fromarray(PHOTO).convert("CMYK"), PHOTO),
        ("bits.png", Image.fromarray(GREY > 99), np.dstack([(GREY > 99) * 255] * 3)),
        ("palette.png", paletted(bands(1, 0), [(1, 2, 3), (9, 8, 7)]), bands((9, 8, 7), (1, 2, 3))),
        ("16.png", Image.fromarray(GREY.astype(np.uint16) * 257), np.dstack([GREY] * 3)),
        ("16.tif", Image.fromarray(GREY.astype(np.uint16) * 256), np.dstack([GREY] * 3)),
        ("12.png", Image.fromarray(GREY.astype(np.uint16) * 16), np.dstack([GREY] * 3)),
        ("float.tif", Image.fromarray(GREY / np.float32(255)), np.dstack([GREY] * 3)),
    ],
)
def test_every_mode_gives_the_plain_rgb_picture(tmp_path, name, picture, expected):
    picture.save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), expected)
    np.testing.assert_array_equal(read_image(picture), expected)


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("pixels", [PHOTO, GREY], ids=["rgb", "grey"])
def test_16_bit_tiff_is_scaled(tmp_path, pixels, byteorder):
    tifffile.imwrite(tmp_path / "a.tif", pixels.astype(np.uint16) * 257, byteorder=byteorder)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), read_image(pixels))


def test_cmyk_and_multi_picture_jpegs(tmp_path):
    flat = np.full((16, 16, 3), (200, 90, 30), np.uint8)
    Image.fromarray(flat).convert("CMYK").save(tmp_path / "cmyk.jpg")
    depth = Image.new("RGB", (8, 8))
    Image.fromarray(flat).save(tmp_path / "phone.jpg", "MPO", save_all=True, append_images=[depth])
    for name in ("cmyk.jpg", "phone.jpg"):
        np.testing.assert_allclose(read_image(tmp_path / name).astype(int), flat, atol=3)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_equal_their_uint8_twin(dtype):
    np.testing.assert_array_equal(read_image((PHOTO / 255).astype(dtype)), PHOTO)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (PHOTO.astype(float), "from 0 to 1"),
        (PHOTO / 127.5 - 1, "from 0 to 1"),
        (np.full((4, 4), np.nan), "from 0 to 1"),
        (PHOTO.astype(int) - 128, "16 bits"),
        (PHOTO.transpose(2, 0, 1), r"not \(3, 24, 36\)"),
        (PHOTO[:0], "expected H×W"),
        (np.array([["a"]]), "numbers"),
        ([[1, 2]], "not list"),
    ],
)
def test_other_arrays_get_a_message(array, message):
    with pytest.raises(InputError, match=message):
        read_image(array)


def test_views_equal_their_copies():
    frozen = PHOTO.copy()
    frozen.flags.writeable = False
    for view in (PHOTO[::-1, ::-1, ::-1], PHOTO[3:20:2, 5:], np.asfortranarray(PHOTO), frozen):
        image = read_image(view)
        np.testing.assert_array_equal(image, view.copy())
        assert image.flags.c_contiguous
        assert image.flags.writeable
        assert fingerprint(view) == fingerprint(view.copy())


def test_fingerprints_tell_shapes_and_values_apart():
    changed = PHOTO.copy()
    changed[-1, -1, -1] ^= 1
    assert len({fingerprint(a) for a in (PHOTO, changed, PHOTO.reshape(36, 24, 3))}) == 3


@pytest.mark.parametrize(
    "name", ["cut.jpg", "cut.png", "cut.tif", "text.jpg", "empty.png", "no.jpg"]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_bad_file_is_named(tmp_path, name):
    write(
        tmp_path, {"text.jpg": "hello", "empty.png": "", name.replace("no", "yes") + ".png": None}
    )
    if name.startswith("cut"):
        whole = (write(tmp_path, {name: None}) / name).read_bytes()
        write(tmp_path, {name: whole[: len(whole) * 3 // 4]})
    with pytest.raises(InputError, match=name):
        read_image(tmp_path / name)


@pytest.mark.parametrize("side", [13_300, 100_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    png = bytearray((write(tmp_path, {"a.png": None}) / "a.png").read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(InputError, match=r"a\.png.*limit of 175 megapixels"):
        read_image(write(tmp_path, {"a.png": bytes(png)}) / "a.png")
