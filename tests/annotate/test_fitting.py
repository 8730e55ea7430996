"""The process that fits, saves and labels."""

import time

import pytest

import pyscene
from pyscene.annotate import fitting, scheduling
from tests.annotate.painting import BALL, add_classes, edit, ids, scene, scribble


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
    monkeypatch.setattr(scheduling, "LEAST_ACCEPTED", 1)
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
