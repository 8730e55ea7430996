import json

import numpy as np
import pytest

from pyscene.data import open_dataset
from pyscene.errors import InputError
from tests.data.make import bands, encoded, labelme, named, photo, shape, write

Y, X = np.mgrid[:24, :36]
BOX = (X >= 4) & (X <= 20) & (Y >= 3) & (Y <= 12)
CORNERS = [(4, 3), (20, 3), (20, 12), (4, 12)]
PATCH = np.tri(10, 17, dtype=np.uint8)


def one_frame(root, *shapes, **more):
    return write(root, {"a.jpg": None, "a.json": labelme("a.jpg", *shapes, **more)})


@pytest.mark.parametrize(
    ("drawn", "inside", "outside"),
    [
        (shape("x", CORNERS, "polygon"), BOX, ~BOX),
        (shape("x", CORNERS, None), BOX, ~BOX),
        (shape("x", CORNERS, "oriented_rectangle"), BOX, ~BOX),
        (shape("x", [(20, 3), (4, 12)]), BOX, ~BOX),
        (
            shape("x", [(15, 12), (21, 20)], "circle"),
            np.hypot(X - 15, Y - 12) < 9.5,
            np.hypot(X - 15, Y - 12) > 11,
        ),
        (
            shape("x", [(15, 12)], "point"),
            np.hypot(X - 15, Y - 12) < 4.5,
            np.hypot(X - 15, Y - 12) > 6,
        ),
        (shape("x", [(0, 12), (35, 12)], "line"), abs(Y - 12) < 5, abs(Y - 12) > 5),
        (
            shape("x", [(0, 6), (30, 6), (30, 23)], "linestrip"),
            (abs(X - 30) < 5) & (Y > 6),
            (X < 25) & (Y > 11),
        ),
    ],
)
def test_every_type_of_shape(tmp_path, drawn, inside, outside):
    names = named(open_dataset(one_frame(tmp_path, drawn)))
    assert (names[inside] == "x").all()
    assert (names[outside] == "background").all()


@pytest.mark.parametrize("brightness", [1, 255])
@pytest.mark.parametrize(("left", "top"), [(4, 3), (-5, -2), (30, 20)])
def test_brush_masks_even_past_the_edge(tmp_path, brightness, left, top):
    corners = [(left, top), (left + 16, top + 9)]
    data = open_dataset(
        one_frame(tmp_path, shape("x", corners, "mask", mask=encoded(PATCH * brightness)))
    )
    expected = np.zeros((64, 76), int)
    expected[top + 20 : top + 30, left + 20 : left + 37] = PATCH
    np.testing.assert_array_equal(data[0].labels, expected[20:44, 20:56])


def test_later_shapes_lie_on_top(tmp_path):
    small, large = [(5, 5), (8, 8)], [(0, 0), (20, 20)]
    shapes = shape("a", small), shape("b", large), shape("__ignore__", [(0, 0), (2, 2)])
    data = open_dataset(one_frame(tmp_path, *shapes, shape("_background_", [(9, 9), (11, 11)])))
    assert named(data)[[6, 1, 10, 23], [6, 1, 10, 30]].tolist() == [
        "b",
        "",
        "background",
        "background",
    ]
    data = open_dataset(tmp_path, undrawn="unlabelled")
    assert named(data)[[6, 1, 10, 23], [6, 1, 10, 30]].tolist() == ["b", "", "background", ""]


def test_ids_agree_across_files_and_spellings(tmp_path):
    for name, label in zip("abcd", ["tree", "car", "Car ", "car"], strict=True):
        write(tmp_path, {f"{name}.jpg": None, f"{name}.json": labelme(f"{name}.jpg", shape(label))})
    data = open_dataset(tmp_path)
    assert data.classes == ("background", "car", "tree")
    assert [sample.labels[5, 5] for sample in data] == [2, 1, 1, 1]
    assert data.notes == ["the label 'Car' is read as 'car'"]

    write(tmp_path, {"labels.txt": "__ignore__\n_background_\ntree\nbus\ncar\n"})
    assert open_dataset(tmp_path).classes == ("background", "tree", "bus", "car")
    assert len(open_dataset(tmp_path, classes=["tree", "car", "Car"]).classes) == 4
    with pytest.raises(InputError, match="lacks the label 'tree'"):
        open_dataset(tmp_path, classes=["car"])


def test_an_embedded_image(tmp_path):
    write(tmp_path, {"a.json": labelme("gone.png", shape("x"), imageData=encoded(photo(7)))})
    np.testing.assert_array_equal(open_dataset(tmp_path)[0].image, photo(7))


@pytest.mark.parametrize(
    ("annotation", "stated", "image", "opened"),
    [
        ("notes/a.json", "..\\shots\\a.png", "shots/a.png", ""),
        ("notes/a.json", "../shots/a.png", "shots/a.png", "notes"),
        ("a.json", "C:\\Users\\me\\A.PNG", "a.png", ""),
        ("renamed.json", "b.png", "renamed.png", ""),
    ],
)
def test_the_image_is_found(tmp_path, annotation, stated, image, opened):
    write(tmp_path, {annotation: labelme(stated, shape("x")), image: photo(7), "b.png": None})
    np.testing.assert_array_equal(open_dataset(tmp_path / opened)[0].image, photo(7))


def test_a_missing_image_is_not_replaced_by_its_namesake(tmp_path):
    one_frame(tmp_path / "first", shape("x"))
    write(tmp_path / "second", {"a.json": labelme("a.jpg", shape("x")), "b.jpg": None})
    data = open_dataset(tmp_path)
    assert data.names == ("first/a",)
    assert "second/a.json: has no image" in data.notes[0]


def test_frames_without_shapes_are_skipped_and_reported(tmp_path):
    one_frame(tmp_path, shape("x"))
    write(tmp_path, {"b.jpg": None, "b.json": labelme("b.jpg"), "c.jpg": None, "meta.json": [1]})
    data = open_dataset(tmp_path)
    assert data.names == ("a",)
    assert "b.json: has no shape" in data.notes[0]
    assert "c.jpg: has no annotation" in data.notes[1]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.upper().replace("NULL", "null").replace('"X"', '" x "'),
        lambda text: text.replace('"label"', '" Label "').replace("24", '"24"'),
    ],
)
def test_json_however_it_was_saved(tmp_path, save):
    clean = open_dataset(one_frame(tmp_path, shape("x")))
    expected = named(clean)
    write(tmp_path, {"a.json": save((tmp_path / "a.json").read_text())})
    np.testing.assert_array_equal(named(open_dataset(tmp_path)), expected)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (labelme("a.jpg", shape("x", kind="cuboid")), "shape type 'cuboid'"),
        (labelme("a.jpg", shape("x", [(1, 1)], "circle")), "cannot have 1 points"),
        (labelme("a.jpg", shape(None)), "has no label"),
        (labelme("a.jpg", {"label": "x"}), "'points' is missing"),
        (labelme("a.jpg", shape("x", [(1, "a"), (2, 2)])), "not valid labelme"),
        (labelme("a.jpg", shape("x", [(0, 0), (1e12, 5)], "line")), "over the limit"),
        (labelme("a.jpg", shape("x", [(0, 0), (np.nan, 5)])), "not finite"),
        (labelme("a.jpg", shape("x", kind="mask", mask="AAAA")), "not a readable image"),
        (labelme("a.jpg", shape("x"), imageHeight=48), "is 36×48, but its image"),
        (labelme("a.jpg", shape("x"), imageHeight=10**9), "outside the limits"),
        (json.dumps(labelme("a.jpg", shape("x")))[:-9], "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, document, message):
    with pytest.raises(InputError, match=rf"a\.json.*{message}"):
        open_dataset(write(tmp_path, {"a.jpg": bands(0), "a.json": document}))[0]


def test_a_dragged_mask_lands_on_the_nearest_pixel(tmp_path):
    dragged = shape("x", [(3.6, 2.7), (19.6, 11.7)], "mask", mask=encoded(PATCH))
    np.testing.assert_array_equal(
        open_dataset(one_frame(tmp_path, dragged))[0].labels[3:13, 4:21], PATCH
    )


def test_line_strips_have_round_joints(tmp_path):
    data = open_dataset(one_frame(tmp_path, shape("x", [(0, 8), (25, 8), (25, 23)], "linestrip")))
    assert named(data)[6, 27] == "x"


def test_a_file_goes_before_its_embedded_copy_but_not_before_another_picture(tmp_path):
    deep = photo(7)[..., 0].astype(np.uint16) * 16
    for seed, expected in (7, deep[..., None]), (8, photo(8)[..., [0, 0, 0]]):
        document = labelme("a.png", shape("x"), imageData=encoded(photo(seed)[..., 0]))
        write(tmp_path, {"a.png": deep, "a.json": document})
        np.testing.assert_array_equal(open_dataset(tmp_path)[0].image, expected)
