"""The process that fits, saves and labels."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

import pyscene
from pyscene.annotate import fitting, scheduling, storage, trials
from tests.annotate.painting import (
    BALL,
    add_classes,
    edit,
    finish_work,
    ids,
    scene,
    scribble,
    write_scenes,
)


@pytest.fixture(autouse=True)
def usual_priority(monkeypatch):
    """On a busy machine a polite process would hardly run."""
    monkeypatch.setattr(fitting, "NICENESS", 0)


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def outcome(session):
    wait_for(lambda: session.state()["job"]["stage"] not in ("fitting", "labelling"))
    return session.state()["job"]


def test_a_fit_in_the_background_joins_the_prediction_and_labels_the_rest(
    start, photos, masks, monkeypatch
):
    add_classes(session := start(background=True))
    scribble(session)
    edit(session, "accept", 0)
    monkeypatch.setattr(trials.Trials, "favour_fit", True)
    monkeypatch.setattr(scheduling, "FIT_AFTER_SECONDS", 0)
    wait_for(lambda: session.state()["fitting"])
    assert (session.overlay(1).labels == scene(1)[1]).mean() > 0.97
    wait_for(lambda: time.sleep(0.1) or session.explain(1, 10, 10)["model"])
    assert (session.overlay(1).labels == scene(1)[1]).mean() > 0.97

    session.set_class(2, 3, "sun", "#ffff00")
    session.start("label")
    assert outcome(session).items() >= {"stage": "done", "done": 2, "total": 2}.items()
    model = pyscene.load(masks / "model.safetensors")
    assert (model.classes, model.colors[2]) == (("sky", "ground", "sun"), (255, 255, 0))
    predicted = masks.with_name("masks-predicted")
    assert (ids(predicted / "later/c.png") == scene(2)[1]).mean() > 0.9
    assert not (predicted / "a.png").exists()
    assert pyscene.open_dataset(masks, images=photos).names == ("a",)


@pytest.mark.parametrize("is_right", [False, True])
def test_a_fit_changes_the_page_only_once_it_has_won_on_accepted_images(
    start, tmp_path, masks, is_right
):
    add_classes(session := start(write_scenes(tmp_path / "four", [f"{n}.png" for n in "abcd"])))
    scribble(session)

    def label(image):
        """Blocks of noise, which strokes cannot teach."""
        labels = np.kron(image[::20, ::20, 0] % 3, np.ones((20, 20), np.int64))
        return SimpleNamespace(labels=labels, confidence=np.ones(labels.shape, np.float32))

    before = session.overlay(1).labels
    session._live.teach(SimpleNamespace(label=label), [0, 1, 2])
    finish_work(session)
    assert np.array_equal(session.overlay(1).labels, before)
    for index in (1, 2):
        assert session.explain(index, 10, 10)["model"] is None
        image, truth = scene(index)
        truth = label(image).labels.astype(np.uint8) if is_right else truth
        storage.write_ids(masks / f"{'abcd'[index]}.png", truth, session.project.colors)
        session.describe(index)
        session.overlay(index + 1)
        finish_work(session)
    assert bool(session.explain(3, 10, 10)["model"]) == is_right


def test_a_model_that_was_brought_learns_the_masks_and_its_file_stays(start, model_file, masks):
    masks.mkdir()
    (masks / "model.safetensors").write_bytes(model_file.read_bytes())
    add_classes(session := start(model=masks / "model.safetensors"), ["balloon"])
    edit(session, "brush", 0, 3, BALL, 8)
    session.start("save")
    saved = pyscene.load(outcome(session)["model"])
    assert (saved.classes[3], len(saved.fingerprints)) == ("balloon", 13)
    assert (masks / "model.safetensors").read_bytes() == model_file.read_bytes()


def test_a_job_can_be_stopped(session, masks):
    with pytest.raises(pyscene.InputError, match="nothing to learn from"):
        session.start("save")
    scribble(session)
    session.start("label")
    session.stop()
    assert session.state()["job"]["stage"] == "stopped"
    assert not (masks / "model.safetensors").exists()
