import http.server
import os
import subprocess
import sys
import threading
import zipfile

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from rasterio.enums import ColorInterp

from pyscene.data import band_names, count_pages, read_bands, read_pages, to_rgb
from pyscene.data.rasters import open_raster, strips, without_data
from pyscene.data.tree import list_files
from pyscene.errors import InputError
from tests.data.make import photo, write_map
from tests.data.test_images import STORED

PHOTO = photo(0, 70, 50)
BANDS = np.dstack([PHOTO, photo(1, 70, 50)])
DARK_TOP = PHOTO >> 4 * (np.arange(70) < 40).astype(np.uint8)[:, None, None]


def by_strips(path):
    """The picture from strips that fit no tile, which must be that of the whole image."""
    with open_raster(path, str(path)) as raster:
        rows = list(strips(raster.shape[0], 13))
        image = np.vstack([raster.read(*strip) for strip in rows])
        parts = np.ma.vstack([raster.read_bands(*strip) for strip in rows])
    assert parts.tolist() == read_bands(path).tolist()
    np.testing.assert_array_equal(image, to_rgb(read_bands(path), band_names(path)))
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
@pytest.mark.parametrize("bands", [2, 3, 4, 6])
def test_every_layout_gives_all_the_bands(tmp_path, layout, bands):
    for pixels in (BANDS, BANDS.astype(np.uint16) * 257):
        path = write_map(tmp_path / "a.tif", pixels[..., :bands], **layout)
        np.testing.assert_array_equal(read_bands(path), pixels[..., :bands], strict=True)
        by_strips(path)


def test_jpeg_tiles(tmp_path):
    flat = np.full((40, 40, 3), (200, 90, 30), np.uint8)
    path = write_map(tmp_path / "a.tif", flat, tiled=True, compress="jpeg", photometric="ycbcr")
    np.testing.assert_allclose(by_strips(path).astype(int), flat, atol=3)


def test_bands_that_are_marked_with_their_colours(tmp_path):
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
    np.testing.assert_array_equal(to_rgb(pixels), DARK_TOP)


@pytest.mark.parametrize(
    ("pixels", "nodata"),
    [(PHOTO * np.uint16(16), 65535), (PHOTO * np.int16(16), -9999), (PHOTO / 255, np.nan)],
)
def test_nodata_does_not_set_the_scale(tmp_path, pixels, nodata):
    pixels[:9] = nodata
    path = write_map(tmp_path / "a.tif", pixels, nodata=nodata)
    np.testing.assert_array_equal(by_strips(path)[9:], PHOTO[9:])
    with open_raster(path, "a") as raster:
        assert without_data(raster.read_bands(5, 20)).sum(axis=1).tolist() == [50] * 4 + [0] * 11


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
    np.testing.assert_array_equal(read_bands(tmp_path / "a.tif"), read_bands(picture)[::-1, ::-1])


def test_premultiplied_alpha(tmp_path):
    faded = np.dstack([PHOTO // 2, np.full_like(PHOTO[..., 0], 128)])
    tifffile.imwrite(tmp_path / "a.tif", faded, extrasamples=["assocalpha"])
    np.testing.assert_allclose(read_bands(tmp_path / "a.tif").astype(int), PHOTO, atol=3)


def test_a_large_image_is_stretched_alike_whole_and_by_strips(tmp_path, monkeypatch):
    monkeypatch.setattr("pyscene.data.rgb._SAMPLED_PIXELS", 500)
    pixels = np.random.default_rng(0).gamma(2, 300, (600, 9, 5)).astype(np.float32)
    assert by_strips(write_map(tmp_path / "a.tif", pixels)).std() > 25
    with open_raster(tmp_path / "a.tif", "a") as raster:
        np.testing.assert_array_equal(raster.stretch(3).apply(pixels), to_rgb(pixels[..., :3]))


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_few_bits_run_up_to_white(tmp_path, bits):
    values = PHOTO[..., :1] >> (8 - bits)
    shown = by_strips(write_map(tmp_path / "a.tif", values, nbits=bits))
    np.testing.assert_array_equal(shown, (values * (255 // (2**bits - 1))).repeat(3, 2))


@pytest.mark.parametrize("shape", [(70, 50, 2), (70, 50, 4), (70, 50, 6)])
def test_an_array_that_tifffile_wrote_with_its_defaults(tmp_path, shape):
    tifffile.imwrite(tmp_path / "a.tif", BANDS[..., : shape[2]])
    np.testing.assert_array_equal(read_bands(tmp_path / "a.tif"), BANDS[..., : shape[2]])


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("TCYX", {"imagej": True}),
        ("TCYX", {"imagej": True, "truncate": True, "byteorder": ">"}),
        ("TCYX", {"ome": True}),
        ("CTYX", {"ome": True, "compression": "zlib"}),
    ],
)
def test_channels_that_are_stored_as_pages_are_bands(tmp_path, axes, options):
    frames = np.stack(np.split(BANDS * np.uint16(9), 3, axis=2))
    stored = frames.transpose(["TYXC".index(axis) for axis in axes])
    metadata = {"axes": axes, "Channel": {"Name": ["DAPI", "GFP"]}}
    path = tmp_path / os.fsdecode(b"caf\xe9.tif")
    with path.open("wb") as stream:
        tifffile.imwrite(stream, stored, photometric="minisblack", metadata=metadata, **options)
    np.testing.assert_array_equal(list(read_pages(path)), frames, strict=True)
    assert band_names(path) == (("DAPI", "GFP") if "ome" in options else ())


def test_overviews_and_masks_are_no_pages(tmp_path):
    path = write_map(tmp_path / "a.tif", PHOTO)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(path, "r+") as file:
        file.write_mask(PHOTO[..., 0] > 99)
        file.build_overviews([2, 4])
    assert count_pages(path) == 1
    np.testing.assert_array_equal(read_bands(path).mask.all(2), PHOTO[..., 0] <= 99)


@pytest.mark.parametrize(
    ("count", "dtype", "nodata"), [(3, "u1", None), (4, "u1", None), (3, "f4", None), (1, "u2", 7)]
)
def test_the_transparent_part_of_a_map_is_nodata(tmp_path, count, dtype, nodata):
    alpha = np.where(np.arange(70) < 20, 0, 255)[:, None].repeat(50, 1)
    pixels = np.dstack([BANDS[..., :count] | 8, alpha]).astype(dtype)
    path = write_map(tmp_path / "a.tif", pixels, nodata=nodata, photometric="minisblack")
    with rasterio.open(path, "r+") as file:
        file.colorinterp = [*file.colorinterp[:-1], ColorInterp.alpha]
    np.testing.assert_array_equal(read_bands(path).data, pixels[..., :-1])
    with open_raster(path, "a") as raster:
        np.testing.assert_array_equal(without_data(raster.read_bands(0, 70)), alpha == 0)


@pytest.mark.parametrize("zipped", [False, True])
def test_nodata_in_one_band_and_in_sidecars(tmp_path, zipped):
    pixels = BANDS.astype(np.int16)
    pixels[:5, :, 1] = -9999
    path = write_map(tmp_path / "maps/a.tif", pixels)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as file:
        file.write_mask(np.indices((70, 50))[0] < 60)
    band = '<PAMRasterBand band="2"><Description>nir</Description><NoDataValue>-9999</NoDataValue>'
    (tmp_path / "maps/a.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMRasterBand></PAMDataset>")
    if zipped:
        with zipfile.ZipFile(tmp_path / "maps.zip", "w") as archive:
            for file in path.parent.iterdir():
                archive.write(file, file.name)
        path = list_files(tmp_path / "maps.zip")[0]
    expected = pixels == -9999
    expected[60:] = True
    np.testing.assert_array_equal(read_bands(path).mask, expected)
    assert band_names(path) == ("", "nir", "", "", "", "")


def test_pure_colours_are_not_nodata(tmp_path):
    pixels = np.array([[(0, 0, 0), (255, 0, 0)]], np.uint8)
    found = read_bands(write_map(tmp_path / "a.tif", pixels, nodata=0))
    assert found.tolist() == [[[None] * 3, [255, 0, 0]]]


def test_too_many_bands_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.tif: 33 bands is over the limit of 32"):
        read_bands(write_map(tmp_path / "a.tif", PHOTO.repeat(11, 2)))


def test_sidecars_that_name_a_url_are_not_followed(tmp_path):
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"/vsicurl/http://127.0.0.1:{server.server_port}/a.tif"
        vrt = (
            '<VRTDataset rasterXSize="50" rasterYSize="70"><Metadata>'
            '<MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata><VRTRasterBand dataType="Byte">'
            f"<SimpleSource><SourceFilename>{url}</SourceFilename></SimpleSource>"
            "</VRTRasterBand></VRTDataset>"
        )
        pam = f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{url}</MDI></Metadata>'
        sidecars = {"msk": vrt, "ovr": vrt, "aux.xml": f"<PAMDataset>{pam}</PAMDataset>"}
        sidecars["aux"] = (
            'EHFA_HEADER_TAG<VRTDataset rasterXSize="50" rasterYSize="70" '
            'subClass="VRTWarpedDataset"><VRTRasterBand dataType="Byte" '
            f'subClass="VRTWarpedRasterBand"/><GDALWarpOptions><SourceDataset>{url}'
            "</SourceDataset></GDALWarpOptions></VRTDataset>"
        )
        for index, (suffix, text) in enumerate(sidecars.items()):
            write_map(tmp_path / f"{index}.tif", PHOTO)
            (tmp_path / f"{index}.tif.{suffix}").write_text(text)
        # In a process of its own: GDAL would hold the lock that the server needs to answer.
        script = (
            "import sys, pathlib; from pyscene.data.rasters import open_raster, without_data\n"
            "for name in sys.argv[1:]:\n"
            "    with open_raster(pathlib.Path(name), name) as r:\n"
            "        print(without_data(r.read_bands(0, 70)).sum())"
        )
        command = [sys.executable, "-c", script, *tmp_path.glob("*.tif")]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        server.shutdown()
    assert (requests, done.stdout.split()) == ([], ["0"] * 4)


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"compression": "zlib"}])
def test_a_stack_that_is_cut_off_is_no_shorter_stack(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", BANDS.transpose(2, 0, 1), **options)
    path.write_bytes(path.read_bytes()[:12_000])
    with pytest.raises(InputError, match=r"a\.tif: the image is damaged or cut off"):
        count_pages(path)


def test_the_usual_nodata_of_floats_logs_nothing(tmp_path, caplog):
    lowest = float(np.finfo("f4").min)
    path = write_map(tmp_path / "a.tif", np.array([[[lowest], [1]]], "f4"), nodata=lowest)
    assert (read_bands(path).tolist(), caplog.text) == ([[[None], [1]]], "")


@pytest.mark.parametrize(("first", "marked"), [(True, 1), (False, 1), (False, 0)])
def test_a_thumbnail_is_no_page(tmp_path, first, marked):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for pixels, flag in [(PHOTO, 0), (PHOTO[::5, ::5], marked)][:: -1 if first else 1]:
            file.write(pixels, subfiletype=flag, metadata=None)
    np.testing.assert_array_equal(read_bands(tmp_path / "a.tif"), PHOTO)
