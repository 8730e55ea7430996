import numpy as np
import pytest
import torch

import pyscene
from pyscene.training import PRESETS, trainer
from pyscene.training.cache import FeatureCache
from pyscene.training.optimizer import Optimizer
from tests.scenes import BRIEF, COASTS, LANDSCAPE, QUICK, SIDE, coasts, landscapes

TRAIN, TEST = landscapes(12), landscapes(4, seed=1)


def fit(data=TRAIN, classes=LANDSCAPE, **changes):
    return pyscene.fit(data, classes=classes, **QUICK | changes)


@pytest.mark.parametrize("preset", [name for name in PRESETS if "dinov2" not in name])
def test_every_preset_learns_in_both_beliefs_and_survives_its_file(preset, tmp_path):
    model = fit(preset=preset, **BRIEF.get(preset, {}))
    for weight in (0, 1):
        assert pyscene.evaluate(model.with_settings(vote_weight=weight), TEST).class_accuracy > 0.75
    model.save(tmp_path / "model.safetensors")
    loaded = pyscene.label(TEST[0][0], tmp_path / "model.safetensors")
    np.testing.assert_array_equal(loaded.probabilities, model.label(TEST[0][0]).probabilities)


@pytest.mark.parametrize("preset", ["paper", "context"])
def test_only_the_global_belief_tells_look_alikes_apart(preset):
    model = fit(coasts(12), COASTS, preset=preset, epochs=6, batch_size=8)

    def accuracy(weight):
        scores = pyscene.evaluate(model.with_settings(vote_weight=weight), coasts(8, seed=1))
        return (scores.per_class["sea"].accuracy + scores.per_class["road"].accuracy) / 2

    assert accuracy(0) < 0.65
    assert accuracy(1) > 0.9
    assert accuracy(0.5) > 0.85


def stages_in(path):
    cache = FeatureCache(path)
    names = dict.fromkeys(name[6:-2] for name in cache.names() if name.startswith("stage"))
    return {name: trainer.saved_state(cache, name) for name in names}


def test_context_maps_show_their_classes(tmp_path):
    model = fit(preset="context", epochs=10, checkpoint=tmp_path / "run")
    stages = stages_in(tmp_path / "run")
    assert list(stages) == ["Context learner", "Dependent features", "Fine-tuning"]
    first, second, third = (stages[stage]["weights.layers.0.learner.1.weight"] for stage in stages)
    assert torch.equal(first, second)
    assert not torch.equal(second, third)

    image, truth = TEST[0]
    maps = model.context_maps(image)
    assert maps.shape == (3, SIDE, SIDE)
    assert (maps.argmax(axis=0) == truth).mean() > 0.9
    assert model.draw_context(image).width > 4 * 160


def test_the_metric_pulls_a_class_together(tmp_path):
    def spread(model):
        memory = model.state.memory
        keys = memory.codes * memory.scales.repeat_interleave(memory.counts)[:, None]
        return pyscene.ops.pairwise_hinge_loss(keys, memory.labels, tau=3, reduction="mean")

    before, after = (fit(metric_learning_rate=rate) for rate in (0, 3e-3))
    assert spread(after) < 0.7 * spread(before)
    local = [model.label(TEST[0][0]).local_belief for model in (before, after)]
    np.testing.assert_array_equal(*local)


def test_scribbles_thinner_than_a_cell_are_enough():
    strokes = np.zeros((SIDE, SIDE), bool)
    strokes[:, 1::12] = True
    model = fit([(image, np.where(strokes, labels, -1)) for image, labels in TRAIN])
    assert pyscene.evaluate(model, TEST).class_accuracy > 0.85


def test_one_image_of_an_odd_size_is_enough_and_an_undrawn_class_is_never_given():
    image, labels = (part[:61, :53] for part in TRAIN[0])
    result = fit([(image, labels)], [*LANDSCAPE, "absent"]).label(image)
    assert (result.labels == labels).mean() > 0.85
    assert not result.probabilities[3].any()


@pytest.mark.parametrize(("preset", "step"), [("paper", 17), ("paper", 55), ("context", 45)])
def test_a_resumed_fit_equals_an_unbroken_one(preset, step, tmp_path, monkeypatch):
    unbroken = fit(preset=preset, device="cpu").label(TEST[0][0]).probabilities
    done, descend = [], Optimizer.step

    def counted(*arguments):
        done.append(None)
        # One checkpoint, three steps before the interruption.
        monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", -1 if len(done) == step - 3 else 1e9)
        if len(done) == step:
            raise KeyboardInterrupt
        descend(*arguments)

    monkeypatch.setattr(Optimizer, "step", counted)
    with pytest.raises(KeyboardInterrupt):
        fit(preset=preset, device="cpu", checkpoint=tmp_path / "run")
    resumed = fit(preset=preset, device="cpu", checkpoint=tmp_path / "run")
    total = sum(state["step"] for state in stages_in(tmp_path / "run").values())
    assert len(done) == total + 3
    np.testing.assert_array_equal(resumed.label(TEST[0][0]).probabilities, unbroken)


def test_a_checkpoint_of_another_fit_is_refused_and_kept(tmp_path):
    fit(checkpoint=(path := tmp_path / "run"))
    saved = path.read_bytes()
    for changes in (
        {"data": TEST},
        {"seed": 1},
        {"epochs": 5},
        {"metric_tau": 2},
        {"preset": "context"},
    ):
        with pytest.raises(pyscene.InputError, match="other data or settings"):
            fit(checkpoint=path, **changes)
    assert path.read_bytes() == saved


def test_fit_leaves_the_callers_random_numbers_alone_and_works_without_gradients():
    state = torch.get_rng_state()
    with torch.inference_mode():
        fit()
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"preset": "best"}, "The presets are dinov2, dinov2-fast"),
        ({"epoch": 3}, "no setting 'epoch'"),
        ({"epochs": 0}, "epochs must be from 1"),
        ({"neighbours": 2.5}, "whole number"),
        ({"alpha": float("nan")}, "alpha must be"),
        ({"optimizer": "adam"}, "one of muon"),
        ({"layers": [(3, 8, "none")]}, "three layers must subsample"),
        ({"layers": 7}, "describes no network"),
        ({"learning_rate": 1e18, "optimizer": "sgd"}, "diverged"),
    ],
)
def test_bad_settings_are_named(changes, message):
    with pytest.raises(pyscene.InputError, match=message):
        fit(**changes)
