"""Files as users have them, through the commands that read them."""

import json
import select
import socket
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

import pyscene
from tests.data.make import (
    BLUE,
    RED,
    bands,
    box,
    coco,
    encoded,
    labelme,
    photo,
    shape,
    write,
    write_map,
)
from tests.data.test_masks import BLOB, discs, soft, with_map
from tests.scenes import landscapes, save_backbone
from tests.training.test_pretrained import frames

IDS = {"images/a.jpg": None, "masks/a.png": bands(0, 1, 1)}
NAMED = {"road": "33.33%", "car": "66.67%"}
BARE = {"0": "33.33%", "1": "66.67%"}
SUPERVISELY = [
    {"title": "road", "shape": "bitmap", "color": "#C81414", "id": 88},
    {"title": "car", "shape": "bitmap", "color": "#1414C8", "id": 89},
]
ADE20K = "Idx,Ratio,Train,Val,Stuff,Name\n" + "\n".join(
    f"{i},0.1,{i},{i},0,{({1: 'screen;crt', 2: 'screen;door;screen'}).get(i, f'c{i}')}"
    for i in range(1, 151)
)


def drawn(height):
    return coco({1: "leaf"}, {"a.jpg": [(1, [box(0, 0, 9, height)])]})


def with_mask(*masks):
    images = {f"images/{index}.jpg": None for index in range(len(masks))}
    return images | {f"masks/{index}.png": mask for index, mask in enumerate(masks)}


def shares(report):
    cells = (line.rsplit(maxsplit=2) for line in report.splitlines() if line.count("%") == 1)
    return {row[0].strip("■█ "): row[1] for row in cells if row[1].endswith("%") and len(row) == 3}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (IDS | {"classes.csv": "code,name\n1,car\n0,road"}, NAMED),
        (IDS | {"classes.csv": "No.,Class\n1,car\n0,road"}, NAMED),
        (IDS | {"classes.csv": "name,trainId\ncar,1\nroad,0"}, NAMED),
        (IDS | {"classes.txt": "Classes\nroad\ncar"}, NAMED),
        (IDS | {"classes.txt": "car 1\nroad 0"}, NAMED),
        (IDS | {"classes.txt": "road,car"}, NAMED),
        (IDS | {"masks/a.png": bands(RED, BLUE, BLUE), "classes.json": SUPERVISELY}, NAMED),
        (
            {
                "images/a.jpg": None,
                "annotations/a.png": bands(1, 2, 2),
                "objectInfo150.csv": ADE20K,
            },
            {"screen": "33.33%", "screen door": "66.67%"},
        ),
        (
            {
                "imgsFine/leftImg8bit/default/a_leftImg8bit.png": None,
                "gtFine/default/a_gtFine_labelIds.png": bands(1, 2, 2),
                "label_colors.txt": "0 0 0 background\n9 9 9 road\n90 9 9 car",
            },
            NAMED,
        ),
        (
            {"VOC2007/JPEGImages/000032.jpg": None}
            | {"VOC2007/SegmentationClass/000032.png": bands(0, 7, 7)},
            {"background": "33.33%", "car": "66.67%"},
        ),
        (
            {"raw/a.png": None, "seg/a_Simple Segmentation.png": bands(85, 170, 255)},
            dict.fromkeys(["85", "170", "255"], "33.33%"),
        ),
        ({"train/a.png": None, "trainannot/a.png": bands(0, 1, 1)}, BARE),
        (
            {"a.jpg": None, "a.json": labelme("a.jpg", shape("car", [(11.6, 0), (40, 30)]))},
            {"background": "30.56%", "car": "69.44%"},
        ),
    ],
)
def test_check_reads(run, files, expected):
    done = run("check", write(Path("data"), files))
    assert (done.status, shares(done.out)) == (0, expected)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (IDS | {"classes.txt": "label\nbottle"}, "could be a title"),
        (IDS | {"classes.txt": "Land cover\nRoad\nCar"}, "could be a title"),
        (IDS | {"classes.txt": "Street\nRoad\nCar"}, "could be a title"),
        (with_mask(discs(*range(1, 13))), "--instances"),
        (with_mask(discs(1, 2), discs(1)), "--instances"),
        (IDS | {"1st_manual/a_manual1.gif": bands(0, 255)}, "has two masks"),
        ({"a.jpg": None, "train.json": drawn(5), "val.json": drawn(9)}, "labelled differently"),
        ({"task-1-annotation-1-by-1-tag-leaf-0.png": bands(0, 255)}, "In Label Studio, export"),
        ({"via.json": {"_via_img_metadata": {}}}, "VGG Image Annotator"),
        ({"images/a.jpg": None, "masks/a.webp": bands(RED, BLUE)}, "lossy WebP"),
    ],
)
def test_check_and_fit_name_the_cause(run, files, message):
    write(Path("data"), files)
    for command in ("check", "data"), ("fit", "data", "-o", "m.safetensors"):
        assert (done := run(*command)).status == 1
        assert message in " ".join((done.out + done.err).split())


@pytest.mark.parametrize(
    ("dtype", "options"), [("i8", {}), ("f8", {}), ("u1", {"nbits": 2}), ("u1", {"nbits": 4})]
)
def test_a_tiff_mask_holds_its_stored_ids(run, dtype, options):
    write(Path("data"), {"images/a.jpg": None})
    path = write_map(Path("data/masks/a.tif"), bands(0, 1, 1, dtype=dtype)[..., None], **options)
    with rasterio.open(path, "r+") as file:
        file.build_overviews([2])
    assert shares(run("check", "data").out) == BARE


def test_folders_that_link_to_each_other(run):
    for index in range(4):
        write(Path("in"), {f"{index}/a.png": None, f"{index}/a_mask.png": BLOB})
        for other in set(range(4)) - {index}:
            Path(f"in/{index}/to{other}").symlink_to(f"../{other}")
    assert run("check", "in").out.splitlines()[1].split() == ["Images", "4"]


@pytest.mark.parametrize(
    ("name", "form"),
    [("a.tif", "png"), *(("a.gif", form) for form in ("png", "cvat", "yolo", "geojson"))],
)
def test_a_stack_gets_a_mask_for_each_page_and_they_read_back(run, model_file, name, form):
    first, *rest = (Image.fromarray(image) for image, _ in landscapes(3, seed=1))
    Path("in").mkdir()
    first.save(f"in/{name}", save_all=True, append_images=rest)
    run("label", "in", "-o", "out", "-m", model_file, "--format", form)
    path = "out/cvat.zip" if form == "cvat" else "out"
    scores = json.loads(run("evaluate", path, "--images", "in", "-m", model_file, "--json").out)
    assert {row["name"] for row in scores["per_image"]} == {"a/0000", "a/0001", "a/0002"}
    assert scores["pixel_accuracy"] > 0.999


@pytest.mark.parametrize(("white", "nodata"), [(np.float32(1), None), (np.uint8(255), 7)])
def test_the_transparent_part_of_a_map_is_unlabelled(run, model_file, white, nodata):
    pixels = (np.dstack([landscapes(1)[0][0] / 255, np.ones((64, 64))]) * white).astype(white.dtype)
    pixels[:16, :, 3] = 0
    write_map(Path("in/a.tif"), pixels, alpha="yes", photometric="RGB", nodata=nodata)
    run("label", "in", "-o", "out", "-m", model_file)
    assert (tifffile.imread("out/a.tif") == 255).mean(1).tolist() == [1] * 16 + [0] * 48


def test_a_turned_photo_with_a_mistyped_exif_tag(run, model_file):
    exif = Image.Exif()
    exif.update({274: 6, 282: 72.0})
    Image.fromarray(landscapes(1)[0][0][:40]).save("a.jpg", exif=exif)
    content = Path("a.jpg").read_bytes()
    assert b"\x01\x1a\x00\x05" in content
    Path("a.jpg").write_bytes(content.replace(b"\x01\x1a\x00\x05", b"\x01\x1a\x00\x02"))
    run("label", "a.jpg", "-o", "out", "-m", model_file)
    with Image.open("out/a.png") as mask:
        assert mask.size == (40, 64)


@pytest.fixture
def fit(run, tiny):
    def fit(*data, **changes):
        settings = (tiny | {"short_side": 112} | changes).items()
        options = [f"--set={k}={v}" for k, v in settings if k not in ("epochs", "progress")]
        return run("fit", *data, "-o", "m.safetensors", "--epochs", 10, *options)

    return fit


def write_radar(root, order=(0, 1, 2, 3), glint=False):
    """Four named bands in dB, of which only the last shows the classes."""
    rng = np.random.default_rng(0)
    for index, (_, labels) in enumerate(landscapes(4)):
        pixels = rng.normal(-20, 0.3, (64, 64, 4)).astype(np.float32)
        pixels[..., 3] += 5 * labels
        pixels[0, 0] += 1e4 * glint
        with rasterio.open(write_map(root / f"images/{index}.tif", pixels[..., order]), "r+") as f:
            f.descriptions = [("VV", "VH", "HH", "HV")[band] for band in order]
        write(root, {f"masks/{index}.png": np.uint8(labels)})
    return root


def test_every_band_is_used_and_scaled_as_in_the_fit(run, fit, tiny):
    assert "4 of float32" in run("check", write_radar(Path("radar"))).out
    assert fit("radar").status == 0
    assert tiny["backbone"].encode() not in Path("m.safetensors").read_bytes()
    write_radar(Path("glint"), glint=True)
    run("label", "glint/images", "-o", "out", "-m", "m.safetensors")
    for source in ("-m", "m.safetensors"), ("--predictions", "out"):
        assert json.loads(run("evaluate", "glint", *source, "--json").out)["mean_iou"] > 0.8
    write_radar(Path("swapped"), order=(3, 2, 1, 0))
    for command in ("evaluate", "swapped"), ("add", "swapped"):
        assert "(HV, HH, VH, VV), but" in run(*command, "-m", "m.safetensors").err
    write(Path("radar"), IDS)
    assert "differ in their number of bands" in run("check", "radar").out


def test_scribbles_on_one_image_give_no_estimate(fit):
    image, labels = landscapes(1)[0]
    labels[np.arange(64) % 4 > 0] = 255
    write(Path("data"), {"images/a.png": image, "masks/a.png": np.uint8(labels)})
    assert "No accuracy is estimated" in fit("data").err


def test_several_datasets_are_scored_as_one(export, model_file):
    assert len(pyscene.evaluate(model_file, [export, export]).per_image) == 3


@pytest.mark.parametrize(
    ("drawn", "inside"),
    [
        (shape("x", [(3.6, 2.7), (5.6, 4.7)], "mask", mask=encoded(BLOB[11:14, 11:14])), (5, 6)),
        (shape("x", [(0, 8), (25, 8), (25, 23)], "linestrip"), (6, 27)),
    ],
    ids=["dragged mask", "round joint"],
)
def test_shapes_lie_where_labelme_draws_them(run, drawn, inside):
    write(Path("data"), {"a.jpg": None, "a.json": labelme("a.jpg", drawn)})
    (pixel := bands(255))[inside] = 1
    write(Path("one"), {"a.png": pixel, "classes.txt": "0 background\n1 x"})
    done = run("evaluate", "data", "--predictions", "one", "--json")
    assert json.loads(done.out)["pixel_accuracy"] == pytest.approx(1 / pixel.size)


@pytest.mark.parametrize(
    ("files", "options", "expected"),
    [
        (with_mask(*[soft(BLOB)] * 3, bands(90, 255)), [], ["background", "foreground"]),
        (with_mask(bands(51, 102, 153, 204, 255)), [], ["51", "102", "153", "204", "255"]),
        (with_mask(discs(*range(1, 13))), ["--instances"], ["background", "foreground"]),
        (
            {"images/21_training.tif": None, "mask/21_training_mask.gif": bands(255)}
            | {"1st_manual/21_manual1.gif": BLOB},
            ["--masks", "1st_manual"],
            ["background", "foreground"],
        ),
    ],
    ids=["soft and a stray", "stretched", "instances", "field of view"],
)
def test_check_finds_the_classes(run, files, options, expected):
    assert list(shares(run("check", write(Path("data"), files), *options).out)) == expected


@pytest.mark.parametrize(
    ("mask", "options"),
    [
        (bands(0, 1, 2), {"nodata": 0}),
        (bands(np.nan, 1, 2, dtype="f4"), {"nodata": np.nan}),
        (bands(1, 2, 2), {"transform": rasterio.Affine(0.3, 0, 5e5 + 3.6, 0, -0.3, 54e5)}),
    ],
    ids=["zero", "NaN", "shifted"],
)
def test_where_a_label_raster_has_no_data_there_is_no_label(run, mask, options):
    done = run("check", with_map(Path("data"), mask, **options))
    assert shares(done.out) == {"1": "50.00%", "2": "50.00%"}


def test_a_jpeg_compressed_tiff_is_refused_as_a_jpeg_is(run):
    with_map(Path("data"), bands(RED, BLUE), compress="jpeg")
    assert "compression changes a mask's values" in " ".join(run("check", "data").err.split())


@pytest.mark.parametrize(
    ("store", "options"),
    [
        (lambda signal: np.uint16([0 * signal + 500, signal]), {"imagej": True}),
        (lambda signal: np.float32(signal / 12), {}),
        (lambda signal: np.float32(signal / 4000 - 0.3), {}),
    ],
    ids=["second channel", "0 to 255", "negative"],
)
def test_fit_and_label_read_any_values_alike(run, fit, store, options):
    for index, (image, labels) in enumerate(landscapes(4)):
        write(Path("data"), {f"masks/{index}.png": np.uint8(labels), f"images/{index}.tif": b""})
        tifffile.imwrite(f"data/images/{index}.tif", store(image[..., 0] * 12.0), **options)
    assert fit("data").status == 0
    assert run("label", "data/images", "-o", "out", "-m", "m.safetensors").status == 0
    assert (np.asarray(Image.open("out/3.png")) == labels).mean() > 0.9


def test_one_bright_pixel_leaves_the_rest_of_a_bundled_models_mask(run):
    deep = landscapes(1)[0][0].repeat(3, 0).repeat(3, 1) * np.uint16(16)
    Path("in").mkdir()
    tifffile.imwrite("in/plain.tif", deep)
    deep[0, 0] = 60_000
    tifffile.imwrite("in/bright.tif", deep)
    run("label", "in", "-o", "out")
    plain, bright = (np.asarray(Image.open(f"out/{name}.png")) for name in ("plain", "bright"))
    assert (plain == bright).mean() > 0.98


@pytest.mark.parametrize("where", ["one band", "sidecar"])
def test_nodata_of_floats_is_no_value(run, model_file, where):
    pixels = np.float32(landscapes(1)[0][0] / 255)
    pixels[:16, :, : 1 if where == "one band" else 3] = -9999
    write_map(Path("in/a.tif"), pixels, nodata=-9999 if where == "one band" else None)
    band = '<PAMRasterBand band="{}"><NoDataValue>-9999</NoDataValue></PAMRasterBand>'
    if where == "sidecar":
        write(
            "in", {"a.tif.aux.xml": f"<PAMDataset>{''.join(map(band.format, '123'))}</PAMDataset>"}
        )
    assert run("label", "in", "-o", "out", "-m", model_file).status == 0
    mask = tifffile.imread("out/a.tif")
    assert (mask[:16] == 255).all() == (where == "sidecar")
    assert (mask == landscapes(1)[0][1])[24:].mean() > 0.8
    assert run("check", "out", "--images", "in").status == 0


def test_a_sidecar_that_names_a_url_is_not_followed(run, model_file):
    with socket.create_server(("127.0.0.1", 0)) as server, rasterio.Env(GDAL_HTTP_TIMEOUT=1):
        url = f"/vsicurl/http://127.0.0.1:{server.getsockname()[1]}/a.tif"
        write_map(Path("in/a.tif"), photo())
        Path("in/a.tif.msk").write_text(
            '<VRTDataset rasterXSize="36" rasterYSize="24"><Metadata>'
            '<MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata><VRTRasterBand dataType="Byte">'
            f"<SimpleSource><SourceFilename>{url}</SourceFilename></SimpleSource>"
            "</VRTRasterBand></VRTDataset>"
        )
        done = run("label", "in", "-o", "out", "-m", model_file)
        assert (select.select([server], [], [], 0)[0], done.status) == ([], 0)


def test_frames_of_a_few_videos_do_not_flatter_the_estimate(fit):
    for index, (image, labels) in enumerate(frames(3, 4, np.random.default_rng(0))):
        write(Path("data"), {f"images/{index}.png": image, f"masks/{index}.png": np.uint8(labels)})
    assert fit("data").status == 0
    assert np.mean(list(pyscene.load("m.safetensors").held_out.values())) < 0.6


def test_the_overlay_of_a_long_strip_has_a_small_legend(run, model_file):
    write(Path("in"), {"a.png": photo(0, 20, 12_000)})
    run("label", "in", "-o", "out", "-m", model_file, "--overlay")
    assert Image.open("out/a.overlay.jpg").height < 100


def test_no_coco_polygon_is_decoded_at_the_size_of_the_image(run, monkeypatch):
    monkeypatch.delattr("pycocotools.mask.decode")
    done = run("check", write(Path("data"), {"a.jpg": None, "a.json": drawn(24)}))
    assert shares(done.out)["leaf"] == "25.00%"


def test_new_weights_on_the_hub_leave_a_model_as_it_was(run, fit, export, monkeypatch):
    def publish(seed):
        repository, revision = Path("hub/models--lab--tiny"), str(seed) * 40
        save_backbone(repository / "snapshots" / revision, seed)
        write(repository, {"refs/main": revision})

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    publish(1)
    assert fit(export, "--split=val", backbone="lab/tiny").status == 0
    publish(2)
    assert run("label", export / "images/val", "-o", "out", "-m", "m.safetensors").status == 0


def test_every_added_image_votes_in_a_fixed_scale_model(run, fit):
    for index, (image, labels) in enumerate(landscapes(71)):
        files = {f"images/{index}.png": image, f"masks/{index}.png": np.uint8(labels)}
        write(Path("more" if index else "first"), files)
    assert fit("first", "--scale=0.5").status == 0
    assert run("add", "more", "-m", "m.safetensors").status == 0
    assert len(pyscene.load("m.safetensors").label(image).exemplars) == 71
