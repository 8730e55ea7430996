import numpy as np
import pytest
import tifffile

from pyscene.errors import InputError
from pyscene.evaluation import evaluate_masks
from tests.data.make import BLUE, GREEN, RED, bands, labelme, paletted, shape, with_masks, write

COLORS = "a 200 20 20\nb 20 200 20\nc 20 20 200"


def score(root, truth, table, predicted, **files):
    with_masks(root / "data", truth, table=table)
    write(root / "out", {"0.png": predicted, **{f"{n}.txt": text for n, text in files.items()}})
    return evaluate_masks(root / "out", root / "data")


@pytest.mark.parametrize(
    ("truth", "table", "predicted"),
    [
        (bands(0, 1, 2), "a\nb\nc", bands(0, 1, 1)),
        (bands(0, 1, 2), None, bands(0, 1, 5)),
        (bands(1, 2, 3), "a\nb\nc", bands(1, 3, 3)),
        (bands(0, 7, 26), "a\nb\nc", bands(0, 7, 7)),
        (bands(0, 7, 26), "a\nb\nc", bands(0, 1, 1)),
        (bands(0, 128, 255), None, bands(0, 1, 1)),
        (bands(0, 128, 255), None, bands(0, 255, 255)),
        (bands(0, 255, 0), None, bands(0, 1, 1)),
        (bands(0, 255, 0), None, bands(0, 0, 0)),
        (bands(0, 1, 0), "a\nb", bands(0, 255, 255)),
        (bands(0, 1, 0), None, bands(0, 1, 1, dtype=bool)),
        (bands(0, 1, 2), COLORS, bands(RED, GREEN, RED)),
        (bands(0, 1, 2), COLORS, paletted(bands(1, 0, 0), [GREEN, RED])),
        (bands(RED, GREEN, BLUE), COLORS, bands(0, 1, 1)),
        (bands(RED, GREEN, BLUE), None, bands(RED, GREEN, (9, 9, 9))),
    ],
)
def test_unnamed_predictions_are_read_in_the_one_way_that_fits(tmp_path, truth, table, predicted):
    assert score(tmp_path, truth, table, predicted).pixel_accuracy == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("truth", "table", "predicted", "message"),
    [
        (bands(1, 2, 3), "a\nb\nc", bands(0, 1, 2), "in two ways; put a classes.txt"),
        (bands(0, 1, 2), "a\nb\nc", bands(0, 1, 9), "in no way"),
        (bands(RED, GREEN, BLUE), None, bands(0, 1, 2), "in no way"),
        (bands(0, 1, 2), None, bands(0, 1, 2)[:9], r"0\.png: is 36×9, but its image is 36×24"),
    ],
)
def test_other_predictions_get_a_message(tmp_path, truth, table, predicted, message):
    with pytest.raises(InputError, match=message):
        score(tmp_path, truth, table, predicted)


def test_a_table_among_the_predictions_names_them(tmp_path):
    scores = score(tmp_path, bands(1, 2, 3), "a\nb\nc", bands(2, 1, 0), classes="x\nB\na")
    assert (scores.pixel_accuracy, scores.unknown) == (pytest.approx(2 / 3), ("c",))


def test_a_pixel_without_a_prediction_is_wrong(tmp_path):
    scores = score(tmp_path, bands(0, 1, 1, 255), "a\nb", bands(0, 1, 255, 255))
    assert (scores.classes[-1], scores.dice["b"]) == ("(no class)", pytest.approx(2 / 3))
    assert scores.draw_worst().height > 100


def test_every_image_needs_a_prediction(tmp_path):
    with_masks(tmp_path / "data", bands(0, 1), bands(1, 0))
    with pytest.raises(InputError, match="no mask for 1 image of 2, such as 1;"):
        evaluate_masks(write(tmp_path / "out", {"0.png": bands(0, 1)}), tmp_path / "data")
    with pytest.raises(InputError, match="no mask for 2 images"):
        evaluate_masks(write(tmp_path / "none", {"a.txt": ""}), tmp_path / "data")
    write(tmp_path / "more", {"0_pred.png": bands(0, 1), "1_pred.png": bands(0, 0)})
    assert evaluate_masks(tmp_path / "more", tmp_path / "data").per_image == [("1", 0.5), ("0", 1)]


def test_drawn_shapes_as_the_truth(tmp_path):
    write(tmp_path / "data", {"a.png": None, "a.json": labelme("a.png", shape("crack"))})
    predicted = bands(0)
    predicted[2:9, 2:11] = 255
    write(tmp_path / "out", {"a.png": predicted})
    assert evaluate_masks(tmp_path / "out", tmp_path / "data").dice["crack"] == 1


def test_a_stack_is_predicted_as_a_stack_or_by_pages(tmp_path):
    stack = np.array([bands(0, page % 2) for page in range(5)])
    for folder in ("data/images", "data/masks", "whole"):
        (tmp_path / folder).mkdir(parents=True)
        tifffile.imwrite(tmp_path / folder / "a.tif", stack)
    write(tmp_path / "pages", {f"a/000{page}.png": mask for page, mask in enumerate(stack)})
    for folder in ("whole", "pages"):
        assert evaluate_masks(tmp_path / folder, tmp_path / "data").mean_iou == 1
