from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyscene
from pyscene.data import Sample
from pyscene.inference import editing
from tests.scenes import LANDSCAPE, landscapes

YELLOW = (250, 230, 20)
IMAGE, TRUTH = landscapes(1, seed=1, ball=YELLOW)[0]


def test_an_added_class_wins_at_once_and_removing_it_restores_the_results(model):
    model = model.with_settings(neighbours=3)  # a ball covers about seven cells
    before, colors = model.label(IMAGE), model.colors
    pairs = [(image, 2 - labels) for image, labels in landscapes(8, seed=2, ball=YELLOW)]
    names = model.add(pairs, classes=["sun", "Ground", "sky", "never drawn"])
    assert model.classes == (*LANDSCAPE, "sun")
    assert model.colors[:3] == colors
    assert len(set(model.colors)) == 4
    after = model.label(IMAGE)
    assert (after.labels[TRUTH == 2] == 3).mean() > 0.15
    np.testing.assert_allclose(after.probabilities[3], after.global_belief[3], atol=1e-6)
    assert (after.labels == TRUTH)[TRUTH != 2].mean() > 0.9
    np.testing.assert_allclose(after.probabilities.sum(axis=0), 1, atol=1e-5)

    model.remove(names)
    np.testing.assert_array_equal(model.label(IMAGE).labels, before.labels)
    assert model.label(IMAGE).exemplars == before.exemplars


def test_a_corrected_mask_replaces_its_own_image_and_no_namesake(model):
    other, labels = landscapes(1, seed=3)[0]
    assert model.add([Sample("a", IMAGE, TRUTH)], LANDSCAPE) == ["a"]
    (namesake,) = model.add([Sample("a", other, labels)], LANDSCAPE)
    assert model.add([Sample("b", IMAGE, np.ones_like(TRUTH))], LANDSCAPE) == ["a"]
    assert namesake in model.fingerprints
    assert len(model.fingerprints) == 14
    assert model.with_settings(exemplars=1).label(IMAGE).global_belief[1].min() > 0.99


def test_a_failed_edit_changes_nothing(model):
    names = list(model.fingerprints)
    with pytest.raises(pyscene.InputError, match="nobody"):
        model.remove([names[0], "nobody"])
    with pytest.raises(pyscene.InputError):
        model.add([(IMAGE, TRUTH), (IMAGE, TRUTH[:9])], ["a", "b", "c"])
    assert (list(model.fingerprints), list(model.classes)) == (names, LANDSCAPE)


def test_with_an_empty_memory_the_network_answers_alone(model, tmp_path):
    model.remove(model.fingerprints)
    model.save(tmp_path / "empty.safetensors")
    result = pyscene.label(IMAGE, tmp_path / "empty.safetensors")
    assert result.exemplars == []
    np.testing.assert_array_equal(result.probabilities, result.local_belief)


def test_edits_at_the_same_time_all_arrive(model, tmp_path):
    model.save(path := tmp_path / "shared.safetensors")

    def add(seed):
        with editing(path) as edited:
            edited.add(landscapes(1, seed), LANDSCAPE)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(add, [1, 2, 3]))
    assert len(pyscene.load(path).fingerprints) == 15


def test_on_pretrained_features_a_new_class_wins_outright_and_can_be_taken_back(pretrained):
    before, digest = pretrained.label(IMAGE), pretrained.digest
    names = pretrained.add(landscapes(2, seed=2, ball=YELLOW), ["sky", "ground", "sun"])
    assert pretrained.digest != digest
    scores = pyscene.evaluate(pretrained, [(IMAGE, TRUTH + (TRUTH == 2)), *landscapes(2, seed=3)])
    assert min(score.iou for score in scores.per_class.values()) > 0.85
    np.testing.assert_allclose(pretrained.label(IMAGE).probabilities.sum(axis=0), 1, atol=1e-4)

    pretrained.remove(names)
    after = pretrained.label(IMAGE)
    np.testing.assert_array_equal(after.labels, before.labels)
    np.testing.assert_allclose(after.confidence, before.confidence, atol=1e-5)


def test_a_correction_overrules_the_head(pretrained):
    """The head has its own idea of what a yellow ball is, and the user disagrees."""
    wanted = (np.bincount(pretrained.label(IMAGE).labels[TRUTH == 2]).argmax() + 1) % 3
    pretrained = pretrained.with_settings(vote_weight=0.1)
    pretrained.add([(IMAGE, np.where(TRUTH == 2, wanted, TRUTH))], LANDSCAPE)
    other, truth = landscapes(1, seed=4, ball=YELLOW)[0]
    assert (pretrained.label(other).labels[truth == 2] == wanted).mean() > 0.8


def test_a_correction_replaces_every_copy_of_its_image(tiny):
    model = pyscene.fit([(IMAGE, TRUTH)] * 2, classes=LANDSCAPE, short_side=112, **tiny)
    assert model.add([(IMAGE, TRUTH * 0)], LANDSCAPE) == list(model.fingerprints)


def test_a_class_too_small_to_remember_is_named(model, caplog):
    labels = TRUTH.copy()
    labels[3, 3] = 3
    model.add([(IMAGE, labels)], [*LANDSCAPE, "gnat"])
    assert "gnat" in caplog.text
    assert "gnat" not in model.classes


def test_removing_a_correction_brings_the_earlier_results_back(pretrained, tmp_path):
    (image, truth), digest = landscapes(8)[3], pretrained.digest
    first = pretrained.add([(image, truth * 0)], LANDSCAPE)
    assert (first.corrected, first.added, first.new_classes) == (first, [], [])
    corrected = pretrained.label(image).probabilities
    assert pretrained.add([(image, truth * 0)], LANDSCAPE).unchanged == first
    assert pretrained.add([(image, truth * 0 + 1)], LANDSCAPE).corrected == first
    assert len(pretrained.fingerprints) == 8
    assert (pretrained.label(image).labels == 1).mean() > 0.8

    pretrained.save(tmp_path / "mine")
    model = pyscene.load(tmp_path / "mine", "cpu")
    model.remove(first)
    np.testing.assert_array_equal(model.label(image).probabilities, corrected)
    model.remove(first)
    assert model.digest == digest


def test_an_extended_index_votes_as_a_new_one_does(pretrained):
    before = pretrained.label(IMAGE)
    pretrained.add([(IMAGE, TRUTH), (landscapes(1)[0][0], TRUTH)], ["sky", "ground", "sun"])
    rebuilt = pyscene.Model(pretrained.state, "cpu").label(IMAGE)
    np.testing.assert_array_equal(pretrained.label(IMAGE).probabilities, rebuilt.probabilities)
    assert {vote.image for vote in before.explain(9, 9).votes} <= set(before.exemplars)


def test_every_image_votes_in_a_fixed_scale_model_however_many_are_added(tiny):
    model = pyscene.fit(landscapes(1), classes=LANDSCAPE, scale=0.5, **tiny)
    model.add(landscapes(70, seed=5), LANDSCAPE)
    assert len(model.label(IMAGE).exemplars) == 71


def test_an_edit_keeps_the_files_mode_and_link_and_leaves_nothing_beside_it(model, tmp_path):
    model.save(path := tmp_path / "private.safetensors")
    path.chmod(0o600)
    (link := tmp_path / "link").symlink_to(path)
    with editing(link) as edited:
        edited.add([(IMAGE, TRUTH)], LANDSCAPE)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert sorted(tmp_path.iterdir()) == [link, path]
    assert len(pyscene.load(path).fingerprints) == 13


def test_without_locks_an_edit_never_replaces_another(model, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(38, "Function not implemented")

    def race():
        with editing(path) as slow:
            with editing(path) as quick:
                quick.add([(IMAGE, TRUTH)], LANDSCAPE)
            slow.remove(list(slow.fingerprints)[:2])

    monkeypatch.setattr("fcntl.flock", unsupported)
    model.save(path := tmp_path / "shared")
    with pytest.raises(pyscene.InputError, match="meanwhile"):
        race()
    assert len(pyscene.load(path).fingerprints) == 13
