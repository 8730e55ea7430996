"""Real exports against independent readings. PYSCENE_DATA names the folder that holds them."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from scipy.ndimage import maximum_filter, minimum_filter

from pyscene.data import open_dataset
from tests.data.make import named

DATA = Path(os.environ.get("PYSCENE_DATA", ""))
pytestmark = pytest.mark.skipif("PYSCENE_DATA" not in os.environ, reason="needs PYSCENE_DATA")


def pixels(path):
    with Image.open(path) as picture:
        return np.array(picture)


def voc(root, name):
    names = (root.parent / "voc/class_names.txt").read_text().replace("_", "").splitlines()
    return np.array(names + [""] * 235)[pixels(root.parent / f"voc/SegmentationClass/{name}.png")]


def cvat(root, name):
    is_tool = (pixels(root / f"SegmentationClass/{name}.png") == (250, 50, 83)).all(-1)
    return np.where(is_tool, "tool", "background")


def roboflow(root, name):
    rows = (root / "train/_classes.csv").read_text().splitlines()[1:]
    return np.array([row.split(", ")[1] for row in rows])[pixels(root / f"{name}_mask.png")]


def ade20k(root, name):
    rows = (root / "objectInfo150.txt").read_text().splitlines()[1:]
    names = ["", *(row.split("\t")[4].split(",")[0].strip() for row in rows)]
    return np.array(names)[pixels(root / f"annotations/{name}.png")]


def coco_instances(root, name):
    coco = COCO(root / "instances_train2017_small.json")
    objects = coco.imgToAnns[int(Path(name).name)]
    masks = [(coco.annToMask(o) > 0, coco.cats[o["category_id"]]["name"]) for o in objects]
    names = np.full(masks[0][0].shape, "background", "U20")
    for mask, category in sorted(masks, key=lambda item: -int(item[0].sum())):
        names[mask] = category
    return names


def coco_panoptic(root, name):
    document = json.loads((root / "panoptic_examples.json").read_text())
    categories = {category["id"]: category["name"] for category in document["categories"]}
    (frame,) = (a for a in document["annotations"] if a["image_id"] == int(Path(name).name))
    rgb = pixels(root / "panoptic_examples" / frame["file_name"])
    names = np.full(rgb.shape[:2], "", "U30")
    for segment in frame["segments_info"]:
        names[(rgb == list(segment["id"].to_bytes(3, "little"))).all(-1)] = categories[
            segment["category_id"]
        ]
    return names


@pytest.mark.parametrize(
    ("read", "count"),
    [(voc, 3), (cvat, 2), (roboflow, 7), (ade20k, 3), (coco_instances, 16), (coco_panoptic, 2)],
)
def test_masks_equal_an_independent_reading(read, count):
    root = DATA / "exports" / read.__name__
    data = open_dataset(root)
    assert len(data) == count
    for index, name in enumerate(data.names):
        assert (named(data, index) == read(root, name)).all(), name


def test_labelme_equals_its_own_voc_export_but_for_edges():
    root = DATA / "exports/labelme"
    data = open_dataset(root)
    assert len(data) == 3
    for index, (name, _, labels) in enumerate(data):
        differs = named(data, index) != voc(root, name)
        assert differs.mean() < 0.01
        assert not (differs & (maximum_filter(labels, 7) == minimum_filter(labels, 7))).any()


def test_cityscapes_equals_its_training_ids_but_for_edges():
    root = DATA / "exports/cityscapes"
    (sample,) = open_dataset(root)
    training_ids = pixels(next(root.rglob("*labelTrainIds.png"))).astype(np.int8)
    assert (sample.labels != training_ids).mean() < 0.003


@pytest.mark.parametrize(
    "export",
    ["ade20k", "cityscapes", "coco_instances", "coco_panoptic", "labelme", "roboflow", "voc"],
)
def test_a_zip_equals_its_folder(tmp_path, export):
    archive = shutil.make_archive(str(tmp_path / "a"), "zip", DATA / "exports", export)
    packed, plain = open_dataset(archive), open_dataset(DATA / "exports" / export)
    assert (packed.names, packed.classes) == (plain.names, plain.classes)
    np.testing.assert_equal(packed[-1], plain[-1])


def test_yolo_equals_filled_polygons_but_for_edges():
    root = DATA / "exports/yolo"
    data = open_dataset(root)
    assert (len(data.split("train")), len(data.split("val"))) == (6, 3)
    assert data.classes == ("background", "Pothole")
    for entry, (_, _, labels) in zip(data.entries, data, strict=True):
        expected = Image.new("L", labels.shape[::-1])
        for line in entry.annotation.location.read_text().splitlines():
            points = np.array(line.split()[1:], float).reshape(-1, 2) * expected.size
            ImageDraw.Draw(expected).polygon(points.ravel().tolist(), 1)
        assert labels.any()
        assert (labels != np.array(expected)).mean() < 0.01


def test_a_mask_for_each_class():
    root = DATA / "exports/mask_per_class"
    names = named(open_dataset(root))
    axon, myelin = (pixels(path) > 0 for path in sorted(root.glob("masks/*")))
    assert (names[axon & ~myelin] == "axon").all()
    assert (names[myelin & ~axon] == "myelin").all()
    assert ((names == "background") == ~(axon | myelin)).all()


def test_a_shapefile_lies_within_its_own_raster_of_labels():
    pytest.importorskip("pyogrio")
    root = DATA / "exports/landsat_shapefile"
    data = open_dataset(root)
    classes = np.array(["", "forest", "water", "herbaceous", "barren", "urban"])
    expected, names = classes[pixels(root / "training_data.gtif")], named(data)
    assert (len(data), data.classes) == (2, tuple(sorted(classes[1:])))
    # That raster has every pixel that a polygon touches, and not only those centred in one.
    assert ((names != "") <= (expected != "")).all()
    assert (names != "").sum() > (expected != "").sum() / 2


def test_the_benchmarks():
    sift = open_dataset(DATA / "SiftFlowDataset")
    assert (len(sift.split("train")), len(sift.split("test")), len(sift.classes)) == (2488, 200, 33)
    assert (sift[sift.names.index("highway_bost181")].labels == -1).all()
    stanford = open_dataset(DATA / "iccv09Data.tar.gz")
    assert [len(stanford.split(name)) for name in stanford.splits] == [143] * 5 + [572] * 5
    assert stanford.split("test").names[:3] == ("0000072", "0002755", "0003423")
    assert stanford[0].labels.shape == stanford[0].image.shape[:2]
