"""Painting, and the prediction that follows it."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import pyscene
from pyscene.annotate import Conflict, picture
from pyscene.annotate.live import Live
from tests.annotate.painting import (
    BALL,
    GROUND,
    SKY,
    add_classes,
    contents,
    edit,
    finish_work,
    ids,
    scene,
    scribble,
    write_scenes,
)
from tests.scenes import LANDSCAPE


def agreement(session, index, truth=None):
    return (session.overlay(index).labels == (scene(index)[1] if truth is None else truth)).mean()


def test_three_strokes_fill_in_this_image_and_the_next(session):
    assert (session.overlay(0).labels == 255).all()
    scribble(session)
    assert agreement(session, 0) > 0.98
    assert agreement(session, 1) > 0.98


def test_outlines_follow_lines_far_thinner_than_a_cell(start, tmp_path):
    truth = np.zeros((400, 400), np.uint8)
    truth[:, 50::60] = truth[:, 51::60] = 1
    pixels = 150 - 50.0 * truth + np.random.default_rng(0).normal(0, 6, truth.shape)
    (tmp_path / "lines").mkdir()
    Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "lines/a.png")
    add_classes(session := start(tmp_path / "lines"), ["plate", "crack"])
    edit(session, "brush", 0, 1, [(50.5, 20), (50.5, 120)], 0.5)
    edit(session, "brush", 0, 1, [(291.5, 250), (291.5, 350)], 0.5)
    edit(session, "brush", 0, 0, [(55, 60), (105, 90)], 2)
    edit(session, "brush", 0, 0, [(113.5, 200), (113.5, 300)], 1.5)
    found = session.overlay(0).labels == 1
    assert found[truth == 1].mean() > 0.8
    assert found[:, 54::60].mean() < 0.1


def test_paint_wins_where_it_lies_and_predictions_stay_out_of_the_mask(session, masks):
    scribble(session)
    edit(session, "brush", 0, 2, [(100.5, 10.5)], 0.5)
    labels, doubt, _ = session.overlay(0)
    assert labels[10, 100] == 2
    assert np.array_equal(doubt == 255, ids(masks / "a.png") != 255)
    assert 0 < (doubt == 255).mean() < 0.05
    assert session.state()["statuses"] == {0: "painted"}


def test_doubt_is_highest_between_classes(session):
    scribble(session)
    doubt = session.overlay(0).doubt
    assert doubt[39:43, :50].mean() > 1 + doubt[20:24, :50].mean()


def test_a_brush_an_eraser_and_a_polygon_set_the_pixels_under_them(session, masks):
    edit(session, "brush", 0, 1, [(10.5, 10.5), (300, 10.5)], 1.5)
    assert np.argwhere(ids(masks / "a.png")[:, 50] == 1).ravel().tolist() == [9, 10, 11]
    edit(session, "polygon", 0, 2, [(-5, 30.5), (19.5, 30.5), (19.5, 39.5), (-5, 39.5)])
    edit(session, "brush", 0, 255, [(50.5, 0), (50.5, 20)], 0.5)
    edit(session, "brush", 0, 0, [(-40, -40)], 3)
    mask = ids(masks / "a.png")
    assert (mask[30:40, :20] == 2).all()
    assert (mask == 2).sum() == 200
    assert mask[10, 49:52].tolist() == [1, 255, 1]


def test_fill_labels_one_predicted_region(session, masks):
    scribble(session)
    shown, before = session.overlay(0).labels, ids(masks / "a.png")
    edit(session, "fill", 0, 1, 80, 30)
    assert np.array_equal(ids(masks / "a.png"), np.where(shown == 2, 1, before))


def test_accept_saves_exactly_what_was_shown(session, masks):
    with pytest.raises(pyscene.InputError, match="Nothing is predicted"):
        edit(session, "accept", 0)
    scribble(session)
    shown = session.overlay(1).labels
    assert edit(session, "accept", 1)["status"] == "accepted"
    assert np.array_equal(ids(masks / "b.png"), shown)
    assert edit(session, "undo", 1)["status"] == "untouched"
    assert not (masks / "b.png").exists()


def test_a_prediction_that_nobody_has_seen_cannot_be_accepted(session):
    scribble(session)
    seen = session.overlay(1).serial
    edit(session, "brush", 0, 2, [(100, 10), (110, 10)], 4)
    session.overlay(1)
    with pytest.raises(Conflict, match="Look again"):
        session.accept(1, session.describe(1)["revision"], seen)


def test_undo_and_redo_bring_back_the_very_prediction(session):
    scribble(session)
    before = session.overlay(0).labels
    edit(session, "polygon", 0, 2, [(0, 0), (60, 0), (60, 30)])
    after = session.overlay(0).labels
    assert edit(session, "undo", 0)["can_redo"]
    assert np.array_equal(session.overlay(0).labels, before)
    edit(session, "redo", 0)
    assert np.array_equal(session.overlay(0).labels, after)
    edit(session, "undo", 0)
    assert not edit(session, "brush", 0, 0, SKY, 1)["can_redo"]


def test_an_erased_stroke_teaches_nothing(session):
    scribble(session)
    edit(session, "brush", 0, 255, BALL, 6)
    assert set(session.overlay(1).labels.flat) == {0, 1}


def test_the_votes_name_a_stroke_of_another_image(session):
    scribble(session)
    session.overlay(0)
    best, *others = session.explain(1, 80, 40)["votes"]
    assert (best["image"], best["label"]) == (0, 2)
    assert np.hypot(best["x"] - 81, best["y"] - 40) < 7
    assert best["share"] > 0.6 > sum(vote["share"] for vote in others)


def test_the_next_image_is_one_unlike_those_seen_and_is_prepared(start, photos, monkeypatch):
    for name in ("x.png", "y.png"):
        Image.fromarray(scene(len(name))[0][..., [2, 0, 1]] // 2).save(photos / name)
    add_classes(session := start())
    scribble(session)
    finish_work(session)
    chosen = session.state()["next"]
    assert session.project.names[chosen] in ("x", "y")
    monkeypatch.setattr(Live, "_prepare", None)
    assert session.overlay(chosen).labels.shape == (80, 120)


def test_a_restart_recalls_other_images_without_the_backbone(session, start, monkeypatch):
    scribble(session, 2)
    finish_work(session)
    before = session.overlay(0).labels
    session = start()
    assert session.state()["recalling"] == 1
    session.overlay(0)
    monkeypatch.setattr(Live, "_prepare", None)
    session.work()
    assert session.state()["recalling"] == 0
    assert np.array_equal(session.overlay(0).labels, before)


def test_a_model_predicts_before_any_stroke_and_strokes_correct_it(start, pretrained_file, masks):
    session = start(model=pretrained_file)
    assert [one["name"] for one in session.state()["classes"]] == LANDSCAPE
    assert agreement(session, 0) > 0.9
    assert session.explain(0, 10, 10)["model"]["label"] == 0
    assert contents(masks) == {}
    add_classes(session, ["balloon"])
    edit(session, "brush", 0, 3, BALL, 5)
    assert agreement(session, 1, np.array([0, 1, 3])[scene(1)[1]]) > 0.9
    session.set_class(0, 1, "heavens")
    names = [one["name"] for one in start(model=pretrained_file).state()["classes"]]
    assert names == ["heavens", "ground", "ball", "balloon"]


def test_a_large_image_has_a_preview_crops_and_a_mask_of_its_own_size(start, masks, monkeypatch):
    monkeypatch.setattr(picture, "PREVIEW_PIXELS", 60 * 40)
    add_classes(session := start())
    scribble(session)
    assert session.overlay(0).labels.shape == (40, 60)
    crop = session.overlay(0, (60, 20, 100, 50)).labels
    edit(session, "accept", 0)
    assert np.array_equal(ids(masks / "a.png")[20:50, 60:100], crop)
    assert (ids(masks / "a.png") == scene()[1]).mean() > 0.98


def test_a_class_that_one_band_shows_is_found_and_nodata_gets_no_label(start, tmp_path, masks):
    truth = scene()[1] == 2
    bands = np.random.default_rng(0).normal(3000, 20, (80, 120, 6)).astype(np.float32)
    bands[..., 4] += 900 * truth
    bands[:5] = np.nan
    (tmp_path / "tiles").mkdir()
    tifffile.imwrite(tmp_path / "tiles/a.tif", bands, planarconfig="contig")
    add_classes(session := start(tmp_path / "tiles"), ["land", "water"])
    assert len(session.describe(0)["bands"]) == 6
    edit(session, "brush", 0, 0, GROUND, 3)
    edit(session, "brush", 0, 1, BALL, 3)
    edit(session, "accept", 0)
    assert (ids(masks / "a.png")[:5] == 255).all()
    assert (ids(masks / "a.png") == truth)[5:].mean() > 0.97


def test_less_contrast_shows_values_that_the_stretch_clips(start, tmp_path):
    values = np.random.default_rng(0).integers(1000, 1200, (200, 200)).astype(np.uint16)
    values[0, :2] = 1400, 1500
    (tmp_path / "deep").mkdir()
    Image.fromarray(values).save(tmp_path / "deep/a.png")
    session, shown = start(tmp_path / "deep"), tmp_path / "shown.png"
    shown.write_bytes(session.picture(0)[0])
    assert ids(shown)[0, :2, 0].tolist() == [255, 255]
    shown.write_bytes(session.picture(0, bands=[0], contrast=-1)[0])
    assert ids(shown)[0, 0, 0] < ids(shown)[0, 1, 0] < 255


@pytest.mark.parametrize("size", [(1, 1), (3, 2000), (900, 2)])
def test_images_of_any_shape_can_be_painted(start, tmp_path, size):
    (tmp_path / "odd").mkdir()
    Image.new("RGB", size).save(tmp_path / "odd/a.png")
    add_classes(session := start(tmp_path / "odd"))
    edit(session, "brush", 0, 1, [(0.5, 0.5)], 1)
    assert np.array_equal(session.overlay(0).labels, np.ones(size[::-1]))


def test_a_damaged_image_is_named_and_holds_nothing_else_up(start, photos):
    (photos / "b.png").write_bytes(b"not a picture")
    session = start()
    with pytest.raises(pyscene.InputError, match="b.png"):
        session.describe(1)
    finish_work(session)
    assert session.state()["next"] == 2


def test_images_of_one_stem_get_masks_of_their_own(start, tmp_path, masks):
    add_classes(session := start(write_scenes(tmp_path / "twins", ["a.jpg", "a.png"])))
    for index in (0, 1):
        edit(session, "brush", index, index, SKY, 2)
    assert [sample.labels.max() for sample in pyscene.open_dataset(masks)] == [0, 1]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (("brush", 9, 0, SKY, 2), "no image 9"),
        (("brush", -1, 0, SKY, 2), "no image -1"),
        (("brush", 0, 3, SKY, 2), "no class 3"),
        (("brush", 0, 0, [], 2), "1 to 20,000 points"),
        (("brush", 0, 0, [[1, 2], [3]], 2), "pairs of numbers"),
        (("brush", 0, 0, [(np.nan, 1)], 2), "far outside"),
        (("brush", 0, 0, SKY, 1e9), "radius"),
        (("polygon", 0, 0, SKY), "3 to 20,000 points"),
        (("fill", 0, 0, 120, 0), "outside the image"),
    ],
)
def test_a_bad_edit_is_refused_and_changes_nothing(session, masks, values, message):
    before = contents(masks)
    with pytest.raises(pyscene.InputError, match=message):
        edit(session, *values)
    assert contents(masks) == before


@pytest.mark.parametrize("name", ["", " ", "SKY", "unlabelled", "a\x1bb", "x" * 101])
def test_a_class_needs_a_usable_name_of_its_own(session, name):
    with pytest.raises(pyscene.InputError):
        add_classes(session, [name])
    assert len(session.state()["classes"]) == 3
