import numpy as np
import pytest
import torch
from PIL import Image

import pyscene
from pyscene.active_learning import cache, design
from pyscene.backbones import PretrainedBackbone
from tests.scenes import LANDSCAPE, landscapes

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
    gains = design._gains(offers, known.T @ known, doubted.T @ doubted)
    torch.testing.assert_close(gains, torch.stack(expected))


def test_a_pool_larger_than_the_final_round_gives_the_same_first_picks(pretrained, monkeypatch):
    pool = [*images(6, 1), *images(4, 2, ball=YELLOW), *images(2, 3, ball=VIOLET)]
    expected = indices(pool, pyscene.suggest(pool, pretrained, 2))
    monkeypatch.setattr(design, "FINALISTS", 7)
    picks = indices(pool, pyscene.suggest(pool, pretrained, 12))
    assert (picks[:2], sorted(picks)) == (expected, list(range(12)))


def test_a_second_run_needs_no_backbone_even_after_an_add(pretrained, tmp_path, monkeypatch):
    monkeypatch.setenv("PYSCENE_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "new").mkdir()
    pool = [*images(4, 1), *images(2, 2, ball=YELLOW), *images(2, 3, ball=VIOLET)]
    for index, image in enumerate(pool):
        Image.fromarray(image).save(folder / f"{index}.png")
    pyscene.suggest(folder, pretrained, 3)
    pretrained.add(landscapes(1, 2, ball=YELLOW), [*LANDSCAPE[:2], "sun"])
    expected = indices(pool, pyscene.suggest(pool, pretrained, 7))
    with monkeypatch.context() as patch:
        patch.setattr(PretrainedBackbone, "forward", None)
        assert [int(path.stem) for path in pyscene.suggest(folder, pretrained, 7)] == expected

    files = list((tmp_path / "cache" / "suggest").iterdir())
    monkeypatch.setattr(cache, "MAX_BYTES", 3 * files[0].stat().st_size)
    files[0].write_bytes(b"damaged")
    Image.fromarray(landscapes(1)[0][0]).save(folder / f"{expected[0]}.png")  # now a remembered one
    assert {int(path.stem) for path in pyscene.suggest(folder, pretrained, 7)} == set(expected[1:])
    assert sum(file.stat().st_size for file in files[0].parent.iterdir()) <= cache.MAX_BYTES
