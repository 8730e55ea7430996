import numpy as np
import pytest

import pyscene
from pyscene.data import Sample
from tests.scenes import LANDSCAPE, landscapes

IMAGE, TRUTH = landscapes(1, seed=1, ball=(250, 230, 20))[0]


@pytest.mark.parametrize("fixture", ["model", "pretrained"])
def test_the_votes_add_up_to_the_global_belief(fixture, request):
    model = request.getfixturevalue(fixture).with_settings(vote_balance=0.5)
    model.add(landscapes(2, seed=2, ball=(250, 230, 20)), ["sky", "ground", "sun"])
    result = model.label(IMAGE[:50].repeat(3, axis=1))
    for row, column in np.random.default_rng(0).integers([50, 192], size=(12, 2)):
        explanation = result.explain(row, column)
        assert explanation.label == model.classes[result.labels[row, column]]
        sums = [
            sum(v.weight for v in explanation.votes if v.label == name) for name in model.classes
        ]
        np.testing.assert_allclose(sums, result.global_belief[:, row, column], atol=2e-3)
        assert explanation.images.keys() <= model.fingerprints.keys()


def test_a_remembered_image_votes_for_itself_from_the_same_place(pretrained):
    pretrained.add([Sample("mine", IMAGE, TRUTH)], ["sky", "ground", "sun"])
    row, column = np.argwhere(TRUTH == 2).mean(axis=0).astype(int)
    result = pretrained.label(IMAGE)
    pretrained.remove("mine")  # a result explains the model as it was
    vote = result.explain(row, column).votes[0]
    assert (vote.image, vote.label) == ("mine", "sun")
    np.testing.assert_allclose(vote.place, [row / 64, column / 64], atol=0.1)


def test_the_picture_shows_the_photos_if_it_is_given_them(pretrained):
    explanation = pretrained.label(IMAGE).explain(3, 3)
    plain, shown = explanation.draw(), explanation.draw(landscapes(8)[::-1])
    assert plain.size == shown.size
    assert len(shown.getcolors(10**6)) > 2 * len(plain.getcolors(10**6))
    assert explanation._repr_png_().startswith(b"\x89PNG")


def test_a_pixel_outside_is_refused_and_an_empty_memory_has_no_votes(model):
    with pytest.raises(pyscene.InputError, match="outside the 64 rows"):
        model.label(IMAGE).explain(64, 0)
    model.remove(model.fingerprints)
    explanation = model.label(IMAGE).explain(0, 0)
    assert (explanation.votes, explanation.label) == ([], LANDSCAPE[0])
    assert explanation.draw().width > 200
