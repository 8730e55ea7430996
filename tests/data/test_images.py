import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from pyscene.data import (
    as_dataset,
    band_names,
    count_pages,
    fingerprint,
    open_dataset,
    read_bands,
    read_pages,
    to_rgb,
)
from pyscene.data.images import decode_picture
from pyscene.errors import InputError
from tests.data.make import bands, paletted, photo, write, write_map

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


def shown(image):
    return to_rgb(read_bands(image))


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
            np.testing.assert_allclose(shown(given).astype(int), PHOTO, atol=5)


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
    np.testing.assert_array_equal(shown(tmp_path / name), expected)
    np.testing.assert_array_equal(shown(picture), expected)


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("pixels", [PHOTO, GREY], ids=["rgb", "grey"])
def test_16_bit_tiff_is_scaled(tmp_path, pixels, byteorder):
    tifffile.imwrite(tmp_path / "a.tif", pixels.astype(np.uint16) * 257, byteorder=byteorder)
    np.testing.assert_array_equal(shown(tmp_path / "a.tif"), shown(pixels))


def test_cmyk_and_multi_picture_jpegs(tmp_path):
    flat = np.full((16, 16, 3), (200, 90, 30), np.uint8)
    Image.fromarray(flat).convert("CMYK").save(tmp_path / "cmyk.jpg")
    depth = Image.new("RGB", (8, 8))
    Image.fromarray(flat).save(tmp_path / "phone.jpg", "MPO", save_all=True, append_images=[depth])
    for name in ("cmyk.jpg", "phone.jpg"):
        np.testing.assert_allclose(shown(tmp_path / name).astype(int), flat, atol=3)
        assert (count_pages(tmp_path / name), band_names(tmp_path / name)) == (1, ())


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_equal_their_uint8_twin(dtype):
    np.testing.assert_array_equal(shown((PHOTO / 255).astype(dtype)), PHOTO)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (PHOTO.astype(complex), "real numbers"),
        (PHOTO.transpose(2, 0, 1), r"not \(3, 24, 36\)"),
        (PHOTO[:0], "expected H×W"),
        (np.array([["a"]]), "numbers"),
        ([[1, 2]], "not list"),
    ],
)
def test_other_arrays_get_a_message(array, message):
    with pytest.raises(InputError, match=message):
        shown(array)


def test_views_equal_their_copies():
    frozen = PHOTO.copy()
    frozen.flags.writeable = False
    for view in (PHOTO[::-1, ::-1, ::-1], PHOTO[3:20:2, 5:], np.asfortranarray(PHOTO), frozen):
        image = shown(view)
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
        shown(tmp_path / name)


@pytest.mark.parametrize("side", [13_300, 100_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    png = bytearray((write(tmp_path, {"a.png": None}) / "a.png").read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(InputError, match=r"a\.png.*limit of 175 megapixels"):
        shown(write(tmp_path, {"a.png": bytes(png)}) / "a.png")


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("count", [2, 3, 4])
def test_a_16_bit_colour_png_keeps_its_bits(tmp_path, count, orientation):
    pixels = np.random.default_rng(0).integers(0, 1 << 16, (24, 36, count), np.uint16)
    stored, exif = STORED[orientation](pixels), Image.Exif()
    exif[0x0112] = orientation
    chunks = {
        b"IHDR": struct.pack(">IIBBxxx", *stored.shape[1::-1], 16, {2: 4, 3: 2, 4: 6}[count]),
        b"eXIf": exif.tobytes()[6:],
        b"IDAT": zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in stored)),
        b"IEND": b"",
    }
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )
    found = read_bands(write(tmp_path, {"a.png": png}) / "a.png")
    np.testing.assert_array_equal(found, pixels[..., : 1 if count == 2 else 3], strict=True)


@pytest.mark.parametrize("tag", [0x011A, 0x0128, 0x0213])
def test_a_mistyped_exif_tag_does_not_stop_the_turn(tmp_path, tag):
    entries = struct.pack("<HHIHxx", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", tag, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    path = tmp_path / "a.jpg"
    Image.fromarray(STORED[6](PHOTO)).save(path, exif=exif, quality=100, subsampling=0)
    for given in (path, decode_picture(path.read_bytes(), "a")):
        np.testing.assert_allclose(read_bands(given).astype(int), PHOTO, atol=5)


@pytest.mark.parametrize("suffix", ["tif", "gif", "webp", "png"])
def test_each_page_of_a_stack_or_an_animation(tmp_path, suffix):
    frames = [bands((9, 9, 9), (shade,) * 3) for shade in (50, 120, 250)]
    first, *rest = map(Image.fromarray, frames)
    first.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=rest, lossless=True)
    assert count_pages(path) == 3
    np.testing.assert_array_equal([read_bands(path, page) for page in range(3)], frames)
    np.testing.assert_array_equal(list(read_pages(path)), frames)
    with pytest.raises(InputError, match="is a stack of 3 pages"):
        read_bands(path)
    with pytest.raises(InputError, match="no page 3"):
        read_bands(path, 3)


@pytest.mark.parametrize("dtype", [np.int16, np.uint32, np.float16, np.float64, ">u2"])
def test_an_array_keeps_its_bands_and_values(dtype):
    pixels = np.dstack([PHOTO, PHOTO, GREY]).astype(dtype)
    found = read_bands(pixels)
    assert (type(found), found.dtype) == (np.ndarray, np.dtype(dtype).newbyteorder("="))
    np.testing.assert_array_equal(found, pixels)


@pytest.mark.parametrize(
    ("white", "dtype"),
    [(1, "f4"), (255, "f4"), (255, "u2"), (4095, "u2"), (4095, "i2"), (65535, "u2"), (65535, "f8")],
)
def test_a_photo_looks_the_same_at_any_depth_and_with_stray_pixels(white, dtype):
    pixels = (PHOTO * ((white + 1) / 256 if white > 255 else white / 255)).astype(dtype)
    np.testing.assert_array_equal(to_rgb(pixels), PHOTO)
    pixels[0, :3], pixels[0, 3] = 30_000, 0 if dtype == "u2" else -9999
    np.testing.assert_array_equal(to_rgb(pixels)[1:], PHOTO[1:])


@pytest.mark.parametrize("count", [1, 2, 3, 7])
@pytest.mark.parametrize(("low", "high"), [(-0.02, 0.2), (-30, -5), (200, 900), (7300, 12_000)])
def test_measurements_are_stretched_whatever_a_stray_pixel_holds(low, high, count):
    pixels = np.random.default_rng(0).uniform(low, high, (40, 40, count))
    picture = to_rgb(pixels)
    assert 80 < picture.mean() < 170
    assert picture.std() > 25
    pixels[0, 0], pixels[0, 1], pixels[0, 2] = 1e9, -3e38, np.nan
    np.testing.assert_array_equal(to_rgb(pixels)[1:], picture[1:])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(("count", "band"), [(2, 1), (4, 3), (4, 1), (8, 7)])
def test_a_signal_in_any_band_shows(tmp_path, count, band, dtype):
    pixels = np.full((24, 36, count), 90, dtype)
    pixels[..., band] = bands(20, 200)
    picture = to_rgb(read_bands(write_map(tmp_path / "a.tif", pixels))).astype(int)
    assert (picture[0, -1] - picture[0, 0]).max() > 50


@pytest.mark.parametrize(
    "names",
    [("Coastal", "Blue", "Green", "Red", "Red edge"), ("B1", "B02", "B03", "B04", "B8A")],
)
def test_bands_named_for_colours_are_shown_as_such(names):
    pixels = np.dstack([GREY, PHOTO[..., ::-1], GREY]) * np.uint16(16)
    np.testing.assert_array_equal(to_rgb(pixels, names), PHOTO)


def test_a_sample_keeps_its_bands_and_has_no_label_without_data(tmp_path):
    pixels = np.dstack([PHOTO, PHOTO]) * np.int16(-9)
    pixels[:2], pixels[2, :, 0] = 7, 7
    path = write_map(tmp_path / "images/a.tif", pixels, nodata=7)
    labels, masked = bands(0, 1, dtype=np.int16), np.ma.masked_equal(pixels, 7)
    datasets = [as_dataset([(image, labels)], classes=["a", "b"]) for image in (path, masked)]
    for data in (*datasets, open_dataset(write(tmp_path, {"masks/a.png": bands(0, 1)}))):
        assert (data[0].image.dtype, data[0].image.tolist()) == (np.int16, masked.tolist())
        assert (data[0].labels[:2] == -1).all()
        np.testing.assert_array_equal(data[0].labels[2:], labels[2:], strict=True)
        assert fingerprint(data[0].image) == fingerprint(pixels)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_an_animation_is_not_opened_again_for_each_page(tmp_path, monkeypatch, suffix):
    path, opened, real = tmp_path / f"a.{suffix}", [], Image.open
    for greys in ([10, 50, 90, 130, 170], [200, 150, 100, 50, 0]):  # the file is replaced
        first, *rest = (Image.new("RGB", (8, 8), (grey,) * 3) for grey in greys)
        first.save(path, save_all=True, append_images=rest, lossless=True)
        monkeypatch.setattr(Image, "open", lambda *a, **k: opened.append(a) or real(*a, **k))
        for page in (1, 2, 3, 4, 2, 4, 1):
            assert read_bands(path, page)[0, 0, 0] == greys[page]
    assert len(opened) == 2
