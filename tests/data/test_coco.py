import re

import numpy as np
import pytest
from pycocotools import mask as rle

from pyscene.data import open_dataset
from pyscene.errors import InputError
from tests.data.make import band_names, bands, box, coco, named, photo, write

CATEGORIES = {90: "cat", 3: "sofa"}
SQUARE = [box(4, 4, 12, 12)]
MIDDLE = {"size": [24, 36], "counts": [24 * 12] * 3}


def one_frame(root, *objects):
    return write(root, {"a.jpg": None, "coco.json": coco(CATEGORIES, {"a.jpg": objects})})


@pytest.mark.parametrize("order", [1, -1])
def test_the_smaller_object_is_on_top(tmp_path, order):
    data = open_dataset(one_frame(tmp_path, *[(90, SQUARE), (3, [box(0, 0, 20, 20)])][::order]))
    assert data.classes == ("background", "sofa", "cat")
    expected = np.zeros((24, 36), int)
    expected[:20, :20], expected[4:12, 4:12] = 1, 2
    np.testing.assert_array_equal(data[0].labels, expected)


@pytest.mark.parametrize("compressed", [False, True])
def test_crowd_masks_are_labelled(tmp_path, compressed):
    code = MIDDLE | (
        {"counts": rle.frPyObjects(MIDDLE, 24, 36)["counts"].decode()} if compressed else {}
    )
    document = coco(CATEGORIES, {"a.jpg": [(90, code)]})
    document["annotations"][0]["iscrowd"] = 1
    write(tmp_path, {"a.jpg": None, "coco.json": document})
    assert band_names(open_dataset(tmp_path)) == ["background", "cat", "background"]
    assert band_names(open_dataset(tmp_path, undrawn="unlabelled")) == ["", "cat", ""]


def test_polygons_of_under_three_points_draw_nothing(tmp_path):
    data = open_dataset(
        one_frame(tmp_path, (90, [[1, 1, 20, 20], *SQUARE]), (3, [[2, 2]]), (3, []))
    )
    assert np.bincount(data[0].labels.ravel()).tolist() == [24 * 36 - 64, 0, 64]
    assert "2 objects have no outline" in data.notes[0]


@pytest.mark.parametrize("project", ["pets", "cat"])
def test_roboflow_splits_and_its_empty_parent_category(tmp_path, project):
    for seed, split in enumerate(["train", "valid"]):
        document = coco({0: project, 1: "cat", 2: "dog"}, {"a.png": [(1, SQUARE)]})
        for category in document["categories"]:
            category["supercategory"] = project if category["id"] else "none"
        write(tmp_path / split, {"a.png": photo(seed), "_annotations.coco.json": document})
    data = open_dataset(tmp_path, "val")
    assert (data.classes, data.names) == (("background", "cat", "dog"), ("valid/a",))
    np.testing.assert_array_equal(data[0].image, photo(1))


def test_files_that_number_their_categories_differently(tmp_path):
    files = {
        "annotations/instances_train2017.json": coco({1: "cat"}, {"1.jpg": [(1, SQUARE)]}),
        "annotations/stuff_train2017.json": coco({1: "rug"}, {"1.jpg": [(1, MIDDLE)]}),
        "annotations/instances_val2017.json": coco({1: "dog"}, {"1.jpg": [(1, SQUARE)]}),
        "annotations/captions_val2017.json": {"images": [], "annotations": [{"caption": "a"}]},
    }
    write(tmp_path, files | {"train2017/1.jpg": None, "val2017/1.jpg": None})
    assert set(named(open_dataset(tmp_path, "train")).flat) == {"background", "cat", "rug"}
    assert set(named(open_dataset(tmp_path, "val")).flat) == {"background", "dog"}
    chosen = open_dataset(tmp_path / "annotations/stuff_train2017.json")
    assert (chosen.names, chosen.classes) == (("train2017/1",), ("background", "rug"))
    (tmp_path / "val2017/1.jpg").unlink()
    assert "dog" not in named(open_dataset(tmp_path))


def test_frames_without_shapes_or_images_are_reported(tmp_path):
    frames = {"..\\..\\a.jpg": [(3, SQUARE)], "b.jpg": [], "gone.jpg": [(3, SQUARE)]}
    files = dict.fromkeys(["images/a.jpg", "images/b.jpg", "images/c.jpg"])
    data = open_dataset(write(tmp_path, files | {"coco.json": coco(CATEGORIES, frames)}))
    assert data.names == ("a",)
    for note in ("gone.jpg has no image", "c.jpg: has no annotation", "b.jpg: has no shape"):
        assert note in "\n".join(data.notes)


def test_json_however_it_was_saved(tmp_path):
    expected = named(open_dataset(one_frame(tmp_path, (90, SQUARE), (3, MIDDLE))))
    text = re.sub(r"\d+", r'"\g<0>"', (tmp_path / "coco.json").read_text()).upper()
    write(
        tmp_path, {"coco.json": "\ufeff" + text.replace('"CAT"', '" CAT "').replace("\n", "\r\n")}
    )
    np.testing.assert_array_equal(np.char.lower(named(open_dataset(tmp_path))), expected)


@pytest.mark.parametrize("name", [None, " "])
def test_a_category_needs_a_name(tmp_path, name):
    with pytest.raises(InputError, match="category 1 has no name"):
        open_dataset(write(tmp_path, {"a.json": coco({1: name}, {"a.jpg": [(1, SQUARE)]})}))


def test_panoptic(tmp_path):
    segments = [{"id": 1 + 2 * 256 + 3 * 65536, "category_id": 90}, {"id": 7, "category_id": 3}]
    document = coco(CATEGORIES, {"a.png": []})
    document["annotations"] = [{"image_id": 0, "file_name": "a.png", "segments_info": segments}]
    mask = "annotations/panoptic_val/a.png"
    write(tmp_path, {"images/a.png": photo(3), "annotations/panoptic_val.json": document})
    data = open_dataset(write(tmp_path, {mask: bands((1, 2, 3), (0, 0, 0), (7, 0, 0))}), "val")
    assert (data.classes, band_names(data)) == (("sofa", "cat"), ["cat", "", "sofa"])
    np.testing.assert_array_equal(data[0].image, photo(3))
    write(tmp_path, {mask: bands((8, 0, 0))})
    with pytest.raises(InputError, match=r"a\.png: has segment 8"):
        data[0]


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([(5, SQUARE)], "category 5 is used but not listed"),
        ([(3, [])], "no masks or polygons"),
        ([(3, [[0, 0, 5, 5, 1e15, 0]])], "over the limit"),
        ([(3, [[0, 0, 5, 5, 9, 0, 1]])], "not valid COCO for a.jpg"),
        ([(3, MIDDLE | {"counts": [5, 5]})], "does not add up"),
        ([(3, MIDDLE | {"counts": "5 ~P"})], "garbled"),
        ([(3, MIDDLE | {"counts": "PPPP1PPPP1"})], "not valid COCO"),
        ([(3, MIDDLE | {"size": [10**6, 10**6]})], "a mask's size"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, objects, message):
    with pytest.raises(InputError, match=rf"coco\.json.*{message}"):
        open_dataset(one_frame(tmp_path, *objects))[0]


@pytest.mark.parametrize(
    ("first", "second", "other_class"),
    [("instances_Train", "instances_Validation", 3), ("train", "val", 90), ("v1", "v2", 3)],
)
def test_an_image_that_two_files_label_differently(tmp_path, first, second, other_class):
    files = {
        f"annotations/{first}.json": coco(CATEGORIES, {"a.jpg": [(3, SQUARE)]}),
        f"annotations/{second}.json": coco(CATEGORIES, {"a.jpg": [(other_class, MIDDLE)]}),
    }
    with pytest.raises(InputError, match=f"labelled differently in .*{first}.* its own path"):
        open_dataset(write(tmp_path, files | {"images/a.jpg": None}))
    assert (named(open_dataset(tmp_path / f"annotations/{first}.json")) == "sofa").sum() == 64


def test_files_may_repeat_each_other(tmp_path):
    one_frame(tmp_path, (3, MIDDLE), (90, SQUARE))
    write(tmp_path, {"keypoints.json": coco(CATEGORIES, {"a.jpg": [(90, SQUARE)]})})
    assert set(named(open_dataset(tmp_path)).flat) == {"background", "cat", "sofa"}


def test_run_length_codes_are_read_as_pycocotools_writes_them(tmp_path):
    random = np.random.default_rng(0)
    for share in (0.01, 0.5, 0.99, 1):
        inside = random.random((24, 36)) < share
        code = rle.encode(np.asfortranarray(inside))
        one_frame(tmp_path, (3, code | {"counts": code["counts"].decode()}))
        np.testing.assert_array_equal(named(open_dataset(tmp_path)) == "sofa", inside)


def test_no_object_is_decoded_at_the_size_of_the_image(tmp_path, monkeypatch):
    monkeypatch.delattr(rle, "decode")
    data = open_dataset(one_frame(tmp_path, *[(3, [box(x, 0, x + 1, 2)]) for x in range(30)]))
    assert data[0].labels.sum() == 60


def test_a_bare_box_is_no_background(tmp_path):
    document = coco({1: "cat"}, {"a.jpg": [(1, [box(0, 0, 9, 9)]), (1, [])]})
    document["annotations"][1]["bbox"] = [5, 5, 10, 40]
    data = open_dataset(write(tmp_path, {"a.jpg": None, "coco.json": document}))
    assert named(data)[[6, 12, 23, 12], [6, 14, 5, 15]].tolist() == ["cat", "", "", "background"]


def test_an_export_without_images_asks_for_them(tmp_path):
    write(tmp_path, {"coco.json": coco({1: "cat"}, {"a.jpg": [(1, SQUARE)]})})
    with pytest.raises(InputError, match="name their folder with --images"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("shape", [(8,), (4, 2), (1, 8), (1, 4, 2)])
def test_a_polygon_may_be_numbers_or_points(tmp_path, shape):
    outline = np.reshape(box(0, 0, 12, 24), shape).tolist()
    write(tmp_path, {"a.jpg": None, "a.json": coco({1: "x"}, {"a.jpg": [(1, outline)]})})
    assert band_names(open_dataset(tmp_path)) == ["x", "background", "background"]
