import numpy as np
import pytest

from pyscene.data import open_dataset
from pyscene.errors import InputError
from tests.data.make import RED, named, write

Y, X = np.mgrid[:24, :36] + 0.5
META = (
    "<meta><task><subset>Validation</subset><labels><label><name>roof</name>"
    "<color>#c81414</color></label><label><name>pool</name></label></labels></task></meta>"
)
BOX = '<box label="roof" xtl="4" ytl="8" xbr="20" ybr="12" {}/>'


def one_frame(root, shapes, more=""):
    frame = f'<image id="0" name="day/a.jpg" width="36" height="24">{shapes}</image>'
    text = f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>{META}{frame}{more}</annotations>'
    return write(root, {"annotations.xml": text, "images/day/a.jpg": None})


@pytest.mark.parametrize(
    ("shape", "inside"),
    [
        (
            '<polygon label="roof" points="4.00,8.00;20,8;20,12;4,12"/>',
            (abs(X - 12) < 8) & (abs(Y - 10) < 2),
        ),
        (BOX.format(""), (abs(X - 12) < 8) & (abs(Y - 10) < 2)),
        (BOX.format('rotation="90"'), (abs(X - 12) < 2) & (abs(Y - 10) < 8)),
        (
            '<mask label="roof" rle="1, 2, 2, 1" left="34" top="3" width="3" height="2"/>',
            (X == 35.5) & (Y == 3.5),
        ),
    ],
)
def test_every_type_of_shape(tmp_path, shape, inside):
    data = open_dataset(one_frame(tmp_path, shape))
    np.testing.assert_array_equal(named(data), np.where(inside, "roof", "background"))
    assert (data.names, data.splits) == (("day/a",), ("val",))
    assert (data.classes, data.colors[1]) == (("background", "roof", "pool"), RED)


def test_an_ellipse_turns_clockwise(tmp_path):
    shape = '<ellipse label="roof" cx="18" cy="12" rx="10" ry="3" rotation="45"/>'
    labels = open_dataset(one_frame(tmp_path, shape))[0].labels
    assert (labels[17, 23], labels[6, 23]) == (1, 0)
    assert labels.sum() == pytest.approx(np.pi * 30, rel=0.1)


def test_z_order_and_what_is_skipped(tmp_path):
    shapes = BOX.format('z_order="1"') + '<box label="pool" xtl="0" ytl="0" xbr="30" ybr="20"/>'
    shapes += '<polyline label="pool" points="0,0;9,9"/><tag label="pool"/>'
    write(tmp_path, {"images/b.jpg": None})
    data = open_dataset(one_frame(tmp_path, shapes, '<image id="1" name="b.jpg"/>'))
    assert named(data)[[10, 2], 10].tolist() == ["roof", "pool"]
    assert "b.jpg: has no shape" in data.notes[0]
    assert "1 of type polyline" in data.notes[1]


@pytest.mark.parametrize(
    ("shape", "more", "message"),
    [
        ('<polygon label="roof"/>', "", "'points' is missing"),
        ('<polygon label="roof" points="0,0;1e12,0;5,5"/>', "", "over the limit"),
        ('<mask label="roof" rle="1, 2" left="0" top="0" width="3" height="2"/>', "", "add up"),
        ("", f"<track>{BOX.format('')}</track>", 'export the task as "CVAT for images"'),
        ("<polygon", "", "not valid XML"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, shape, more, message):
    with pytest.raises(InputError, match=rf"annotations\.xml.*{message}"):
        open_dataset(one_frame(tmp_path, shape, more))[0]
