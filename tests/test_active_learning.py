import numpy as np
import pytest
import torch

import pyscene
from pyscene import active_learning
from tests.scenes import landscapes

YELLOW, VIOLET = (250, 230, 20), (150, 20, 200)


def images(count, seed, **options):
    return [image for image, _ in landscapes(count, seed, **options)]


def indices(pool, picks):
    return [next(i for i, image in enumerate(pool) if image is pick) for pick in picks]


def test_what_is_new_comes_first_and_no_kind_is_left_out(pretrained):
    pool = [*images(6, 1), *images(4, 2, ball=YELLOW), *images(2, 3, ball=VIOLET)]
    first, _, last = sorted(indices(pool, pyscene.suggest(pool, pretrained, 3)))
    assert 6 <= first < 10 <= last


def test_near_duplicates_come_last_and_remembered_images_never(pretrained):
    (new,) = images(1, 2, ball=YELLOW)
    twins = [new, new.copy(), new ^ 1, np.roll(new, 1, axis=1)]
    pool = [*twins, *images(2, 0), *images(2, 1)]
    picks = indices(pool, pyscene.suggest(pool, pretrained, 99))
    assert picks[0] < 4
    assert sorted(picks[1:3]) == [6, 7]
    assert sorted(picks) == [0, 2, 3, 6, 7]


def test_a_model_with_an_empty_memory_can_still_suggest(model):
    model.remove(model.fingerprints)
    assert len(pyscene.suggest(images(3, 1), model, 2)) == 2


def test_mistakes_are_named(model, tmp_path):
    with pytest.raises(pyscene.InputError, match="1 or more"):
        pyscene.suggest([], model, 0)
    with pytest.raises(pyscene.InputError, match="no pictures"):
        pyscene.suggest(tmp_path, model)
    with pytest.raises(pyscene.InputError, match="not a folder"):
        pyscene.suggest(tmp_path / "photo.jpg", model)


def test_a_gain_is_the_variance_that_an_image_takes_away():
    generator = torch.Generator().manual_seed(0)
    offers, known, doubted = (
        torch.randn(*shape, 6, generator=generator, dtype=torch.float64)
        for shape in [(3, 4), (9,), (20,)]
    )

    def variance(cells):
        return (doubted @ (cells.T @ cells).inverse() * doubted).sum()

    expected = [variance(known) - variance(torch.cat([known, offer])) for offer in offers]
    gains = active_learning._gains(offers, known.T @ known, doubted.T @ doubted)
    torch.testing.assert_close(gains, torch.stack(expected))


def test_a_pool_larger_than_the_final_round_gives_the_same_first_picks(pretrained, monkeypatch):
    pool = [*images(6, 1), *images(4, 2, ball=YELLOW), *images(2, 3, ball=VIOLET)]
    expected = indices(pool, pyscene.suggest(pool, pretrained, 2))
    monkeypatch.setattr(active_learning, "FINALISTS", 7)
    picks = indices(pool, pyscene.suggest(pool, pretrained, 12))
    assert (picks[:2], sorted(picks)) == (expected, list(range(12)))
