import numpy as np
import pytest
import torch

from pyscene.backbones import PretrainedBackbone
from pyscene.data import as_dataset
from pyscene.model.scaling import BandScaling
from pyscene.training.presets import DINOV2
from pyscene.training.pretrained import scale_search
from pyscene.training.scales import scale_for_objects
from tests.scenes import paint


def scale_of(labels, classes=3):
    pairs = [(np.zeros(labels.shape, np.uint8), labels)]
    return scale_for_objects(as_dataset(pairs, classes=list(map(str, range(classes)))), 448, 14)


def squares(side, size, count=6, ground=0):
    labels = np.full((side, side), ground, np.int16)
    for index in range(count):
        labels[side // 2 :, index * side // count :][:size, :size] = 1
    return labels


@pytest.mark.parametrize(
    ("side", "size", "expected"),
    [(2000, 30, 28 / 30), (2000, 56, 0.5), (2000, 100, 0), (448, 30, 0), (448, 7, 4), (200, 5, 4)],
)
def test_small_objects_get_two_cells(side, size, expected):
    assert scale_of(squares(side, size)) == pytest.approx(expected)


def test_specks_and_a_stray_object_change_nothing():
    assert scale_of(squares(2000, 2)) == scale_of(squares(2000, 30, count=2)) == 0


def test_a_class_is_as_large_as_most_of_its_pixels():
    labels = squares(2000, 10)
    labels[:600, :600] = 1
    assert scale_of(labels) == 0


def test_scribbles_and_clicks_are_not_small_objects():
    labels = squares(2000, 6, ground=-1)
    labels[100:400:100, 200:900] = 0
    assert scale_of(labels) == 0


def test_one_tiny_class_among_many_does_not_decide():
    labels = squares(2000, 30)
    for label in range(2, 12):
        for copy in range(3):
            labels[copy * 300 :, (label - 2) * 200 :][:150, :150] = label
    assert scale_of(labels, 12) == 0
    assert scale_of(np.where(labels < 6, labels, 0), 6) > 0


@pytest.mark.parametrize(("side", "expected"), [(500, 0), (3000, 28 / 36)])
def test_long_cracks_get_tiles_where_a_whole_scene_would_lose_them(side, expected):
    labels = np.zeros((side, side), np.int16)
    for top in range(50, side, side // 4):
        labels[top : top + 4, 10:-10] = 1
    assert scale_of(labels, 2) == pytest.approx(expected, rel=0.02)


def chosen_scale(tiny, masks, colors, count=4):
    rng = np.random.default_rng(0)
    pairs = [(paint(mask, colors, rng), mask) for mask in map(masks, [rng] * count)]
    data, settings = as_dataset(pairs, classes=["a", "b"]), DINOV2.changed(short_side=112).settings
    backbone, device = PretrainedBackbone.named(tiny["backbone"]), torch.device("cpu")
    return scale_search.choose_scale(data, BandScaling(count=3), settings, backbone, device)


def blocks(side):
    """Random blocks of two classes."""
    return lambda rng: np.kron(rng.random((336 // side,) * 2) < 0.7, np.ones((side, side), int))


@pytest.mark.parametrize("count", [1, 4])
def test_tiles_are_chosen_for_what_they_gain_on_held_out_pixels(tiny, count, monkeypatch):
    monkeypatch.setattr(scale_search, "scale_for_objects", lambda *_: 0)
    colors = [(60, 140, 50), (220, 40, 40)]
    assert chosen_scale(tiny, blocks(14), colors, count) > 0
    assert chosen_scale(tiny, blocks(168), colors, count) == 0


def test_detail_that_no_scale_can_see_gets_no_tiles(tiny):
    assert chosen_scale(tiny, blocks(42), [(60, 140, 50)] * 2) == 0


@pytest.mark.parametrize("by_size", [0, 0.9])
def test_strokes_leave_the_scale_to_the_objects_sizes(tiny, by_size, monkeypatch):
    monkeypatch.setattr(scale_search, "scale_for_objects", lambda *_: by_size)

    def strokes(rng):
        return np.where(np.arange(336) % 9 < 2, blocks(14)(rng), -1)

    assert chosen_scale(tiny, strokes, [(60, 140, 50), (220, 40, 40)]) == by_size
