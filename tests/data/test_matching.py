"""A dataset's classes against a model's."""

import pytest

from pyscene.data import align_classes, as_dataset, open_dataset
from pyscene.errors import InputError
from tests.data.make import (
    BLACK,
    BLUE,
    GREEN,
    RED,
    WHITE,
    band_names,
    bands,
    box,
    coco,
    labelme,
    paletted,
    shape,
    with_masks,
    write,
)
from tests.data.test_masks import discs

MODEL = ("sky", "ground", "ball"), (BLUE, GREEN, RED)
THIRD = [(0, 0), (11, 23)]
DRAWN = {
    "labelme": {"a.json": labelme("a.jpg", shape("sun", THIRD))},
    "labelme with a list": {
        "a.json": labelme("a.jpg", shape("sun", THIRD)),
        "labels.txt": "__ignore__\n_background_\nsun",
    },
    "COCO": {"a.json": coco({0: "background", 1: "sun"}, {"a.jpg": [(1, [box(0, 0, 12, 24)])]})},
    "CVAT": {
        "labelmap.txt": "background:0,0,0::\nsun:200,20,20::",
        "SegmentationClass/a.png": bands(RED, BLACK, BLACK),
    },
    "Roboflow": {
        "_classes.csv": "Pixel Value, Class\n0, background\n1, sun",
        "a_mask.png": bands(1, 0, 0),
    },
}


@pytest.mark.parametrize(
    "mask",
    [
        paletted(bands(2, 0, 1), MODEL[1]),
        paletted(bands(0, 1, 2), [RED, BLUE, GREEN]),
        bands(RED, BLUE, GREEN),
        bands(2, 0, 1),
    ],
    ids=["palette", "reordered palette", "RGB", "grey"],
)
def test_masks_that_an_editor_saved_again(tmp_path, mask):
    data = align_classes(open_dataset(with_masks(tmp_path, mask)), *MODEL)
    assert band_names(data) == ["ball", "sky", "ground"]
    assert set(data.classes) == set(MODEL[0])


@pytest.mark.parametrize(
    "mask",
    [
        bands(0, 1, 3),
        bands(1, 2),
        bands(0, 255),
        bands(RED, WHITE),
        paletted(bands(0, 1), [RED, WHITE]),
    ],
    ids=["an id too high", "ids that may count from 1", "binary", "a new colour", "half a palette"],
)
def test_bare_values_never_become_classes_of_a_model_with_names(tmp_path, mask):
    with pytest.raises(InputError, match="name no classes.*--classes"):
        align_classes(open_dataset(with_masks(tmp_path, mask)), *MODEL)


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (("road", "crack"), ["road", "crack"]),
        (("crack", "background"), ["background", "crack"]),
        (("0", "1"), ["0", "1"]),
        (("background", "foreground", "more"), ["background", "foreground"]),
    ],
)
def test_binary_masks(tmp_path, classes, expected):
    data = open_dataset(with_masks(tmp_path, bands(0, 255)))
    assert band_names(align_classes(data, classes, MODEL[1][: len(classes)]), count=2) == expected


def test_regions_that_may_be_objects_are_classes_for_a_model_with_as_many(tmp_path):
    with_masks(tmp_path, discs(1, 2), discs(1))
    assert align_classes(as_dataset(tmp_path, known=MODEL[0]), *MODEL).classes == MODEL[0]
    with pytest.raises(InputError, match="--instances"):
        as_dataset(tmp_path, known=["background", "cell"])


def test_numbers_join_numbers_and_given_names_stay(tmp_path):
    with_masks(tmp_path, bands(0, 1, 7))
    assert align_classes(open_dataset(tmp_path), ("0", "1"), (RED, BLUE)).classes == ("0", "1", "7")
    data = open_dataset(tmp_path, classes={0: "sky", 1: "ground", 7: "7"})
    assert align_classes(data, *MODEL).classes == ("sky", "ground", "7")


@pytest.mark.parametrize("layout", DRAWN)
def test_undrawn_pixels_are_no_new_class(tmp_path, layout):
    image = "JPEGImages/a.jpg" if layout == "CVAT" else "a.jpg"
    data = open_dataset(write(tmp_path, DRAWN[layout] | {image: None})).subset([0])
    aligned = align_classes(data, *MODEL)
    assert (aligned.classes, band_names(aligned)) == (("sun",), ["sun", "", ""])
    for aligned in (
        align_classes(data, ("background", "sky"), (BLACK, BLUE)),
        align_classes(open_dataset(tmp_path, undrawn="background"), *MODEL),
    ):
        assert band_names(aligned) == ["sun", "background", "background"]


def test_a_background_that_was_drawn_is_a_class(tmp_path):
    write(tmp_path, {"a.jpg": None, "a.json": labelme("a.jpg", shape("background", THIRD))})
    assert band_names(align_classes(open_dataset(tmp_path), *MODEL)) == ["background", "", ""]
