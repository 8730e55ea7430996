import numpy as np
import pytest

from pyscene.data import palette
from pyscene.data.colors import class_colors
from pyscene.visualization.overlay import TINT, draw_overlay
from tests.data.make import BLUE, GREEN, RED

CLASSES, COLORS = ["roof", "pool", "lawn"], [RED, BLUE, GREEN]


def test_regions_are_tinted_and_the_legend_shows_those_present():
    labels = np.repeat([[0, -1, 2]], 200, axis=1).repeat(400, axis=0)
    overlay = np.asarray(draw_overlay(np.full((400, 600), 100, np.uint8), labels, CLASSES, COLORS))
    expected = [100 + TINT * (np.array(color) - 100) for color in (RED, (100,) * 3, GREEN)]
    np.testing.assert_allclose(overlay[200, [100, 300, 500]], expected, atol=1)
    assert [(overlay[400:] == color).all(-1).any() for color in COLORS] == [True, False, True]


def test_outlines_run_across_strips_and_one_pixel_reaches_the_legend():
    labels = np.zeros((1400, 1400), int)
    labels[:, 700:], labels[-1, -1] = 2, 1
    labels[np.arange(1400) // 93 % 2 == 1, :300] = 2  # borders at the strips' own
    overlay = np.asarray(draw_overlay(np.zeros((1400, 1400), np.uint8), labels, CLASSES, COLORS))
    is_white = overlay[:1400].min(2) > 200
    assert is_white[:, 699:701].all()
    assert np.flatnonzero(is_white[:, 9]).tolist() == [
        93 * n + i for n in range(1, 16) for i in (-1, 0)
    ]
    assert (overlay[1400:] == BLUE).all(-1).any()


@pytest.mark.parametrize("size", [(1, 1), (64, 64), (3, 2000), (2000, 3), (700, 1500)])
def test_any_size_gets_a_legend_below_the_whole_image(size):
    labels = np.arange(size[0] * size[1]).reshape(size) % 60
    classes = [f"{index} [b] $x$ \x1b\n" + "long " * index for index in range(60)]
    overlay = draw_overlay(np.zeros(size, np.uint8), labels, classes, palette(60))
    assert overlay.width >= max(size[1], 256)
    assert overlay.height > size[0]
    assert (np.asarray(overlay)[size[0] :] == palette(1)[0]).all(-1).sum() > 100


def test_colours_never_repeat():
    first = palette(4096)
    assert len(set(first)) == 4096
    assert set(palette(5, taken=first[:10])).isdisjoint(first[:10])
    assert len(set(class_colors(["sky", "Sky", "a", "b"], [None, None, RED, RED]))) == 4


@pytest.mark.parametrize("size", [(100, 40_000), (20_000, 100), (2, 70_000)])
def test_the_legend_of_a_long_strip_is_small(size):
    overlay = draw_overlay(np.zeros(size, np.uint8), np.zeros(size, np.int16), CLASSES, COLORS)
    assert overlay.height <= size[0] + 50
    assert overlay.width <= min(max(size[1], 300), 65_500)
