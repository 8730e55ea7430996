import numpy as np
import pytest
import torch

import pyscene
from pyscene.backbones import PretrainedBackbone
from pyscene.training.cache import FeatureCache
from pyscene.training.cross_validation import Folds
from pyscene.training.fitting import Fit
from pyscene.training.pretrained.training import PretrainedTraining
from pyscene.training.trainer import saved_state
from tests.scenes import LANDSCAPE, SIDE, landscapes, paint, save_backbone

TRAIN, TEST = landscapes(8), landscapes(4, seed=1)


@pytest.fixture
def fit(tiny):
    def fit(data=TRAIN, classes=LANDSCAPE, **changes):
        return pyscene.fit(data, classes=classes, **tiny | {"short_side": 224} | changes)

    return fit


def test_both_beliefs_learn_and_the_held_out_scores_foretell_the_tests(pretrained):
    for weight in (0, 1):
        assert pyscene.evaluate(pretrained.with_settings(vote_weight=weight), TEST).mean_iou > 0.85
    scores = pyscene.evaluate(pretrained, TEST)
    for name, iou in pretrained.held_out.items():
        assert iou == pytest.approx(scores.per_class[name].iou, abs=0.05)
    assert list(pretrained.held_out) == LANDSCAPE


def test_confidence_is_the_chance_of_being_right(fit):
    """Half of the scenes call their ball by another name, and nothing in them tells which."""

    def ambiguous(count, seed):
        pairs = landscapes(count, seed)
        return [
            (image, labels + (labels == 2) * (i % 2)) for i, (image, labels) in enumerate(pairs)
        ]

    model, test = fit(ambiguous(24, 0), [*LANDSCAPE, "orb"], epochs=5), ambiguous(16, 1)
    results = model.label([image for image, _ in test])
    confidence, truth = np.array([r.confidence for r in results]), np.array([t for _, t in test])
    right = np.array([r.labels for r in results]) == truth
    assert confidence.mean() == pytest.approx(right.mean(), abs=0.02)
    assert confidence[truth >= 2].mean() < 0.7 < 0.9 < confidence[truth < 2].mean()


def test_the_join_follows_the_better_belief(fit):
    """A head that cannot learn leaves the decision to the vote."""
    model = fit(learning_rate=0)
    assert pyscene.evaluate(model.with_settings(vote_weight=0), TEST).mean_iou < 0.5
    assert pyscene.evaluate(model, TEST).mean_iou > 0.85


def test_given_settings_are_not_fitted(fit):
    given = {"alpha": 7, "vote_weight": 0.95, "sharpness": 1, "exemplars": 3, "spread": 0.1}
    settings = fit(TRAIN[:2], **given).settings
    assert {name: getattr(settings, name) for name in given} == given


@pytest.mark.parametrize("count", [1, 3, 6])
def test_scribbles_on_a_few_images_are_enough(fit, count):
    strokes = np.zeros((SIDE, SIDE), bool)
    strokes[:, 1::12] = True
    pairs = [(image, np.where(strokes, labels, -1)) for image, labels in TRAIN[:count]]
    model = fit(pairs, [*LANDSCAPE, "absent"], views=2)
    assert pyscene.evaluate(model, TEST).class_accuracy > 0.9
    assert not model.label(TEST[0][0]).probabilities[3].any()


def test_one_labelled_pixel_among_unlabelled_images_still_gives_a_model(fit):
    blank = np.full((SIDE, SIDE), -1)
    dot = blank.copy()
    dot[5, 5] = 1
    model = fit([(TRAIN[0][0], dot), *((image, blank) for image, _ in TRAIN[1:5])], views=3)
    assert (model.label(TEST[0][0]).labels == 1).all()
    assert (len(model.fingerprints), model.held_out) == (1, {})


def test_a_flat_image_and_another_patch_size_give_finite_beliefs(fit, tmp_path):
    flat = np.full((SIDE, SIDE, 3), 9, np.uint8)
    model = fit(
        [(flat, TRAIN[0][1])], backbone=save_backbone(tmp_path, patch_size=8), short_side=64
    )
    assert np.isfinite(model.label(TEST[0][0]).probabilities).all()


@pytest.mark.parametrize(("images", "tiles"), [(1, 16), (3, 1), (4, 1), (30, 5), (100_000, 1)])
def test_folds_hold_out_a_bounded_part(images, tiles):
    folds = Folds(images, tiles, num_classes=3, seed=0)
    assert 0 < folds.validated.sum() * tiles <= 2 * 320
    places = torch.rand(200, 2, generator=torch.Generator().manual_seed(0))
    assert len(folds.of(0, places).unique()) == (1 if images >= 4 else 4)


def test_a_held_out_image_is_in_neither_the_training_nor_the_memory(fit, monkeypatch):
    """Each image has a class of its own, which only a leak could give it."""
    pairs = [
        (image, np.full_like(labels, index)) for index, (image, labels) in enumerate(TRAIN[:4])
    ]
    predictions, predict = {}, Fit.predict
    monkeypatch.setattr(Fit, "predict", lambda fit, fold, _: predict(fit, fold, predictions))
    fit(pairs, list("abcd"))
    assert len(predictions) == 4
    for (prediction,) in predictions.values():
        own = prediction.mask.max()
        assert not prediction.seen[own]
        assert own not in prediction.bank.labels


def test_the_features_to_train_on_keep_within_their_cap(fit, monkeypatch):
    sizes, train = [], PretrainedTraining.train

    def measured(training, *arguments):
        sizes.append(training.samples.features.nbytes)
        return train(training, *arguments)

    monkeypatch.setattr(PretrainedTraining, "train", measured)
    model = fit(feature_megabytes=1, views=4)
    assert 0.8e6 < sizes[0] <= 1e6
    assert pyscene.evaluate(model, TEST).mean_iou > 0.85


def test_a_resumed_fit_equals_an_unbroken_one(fit, pretrained, tmp_path, monkeypatch):
    calls, forward = [], PretrainedBackbone.forward

    def counted(*arguments):
        calls.append(None)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return forward(*arguments)

    monkeypatch.setattr(PretrainedBackbone, "forward", counted)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=(path := tmp_path / "run"), device="cpu")
    path.write_bytes(saved := path.read_bytes()[:-100])
    for changes in ({"data": TEST}, {"seed": 1}, {"short_side": 112}):
        with pytest.raises(pyscene.InputError, match="other data or settings"):
            fit(checkpoint=path, **changes)
    assert path.read_bytes() == saved
    assert fit(checkpoint=path, device="cpu").digest == pretrained.digest
    assert len(calls) == 6 + 4


def test_a_cache_leaves_another_file_alone(tmp_path):
    (path := tmp_path / "notes").write_text("mine")
    with pytest.raises(pyscene.InputError):
        FeatureCache(path, "key")
    assert path.read_text() == "mine"


def test_fit_ends_with_a_report(fit, capsys):
    fit(classes=["sky", "[bold]ground", "ball\x1b[2J", "absent"], progress=True)
    report = capsys.readouterr().err.partition("IoU on held-out")[2]
    assert "[bold]ground" in report
    assert "\x1b" not in report
    assert report.count("%") == 4
    assert "A 64×64 image will take about" in report


def test_fit_and_the_callers_state_leave_each_other_alone(fit, pretrained):
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        model = fit(device="cpu")
    assert torch.equal(torch.get_rng_state(), state)
    assert model.digest == pretrained.digest


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden": 0}, "hidden"),
        ({"metric_size": 0}, "metric_size"),
        ({"scale": -1}, "scale must be"),
        ({"crop": 80}, "no setting 'crop'"),
    ],
)
def test_bad_settings_are_named(fit, changes, message):
    with pytest.raises(pyscene.InputError, match=message):
        fit(**changes)


@pytest.mark.usefixtures("dinov2")
def test_the_defaults_learn_from_one_image_on_the_real_backbone():
    model = pyscene.fit(TRAIN[:1], classes=LANDSCAPE, views=2, progress=False)
    assert (model.settings.short_side, model.settings.scale) == (448, 0)
    assert pyscene.evaluate(model, TEST[:2]).mean_iou > 0.85


def test_tiles_are_not_spread_unless_that_is_asked_for(fit):
    assert fit(TRAIN[:1], scale=2).settings.spread == 0
    assert fit(TRAIN[:1], scale=2, spread=0.3).settings.spread == 0.3


def frames(scenes, count, rng):
    """Each scene has colours of its own, so its frames foretell each other and no other scene."""
    pairs = []
    for _, labels in landscapes(scenes, seed=7):
        colors = rng.integers(0, 256, (3, 3))
        moved = (np.roll(labels, shift, axis=1) for shift in range(count))
        pairs += [(paint(mask, colors, rng, noise=4), mask) for mask in moved]
    return pairs


@pytest.mark.parametrize("scenes", [3, 6])
def test_frames_of_one_video_share_a_fold(fit, scenes):
    model = fit(frames(scenes, 4, np.random.default_rng(0)), short_side=112)
    assert 0 <= np.mean(list(model.held_out.values())) < 0.6


def test_no_estimate_is_shown_from_one_image_its_copies_or_scribbles(fit, capsys):
    strokes = np.zeros((SIDE, SIDE), bool)
    strokes[4::12, 4::12] = True
    scribbled = [(image, np.where(strokes, labels, -1)) for image, labels in TRAIN]
    for pairs in (TRAIN[:1], TRAIN[:1] * 5, scribbled[:1], scribbled):
        assert fit(pairs, short_side=112, progress=True).held_out == {}
        assert "No accuracy is estimated" in capsys.readouterr().err


def test_a_stage_that_was_cut_off_resumes_from_the_state_before(tmp_path):
    cache = FeatureCache(path := tmp_path / "run", "key")
    for step in (1, 2, 3):
        cache.write(f"stage a {step % 2}", {"step": torch.tensor(step), "w": torch.full([9], step)})
    cache.write("last", {"empty": torch.zeros(0, 3)})
    cache.close()
    assert saved_state(FeatureCache(path), "a")["step"] == 3
    path.write_bytes(path.read_bytes().replace(bytes([3, *[0] * 7]) * 4, bytes(32), 1))
    assert saved_state(cache := FeatureCache(path), "a")["step"] == 2
    assert cache.read("last")["empty"].shape == (0, 3)


@pytest.mark.parametrize(("preset", "side"), [("dinov2-fast", 280), ("dinov2-best", 448)])
def test_the_other_presets_learn_too(tiny, preset, side):
    model = pyscene.fit(TRAIN[:2], classes=LANDSCAPE, preset=preset, **tiny)
    assert model.settings.short_side == side
    assert pyscene.evaluate(model, TEST).mean_iou > 0.85
