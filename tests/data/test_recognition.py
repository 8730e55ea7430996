"""Which files are masks, whose they are, and what is refused as ambiguous."""

import random

import numpy as np
import pytest

from pyscene.data import open_dataset
from pyscene.errors import InputError
from tests.data.make import BLUE, GREEN, RED, bands, box, coco, named, photo, write

ARRANGEMENTS = [
    ("images/{split}", "masks/{split}"),
    ("{split}/img", "{split}/labels"),
    ("raw/{split}", "seg/{split}"),
    ("{split}/raw", "{split}/truth"),
    ("{split}", "{split}annot"),
    ("{split}", "{split}_labels"),
    ("{split}_images", "{split}_masks"),
    ("images/{split}", "1st_manual/{split}"),
    ("{split}", "{split}/masks"),
    ("{split}", "{split}"),
]
SUFFIXES = [
    ("", ""),
    ("", "_mask"),
    ("", "_Simple Segmentation"),
    ("", "-Wahrheit"),
    ("", ".final"),
    ("", "Classes"),
    ("_training", "_manual1"),
    ("_S2Hand", "_LabelHand"),
    ("_0000", ""),
]
TABLES = [  # a header, and the form of a row
    (None, "{id}{sep}{name}"),
    (None, "{name}{sep}{id}"),
    (None, "{name} {id}"),
    (None, "{id}{sep}{name}{sep}{r}{sep}{g}{sep}{b}"),
    ("code{sep}name", "{id}{sep}{name}"),
    ("No.{sep}Class", '"{id}"{sep}"{name}"'),
    ("name{sep}trainId{sep}notes", "{name}{sep}{id}.0{sep}"),
    ("Wert{sep}Klasse", "{id}{sep}{name}"),
    ("Label{sep}Colour{sep}Pixel value", "{name}{sep}#{r:02x}{g:02x}{b:02x}{sep}{id}"),
]


@pytest.mark.parametrize("seed", range(80))
def test_a_dataset_reads_alike_however_it_is_arranged_and_listed(tmp_path, seed):
    choose = random.Random(seed)
    folders, suffixes = choose.choice(ARRANGEMENTS), choose.choice(SUFFIXES)
    shares_a_name = folders[0] == folders[1] and suffixes[1] == ""
    kind = "jpg" if shares_a_name else choose.choice(["jpg", "png", "tif"])
    stems = choose.choice([("1", "10", "2"), ("a1", "a1_2", "b 7"), ("f_001", "f_002", "f_010")])
    ids = dict(zip(["road", "label", "traffic light"], choose.sample(range(9), 3), strict=True))

    expected = {}
    for split in ("train", "val"):
        for stem in stems:
            names = choose.sample(list(ids), 3)
            image, mask = (
                f"{folder.format(split=split)}/{stem}{suffix}"
                for folder, suffix in zip(folders, suffixes, strict=True)
            )
            pixels = photo(len(expected))
            write(tmp_path, {f"{image}.{kind}": pixels, f"{mask}.png": bands(*map(ids.get, names))})
            expected[tmp_path / f"{image}.{kind}"] = split, bands(*names, dtype="U20")

    (header, form), sep = choose.choice(TABLES), choose.choice([",", ";", "\t", ", "])
    lines = [choose.choice(["", "# ours", "Street classes", "Classes:"])]
    lines += [header.format(sep=sep)] if header else []
    for (name, number), (r, g, b) in zip(ids.items(), (RED, GREEN, BLUE), strict=True):
        lines.append(form.format(id=number, name=name, sep=sep, r=r, g=g, b=b))
    text = choose.choice(["", "\ufeff"]) + choose.choice(["\n", "\r\n", "\n\n"]).join(lines)
    data = open_dataset(write(tmp_path, {choose.choice(["classes.txt", "labels.csv"]): text}))

    assert (len(data), data.notes) == (6, [])
    for index, entry in enumerate(data.entries):
        split, names = expected[entry.image.location]
        assert entry.splits == {split}
        np.testing.assert_array_equal(named(data, index), names)


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["images/f_001.jpg"], ["masks/f_002.png"]),
        (["images/1.jpg", "images/2.jpg"], ["masks/10.png", "masks/20.png"]),
        (["images/1_a.jpg", "images/2_a.jpg"], ["masks/1_b.png", "masks/2_b.png"]),
        (["images/Spain_73_S2.jpg"], ["masks/Spain_74_Label.png"]),
        (["train/0.jpg"], ["valannot/0.png"]),
        (["day1/0.jpg"], ["day2_truth/0.png"]),
        (["day1/images/0.jpg"], ["day2/masks/0.png"]),
    ],
)
def test_masks_of_other_images_do_not_pair(tmp_path, images, masks):
    with pytest.raises(InputError, match="no image has labels"):
        open_dataset(write(tmp_path, dict.fromkeys(images) | dict.fromkeys(masks, bands(0, 1))))


def test_a_suffix_that_one_mask_has_is_part_of_its_name(tmp_path):
    write(tmp_path, {f"images/{name}.jpg": None for name in ("cat", "dog", "cow")})
    write(tmp_path, {f"masks/{name}.png": bands(0, 1) for name in ("cat_big", "dog", "cow")})
    assert open_dataset(tmp_path).names == ("cow", "dog")


@pytest.mark.parametrize("mask", ["{}_mask.png", "masks/{}.png"])
def test_images_as_flat_as_masks(tmp_path, mask):
    for name in "ab":
        write(tmp_path, {f"{name}.png": bands(RED, BLUE), mask.format(name): bands(0, 1)})
    data = open_dataset(tmp_path)
    assert (data.names, data.classes) == (("a", "b"), ("0", "1"))


@pytest.mark.parametrize("splits", [["."], ["training", "test"]])
def test_the_truth_beside_the_field_of_view(tmp_path, splits):
    for split in splits:
        for number in range(2):
            files = {
                f"images/{number}_{split.strip('.')}x.tif": None,
                f"mask/{number}_{split.strip('.')}x_mask.gif": bands(0, 255, 255),
                f"1st_manual/{number}_manual1.gif": bands(0, 0, 255),
            }
            write(tmp_path / split, files)
    with pytest.raises(InputError, match="two masks, .*mask/.* and .*1st_manual.*--masks"):
        open_dataset(tmp_path)
    data = open_dataset(tmp_path, masks="1st_manual")
    assert (len(data), data[0].labels.sum()) == (2 * len(splits), 24 * 12)


def test_two_sensors_for_one_mask(tmp_path):
    files = {
        "S1/a_S1Hand.png": None,
        "S2/a_S2Hand.png": None,
        "Labels/a_LabelHand.png": bands(0, 1),
    }
    with pytest.raises(InputError, match="fits both .* --images"):
        open_dataset(write(tmp_path, files))
    assert open_dataset(tmp_path, images="S2").names == ("a_S2Hand",)


def test_masks_beside_polygons(tmp_path):
    document = coco({1: "cat"}, {"a.jpg": [(1, [box(0, 0, 9, 9)])]})
    write(tmp_path, {"images/a.jpg": None, "masks/a.png": bands(0, 1), "coco.json": document})
    with pytest.raises(InputError, match="--layout coco or --layout folders"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, layout="coco").classes == ("background", "cat")
    write(tmp_path, {"coco.json": coco({1: "cat"}, {"a.jpg": [(1, [])]})})  # only boxes
    assert open_dataset(tmp_path).classes == ("0", "1")


VIA = {"a.jpg1": {"filename": "a.jpg", "size": 1, "regions": [], "file_attributes": {}}}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"export/task-1-annotation-1-by-1-tag-leaf-0.png": bands(0, 255)}, "Label Studio.*COCO"),
        ({"project.json": [{"data": {}, "annotations": []}]}, "Label Studio.*COCO"),
        ({"via.json": VIA}, "VIA.*COCO"),
        ({"via.json": {"_via_settings": {}, "_via_img_metadata": VIA}}, "VIA.*COCO"),
        ({"via.csv": "filename,region_shape_attributes"}, "VIA.*COCO"),
        ({"ann/a.jpg.json": {"size": {}, "objects": []}}, "Supervisely.*COCO"),
    ],
)
def test_a_refusal_names_the_tool_and_what_to_export(tmp_path, files, message):
    write(tmp_path, files | {"photos/a.jpg": None})
    for options in ({}, {"images": "photos"}):
        with pytest.raises(InputError, match=message):
            open_dataset(tmp_path, **options)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/img_{}.png", "masks/mask_{}.png"),
        ("images/{}.png", "masks/gt{}.png"),
        ("image-{}.png", "label-{}.png"),
        ("case{}/image.png", "case{}/mask.png"),
    ],
)
def test_a_name_may_start_with_its_role(tmp_path, image, mask):
    for n in (1, 2, 3):
        write(tmp_path, {image.format(n): None, mask.format(n): bands(0, n)})
    assert [sample.labels.max() for sample in open_dataset(tmp_path)] == [1, 2, 3]


def test_masks_beside_gis_polygons(tmp_path):
    def polygons(count):
        shape = {"type": "Polygon", "coordinates": [[[0, 0], [9, 0], [9, 9], [0, 0]]]}
        return {"features": [{"properties": {"class": "roof"}, "geometry": shape}] * count}

    write(tmp_path, {"images/a.png": None, "masks/a.png": bands(0, 1), "a.geojson": polygons(1)})
    assert open_dataset(tmp_path).classes == ("0", "1")  # the area of interest
    write(tmp_path, {"a.geojson": polygons(2)})
    with pytest.raises(InputError, match="--layout folders or --layout gis"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, layout="gis").classes == ("background", "roof")


def test_a_tiff_of_small_cells_is_a_mask_by_its_name(tmp_path):
    cells = np.kron(np.arange(96).reshape(8, 12), np.ones((3, 3))).astype(np.uint16)
    write(tmp_path, {"a_img.tif": None, "a_masks.tif": cells})
    assert open_dataset(tmp_path, instances=True).names == ("a_img",)


def test_each_site_may_have_its_own_suffix(tmp_path):
    for site, suffix in ("north", "crack"), ("south", "truth"):
        mask = f"{site}/masks/a_{suffix}.png"
        write(tmp_path, {f"{site}/images/a.jpg": None, mask: bands(0, 255)})
    assert open_dataset(tmp_path).names == ("north/a", "south/a")
