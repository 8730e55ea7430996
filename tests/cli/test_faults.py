"""Files as users have them, and commands that could lose their work, through the command line."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from safetensors.numpy import save_file

import pyscene
from tests.data.make import BLUE, RED, bands, box, coco, labelme, shape, write, write_map
from tests.scenes import LANDSCAPE, landscapes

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


def shares(report):
    rows = (line.rsplit(maxsplit=2) for line in report.splitlines() if line.count("%") == 1)
    return {row[0].strip("■█ "): row[1] for row in rows if row[1].endswith("%") and len(row) == 3}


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
        (IDS | {"1st_manual/a_manual1.gif": bands(0, 255)}, "has two masks"),
        ({"a.jpg": None, "train.json": drawn(5), "val.json": drawn(9)}, "labelled differently"),
        ({"task-1-annotation-1-by-1-tag-leaf-0.png": bands(0, 255)}, "In Label Studio, export"),
        ({"via.json": {"_via_img_metadata": {}}}, "VGG Image Annotator"),
        ({"images/a.jpg": None, "masks/a.webp": bands(RED, BLUE)}, "lossy WebP"),
    ],
)
def test_check_and_fit_name_the_cause(run, files, message):
    write(Path("data"), files)
    for done in run("check", "data"), run("fit", "data", "-o", "m.safetensors"):
        assert done.status == 1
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


def test_folders_that_link_to_each_other(run, model_file):
    for index in range(4):
        write(Path("in"), {f"{index}/a.png": None})
        for other in set(range(4)) - {index}:
            Path(f"in/{index}/to{other}").symlink_to(f"../{other}")
    assert "4 images" in run("label", "in", "-o", "out", "-m", model_file).err


def test_removing_a_correction_through_a_link_restores_the_private_model(run, model_file):
    image, labels = landscapes(1)[0]
    files = {"images/a.png": image, "masks/a.png": np.uint8(2 - labels)}
    write(Path("fixed"), files | {"classes.txt": "\n".join(LANDSCAPE)})
    Path(shutil.copy(model_file, "private")).chmod(0o600)
    Path("link").symlink_to("private")
    added = run("add", "fixed", "-m", "link")
    assert "1 image corrected" in added.err
    assert run("remove", added.out.strip(), "-m", "link").status == 0
    before, after = (pyscene.load(m).label(image).probabilities for m in (model_file, "private"))
    np.testing.assert_allclose(after, before, atol=1e-6)
    assert (Path("link").is_symlink(), Path("private").stat().st_mode & 0o777) == (True, 0o600)


def test_another_programs_weights_are_kept(run, export, model_file):
    save_file({"weight": np.ones(2)}, "theirs.safetensors")
    content = Path("theirs.safetensors").read_bytes()
    for command in ("fit", export), ("add", export, "-m", model_file):
        assert run(*command, "-o", "theirs.safetensors").status == 1
    assert Path("theirs.safetensors").read_bytes() == content


def test_a_new_model_leaves_nothing_stale(run, model_file, pretrained_file):
    write_map(Path("in/a.tif"), landscapes(1)[0][0])
    run("label", "in", "-o", "out", "-m", model_file, "--overlay")
    shutil.copy("out/a.tif", "out/a.tif.ovr")
    Path("out/a.tif.aux.xml").write_text("<PAMDataset/>")
    assert run("label", "in", "-o", "out", "-m", pretrained_file).status == 0
    assert [path.name for path in Path("out").glob("a.*")] == ["a.tif"]


def test_a_picked_image_goes_to_coco_and_back(run, model_file):
    write(Path("new"), {f"{i}.png": image for i, (image, _) in enumerate(landscapes(4, seed=1))})
    Path("picked.txt").write_bytes(b"new/1.png  \r\n")
    run("label", "new", "--only", "picked.txt", "-o", "out", "-m", model_file, "--format", "coco")
    document = json.loads(Path("out/coco.json").read_text())
    assert {annotation["iscrowd"] for annotation in document["annotations"]} == {0}
    done = run("add", "out", "--images", "new", "-m", model_file, "-o", "copy")
    assert (done.out, "2.png" in done.err) == ("1\n", False)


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


def test_the_transparent_part_of_a_map_is_unlabelled(run, model_file):
    pixels = np.dstack([landscapes(1)[0][0], np.full((64, 64), 255)]).astype(np.float32)
    pixels[:16, :, 3] = 0
    write_map(Path("in/a.tif"), pixels, alpha="yes", photometric="RGB")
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
    settings = {k: v for k, v in tiny.items() if k not in ("epochs", "progress")}
    options = [f"--set={k}={v}" for k, v in (settings | {"short_side": 112}).items()]
    return lambda *data: run("fit", *data, "-o", "m.safetensors", "--epochs", 10, *options)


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
