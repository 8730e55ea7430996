import json
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from pyscene.data import fingerprint, palette
from pyscene.errors import InputError
from pyscene.evaluation import Confusion, evaluate
from tests.data.make import bands, write


class Reader:
    """A model whose label for a pixel is its red value."""

    def __init__(self, *classes, remembers=()):
        self.classes, self.colors = classes, palette(len(classes))
        self.fingerprints = {f"old {i}": fingerprint(image) for i, image in enumerate(remembers)}

    def label(self, images):
        return [SimpleNamespace(labels=image[..., 0].astype(np.int32)) for image in images]


def case(predicted, truth):
    return np.dstack([np.array(predicted, np.uint8, ndmin=2)] * 3), np.array(truth, ndmin=2)


def test_one_matrix_over_the_whole_dataset():
    pairs = [case([0, 0, 0, 1, 2, 2], [0, 0, 0, 0, -1, -1]), case([1, 2], [1, 1]), case([0], [-1])]
    scores = evaluate(Reader("a", "b", "c"), pairs)
    assert scores.confusion.tolist() == [[3, 1, 0], [0, 1, 1], [0, 0, 0]]
    assert scores.pixel_accuracy == pytest.approx(4 / 6)
    assert scores.class_accuracy == pytest.approx((3 / 4 + 1 / 2) / 2)
    assert scores.mean_iou == pytest.approx((3 / 4 + 1 / 3) / 2)
    assert scores.per_class == {"a": (0.75, 0.75, 4), "b": (0.5, 1 / 3, 2), "c": (None, None, 0)}
    assert scores.rows()[-1] == ("c", "absent", "", "", "", "")
    assert [accuracy for _, accuracy in scores.per_image] == [0.5, 0.75]
    assert json.loads(json.dumps(scores.to_dict()))["per_class"]["c"]["iou"] is None


def test_classes_match_by_name_and_unknown_ones_count_as_wrong(capsys):
    pairs = [case([1, 0, 0, 1], [0, 1, 2, 2])]
    scores = evaluate(Reader("road", "sky"), pairs, classes=["Sky", "road", "cow", "moon"])
    assert (scores.pixel_accuracy, scores.unknown) == (0.5, ("cow",))
    assert scores.class_accuracy == pytest.approx(2 / 3)
    assert scores.per_class["cow"] == (0, 0, 2)
    assert "count as wrong: cow" in capsys.readouterr().err


def test_counts_have_64_bits_whatever_the_labels_have():
    confusion = Confusion([str(index) for index in range(200)])
    confusion.counts[199, 199] = 2**31 - 1
    confusion.add(np.full(5, 199, np.uint8), np.full(5, 199, np.uint8))
    assert confusion.scores().per_class["199"].pixels == 2**31 + 4


@pytest.mark.parametrize(
    ("truth", "predicted"), [([0, 1], [0]), ([0, 2], [0, 0]), ([0, 1], [0, -1]), ([-1], [0])]
)
def test_what_cannot_be_scored(truth, predicted):
    def score():
        confusion = Confusion(["a", "b"])
        confusion.add(truth, predicted)
        return confusion.scores()

    with pytest.raises(InputError):
        score()


def test_remembered_images_are_known_by_their_pixels(tmp_path, capsys):
    seen, fresh = (np.dstack([bands(*ids)] * 3) for ids in ((0, 1), (1, 0)))
    for name, image in (("test/renamed", seen), ("test/old 0", fresh), ("train/x", seen)):
        write(tmp_path, {f"images/{name}.png": image, f"masks/{name}.png": bands(0, 1)})
    scores = evaluate(Reader("0", "1", remembers=[seen]), tmp_path)
    assert (scores.remembered, scores.pixel_accuracy) == (("test/renamed",), 0.5)
    assert "memory, so the scores flatter it: test/renamed" in capsys.readouterr().err
    assert evaluate(Reader("0", "1"), tmp_path, split="train").pixel_accuracy == 1


def test_the_worst_images_are_kept_and_drawn():
    pairs = [case([[1] * wrong + [0] * (20 - wrong)] * 9, [[0] * 20] * 9) for wrong in range(20)]
    scores = evaluate(Reader("a", "b"), pairs[::2] + pairs[1::2])
    assert [mistake.accuracy for mistake in scores.worst] == [n / 20 for n in range(1, 7)]
    assert scores.draw_worst().height > 6 * scores.worst[0].photo.height


def test_names_stay_text_in_notebooks_and_plots():
    scores = evaluate(Reader("<script>x</script>", r"$\nonsense{$"), [case([0, 1], [0, 1])])
    assert "<script>" not in scores._repr_html_()
    assert "&lt;script&gt;" in scores._repr_html_()
    assert scores.draw_confusion().width > 200


def test_masks_without_names_take_those_of_the_model(tmp_path):
    write(tmp_path, {"images/a.png": np.dstack([bands(0, 1)] * 3), "masks/a.png": bands(0, 1)})
    scores = evaluate(Reader("road", "sky"), tmp_path)
    assert (scores.classes, scores.pixel_accuracy) == (("road", "sky"), 1)


def test_dice_and_the_error_in_area():
    scores = evaluate(Reader("a", "b", "c"), [case([0, 0, 0, 1, 1, 2], [0, 0, 0, 0, 1, -1])])
    assert scores.dice == pytest.approx({"a": 6 / 7, "b": 2 / 3})
    assert scores.mean_dice == pytest.approx((6 / 7 + 2 / 3) / 2)
    assert scores.area_error == {"a": -0.25, "b": 1}
    assert scores.rows()[2] == ("b", "20.00%", "100.0%", "50.0%", "66.7%", "+100.0%")
    assert scores.to_dict()["per_class"]["c"]["dice"] is None


@pytest.mark.parametrize(("edge", "expected"), [(10, 1), (12, 1), (8, 1), (13, 0), (99, 0)])
def test_a_boundary_may_be_off_by_two_pixels(edge, expected):
    columns = np.indices((9, 20))[1]
    assert evaluate(Reader("a", "b"), [case(columns >= edge, columns >= 10)]).boundary_f == expected
    assert evaluate(Reader("a", "b"), [case(columns >= edge, columns * 0)]).boundary_f is None


@pytest.mark.parametrize("seed", range(3))
def test_the_boundary_score_equals_its_definition_by_filters(seed):
    rng = np.random.default_rng(seed)
    truth = np.kron(rng.integers(-1, 3, (5, 6)), np.ones((11, 13), int))
    predicted = np.kron(rng.integers(0, 3, (11, 6)), np.ones((5, 13), int))
    true, found = (
        (ndimage.maximum_filter(labels, 2) != ndimage.minimum_filter(labels, 2))
        & (ndimage.minimum_filter(truth, 2) >= 0)
        for labels in (truth, predicted)
    )
    precision = ndimage.maximum_filter(true, 5)[found].mean()
    recall = ndimage.maximum_filter(found, 5)[true].mean()
    scores = evaluate(Reader("a", "b", "c"), [case(predicted, truth)])
    assert scores.boundary_f == pytest.approx(2 * precision * recall / (precision + recall))
