import numpy as np
import pytest

from pyscene.data import open_dataset
from pyscene.errors import InputError
from tests.data.make import band_names, named, write

NAMES = "train: ../train/images\nval: ../valid/images\nnames: [cat, no]"


def line(number, *points):
    return " ".join([str(number), *(f"{x / 36:.6f} {y / 24:.6f}" for x, y in points)])


def rectangle(number, left, top, right, bottom):
    return line(number, (left, top), (right, top), (right, bottom), (left, bottom))


def one_frame(root, text, config=NAMES):
    return write(root, {"images/a.jpg": None, "labels/a.txt": text, "data.yaml": config})


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("config", [NAMES, "names:\n  0: cat\n  1: no"])
def test_pixels_whose_centres_lie_inside_with_the_smaller_on_top(tmp_path, order, config):
    lines = [rectangle(1, 4, 4, 12, 12), "", rectangle(0, 0, 0, 20, 20), "1 0.5 0.5 0.9 0.9"]
    data = open_dataset(one_frame(tmp_path, "\ufeff" + "\r\n".join(lines[::order]), config))
    expected = np.zeros((24, 36), int)
    expected[1:23, 2:34] = -1  # the bare box
    expected[:20, :20], expected[4:12, 4:12] = 1, 2
    np.testing.assert_array_equal(data[0].labels, expected)
    assert data.classes == ("background", "cat", "no")
    assert data.notes == ["1 bare boxes have no outline, so their pixels are unlabelled"]
    assert open_dataset(tmp_path / "data.yaml").classes == data.classes


def test_a_hole_joined_to_its_outline(tmp_path):
    ring = [(0, 0), (9, 0), (9, 9), (0, 9), (0, 0), (3, 3), (3, 6), (6, 6), (6, 3), (3, 3)]
    assert open_dataset(one_frame(tmp_path, line(0, *ring)))[0].labels.sum() == 81 - 9


@pytest.mark.parametrize(
    ("folders", "config", "splits"),
    [
        (("train/{}", "valid/{}"), NAMES, ("train", "val")),
        (("{}/x", "{}/y"), "train: images/x\nval: [images/y]\nnames: [cat]", ("train", "val")),
        (("{}", "{}"), "train: t.txt\nval: v.txt\nnames: [cat]", ("train", "val")),
        (("{}", "{}"), "train: images\nval: images\nnames: [cat]", ()),
    ],
)
def test_splits(tmp_path, folders, config, splits):
    for folder, name in zip(folders, "ab", strict=True):
        image, text = (
            f"{folder.format('images')}/{name}.jpg",
            f"{folder.format('labels')}/{name}.txt",
        )
        write(tmp_path, {image: None, text: rectangle(0, 0, 0, 9, 9)})
    write(tmp_path, {"data.yaml": config, "t.txt": "./images/a.jpg", "v.txt": "./images/b.jpg"})
    data = open_dataset(tmp_path)
    assert (len(data), data.splits) == (2, splits)


def test_images_elsewhere_and_no_names(tmp_path):
    files = {"out/labels/a.txt": rectangle(3, 0, 0, 12, 24), "out/labels/b.txt": ""}
    write(tmp_path, files | {"in/a.jpg": None, "in/b.jpg": None})
    data = open_dataset(tmp_path / "out", images=tmp_path / "in")
    assert (len(data), band_names(data)) == (1, ["3", "background", "background"])
    assert "3" in data.unnamed
    write(tmp_path, {"out/data.yaml": "names: {3: cat}\n# pyscene"})
    data = open_dataset(tmp_path / "out", images=tmp_path / "in")
    assert set(named(data, 1).flat) == {"background"}


@pytest.mark.parametrize(
    ("text", "config", "message"),
    [
        (rectangle(2, 0, 0, 9, 9), NAMES, "does not name class 2"),
        (rectangle(0, 0, 0, 9, 9) + " 0.9", NAMES, "line 1: .*no confidence"),
        (rectangle(0, 0, 0, 9, 9) + " 0,5 x", NAMES, "line 1: is not a row of numbers"),
        ("0 0.0 0.0 20.0 0.0 20.0 9.0", NAMES, "fractions of the image's size"),
        ("0 0.5 0.5 0.2 0.2", NAMES, "holds YOLO's boxes"),
        (rectangle(0, 0, 0, 9, 9), NAMES + "\nkpt_shape: [2, 2]", "key points"),
        (rectangle(0, 0, 0, 9, 9), "names: [a", "not valid YAML"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, config, message):
    with pytest.raises(InputError, match=message):
        open_dataset(one_frame(tmp_path, text, config))
