"""The output folder: nothing in it is lost, and it is an ordinary dataset."""

import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pyscene
from pyscene.annotate import Conflict, Session
from pyscene.cli import main
from tests.annotate.painting import (
    COLORS,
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

SAVED = Path(__file__).with_name("saved")


def labels_by_name(data):
    return {name: np.array([*data.classes, ""])[labels] for name, _, labels in data}


def test_the_folder_is_a_dataset_in_which_unpainted_pixels_are_unlabelled(
    session, photos, masks, tmp_path, capsys
):
    inputs = contents(photos)
    scribble(session)
    edit(session, "accept", 2)
    for data in (pyscene.open_dataset(masks), pyscene.open_dataset(masks, images=photos)):
        assert (data.names, list(data.classes)) == (("a", "later/c"), LANDSCAPE)
        assert np.array_equal(data[0].labels == -1, ids(masks / "a.png") == 255)
        assert data[1].labels.min() == 0
    with pytest.raises(SystemExit, match="0"):
        main(["check", str(masks), "--sheet", str(tmp_path / "sheet.jpg")])
    assert "ball" in capsys.readouterr().out
    assert contents(photos) == inputs


@pytest.mark.parametrize("names", [["a.png", "#ff0000", "1, 2; 3"], ["<b>é</b>", "255"], ["one"]])
def test_any_class_names_are_read_back(start, masks, names):
    add_classes(session := start(), names)
    edit(session, "brush", 0, 0, SKY, 2)
    data = pyscene.open_dataset(masks)
    assert (list(data.classes), set(data[0].labels.ravel())) == (names, {-1, 0})
    assert [one["name"] for one in start().state()["classes"]] == names


def test_swapping_two_colours_changes_no_label(session, masks):
    scribble(session)
    before, (first, second, _) = labels_by_name(pyscene.open_dataset(masks)), session.project.colors
    session.set_class(0, 3, "sky", second)
    session.set_class(1, 4, "ground", first)
    scribble(session, 1)
    assert np.array_equal(labels_by_name(pyscene.open_dataset(masks))["a"], before["a"])
    finish_work(session)
    assert bytes(pyscene.open_dataset(masks).colors[0]).hex() == second[1:]
    assert session.describe(0)["can_undo"]


@pytest.mark.parametrize("place", ["photos/masks", "."])
def test_either_folder_may_hold_the_other(start, tmp_path, photos, place):
    add_classes(session := start(output=tmp_path / place))
    scribble(session)
    session = start(output=tmp_path / place)
    assert (len(session.project.images), session.state()["statuses"]) == (3, {0: "painted"})
    assert len(pyscene.open_dataset(tmp_path / place, images=photos)) == 1


def test_the_images_own_folder_is_no_output(start, photos):
    with pytest.raises(pyscene.InputError, match="a folder of its own"):
        start(output=photos)


def test_a_restart_has_every_edit_and_can_undo_them(session, start, masks):
    scribble(session)
    painted = ids(masks / "a.png")
    edit(session, "accept", 0)
    edit(session, "brush", 0, 255, SKY, 5)
    before = edit(session, "undo", 0)
    session = start()
    assert session.describe(0) == before
    assert edit(session, "undo", 0)["status"] == "painted"
    assert np.array_equal(ids(masks / "a.png"), painted)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("values", [("brush", 0, 1, SKY, 3), ("accept", 0), ("undo", 0)])
def test_a_disk_that_fills_at_any_write_loses_nothing(
    session, start, masks, monkeypatch, values, restarts
):
    scribble(session)
    before, mask, sync = session.describe(0), ids(masks / "a.png"), os.fsync
    for allowed in itertools.count():
        writes = itertools.count()

        def fill_up(descriptor, allowed=allowed, writes=writes):
            if not Path(f"/dev/fd/{descriptor}").is_dir() and next(writes) == allowed:
                os.ftruncate(descriptor, os.fstat(descriptor).st_size - 9 * (not restarts))
                raise OSError(errno.ENOSPC, "No space left on device")
            sync(descriptor)

        monkeypatch.setattr(os, "fsync", fill_up)
        try:
            after = edit(session, *values)
            break
        except OSError:
            session = start() if restarts else session
        assert session.describe(0) == before
        assert np.array_equal(ids(masks / "a.png"), mask)
    assert allowed >= 2
    assert start().describe(0) == after != before


def test_an_edit_from_a_tab_that_is_behind_is_refused(session, masks):
    stale = session.describe(0)["revision"]
    edit(session, "brush", 0, 0, SKY, 2)
    before = contents(masks)
    with pytest.raises(Conflict):
        session.brush(0, stale, 1, GROUND, 2)
    with pytest.raises(Conflict):
        session.set_class(0, 2, "heavens")
    assert contents(masks) == before


def test_two_servers_cannot_share_a_folder(session, photos, masks, tiny):
    with pytest.raises(pyscene.InputError, match="open in another"):
        Session(photos, masks, **tiny)


def test_a_mask_that_another_program_changed_is_taken_up_and_never_undone(session, masks):
    scribble(session)
    stale = session.describe(0)["revision"]
    Image.fromarray(scene()[1]).save(masks / "a.png")
    with pytest.raises(Conflict):
        session.brush(0, stale, 1, SKY, 2)
    edit(session, "brush", 0, 1, SKY, 2)
    for _ in range(2):
        image = edit(session, "undo", 0)
    assert (image["status"], image["can_undo"]) == ("accepted", False)
    assert np.array_equal(ids(masks / "a.png"), scene()[1])


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.zeros((8, 8), np.uint8), "is 8×8, but its image is 120×80"),
        (np.full((80, 120), 7, np.uint8), "holds the id 7"),
        (np.zeros((80, 120, 3), np.uint8), "holds no class ids"),
    ],
)
def test_a_mask_that_cannot_be_read_is_not_overwritten(session, start, masks, mask, message):
    Image.fromarray(mask).save(masks / "b.png")
    with pytest.raises(pyscene.InputError, match=message):
        start().brush(1, "0-", 0, SKY, 2)
    assert np.array_equal(ids(masks / "b.png"), mask)


def write_masks(folder, kind):
    folder.mkdir(parents=True)
    for index, name in enumerate(["a", "b"]):
        labels = scene(index)[1]
        if kind == "ids":
            Image.fromarray(labels).save(folder / f"{name}.png")
            (folder / "classes.txt").write_text("\n".join(LANDSCAPE))
        elif kind == "binary":
            Image.fromarray((labels == 2) * np.uint8(255)).save(folder / f"{name}.png")
        else:
            Image.fromarray(np.uint8(COLORS)[labels]).save(folder / f"{name}_mask.png")
            rows = (
                f"{name} {r} {g} {b}" for name, (r, g, b) in zip(LANDSCAPE, COLORS, strict=True)
            )
            (folder / "classes.txt").write_text("\n".join(rows))


@pytest.mark.parametrize("kind", ["ids", "binary", "colours"])
def test_masks_from_another_tool_teach_and_keep_their_meaning(start, photos, masks, kind):
    write_masks(masks, kind)
    originals, before = contents(masks), labels_by_name(pyscene.open_dataset(masks, images=photos))
    session = start()
    assert session.state()["statuses"] == {0: "accepted", 1: "accepted"}
    session.overlay(2)
    finish_work(session)
    assert (
        (session.overlay(2).labels == session.overlay(2).labels.max()) == (scene(2)[1] == 2)
    ).mean() > 0.98
    assert originals.items() <= contents(masks).items()

    edit(session, "brush", 2, 0, SKY, 2)
    after = labels_by_name(pyscene.open_dataset(masks))
    assert all(np.array_equal(after[name], labels) for name, labels in before.items())
    kept = contents(masks) | contents(masks / ".annotate/originals")
    assert originals.items() <= kept.items()
    assert ((masks / ".annotate/originals/a.png").exists()) == (kind == "binary")


@pytest.mark.parametrize("allowed", range(5))
def test_a_conversion_that_is_cut_short_is_finished(start, photos, masks, monkeypatch, allowed):
    write_masks(masks, "binary")
    session, moves, rename = start(), itertools.count(), Path.rename

    def stop(source, target):
        if next(moves) == allowed:
            raise OSError(errno.EIO, "cut")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", stop)
    with pytest.raises(OSError, match="cut"):
        edit(session, "brush", 2, 0, SKY, 2)
    assert start().state()["statuses"] == {0: "accepted", 1: "accepted"}
    assert np.array_equal(pyscene.open_dataset(masks, images=photos)[1].labels, scene(1)[1] == 2)


def test_new_masks_join_those_of_a_dataset(start, tmp_path):
    root = tmp_path / "set"
    write_scenes(root / "images", ["a.png", "b.png", "c.png"])
    write_masks(root / "masks", "ids")
    edit(start(root / "images", root), "brush", 2, 0, SKY, 2)
    assert (root / "masks/c.png").exists()
    assert pyscene.open_dataset(root).names == ("a", "b", "c")


def test_a_folder_of_other_pictures_is_refused_untouched(start, masks):
    before = contents(write_scenes(masks, ["a.png", "holiday.jpg"]))
    with pytest.raises(pyscene.InputError, match="name another folder"):
        start()
    assert contents(masks) == before


def test_links_that_lead_outside_the_folders_are_not_followed(start, photos, masks, tmp_path):
    private = write_scenes(tmp_path / "private", ["secret.png"]) / "secret.png"
    (photos / "link.png").symlink_to(private)
    add_classes(session := start())
    assert (len(session.project.images), "link.png" in session.project.notes[0]) == (3, True)
    (masks / "a.png").symlink_to(private)
    (photos / "b.png").unlink()
    (photos / "b.png").symlink_to(private)
    for index in (0, 1):
        with pytest.raises(pyscene.InputError, match="outside"):
            session.describe(index)


def test_a_folder_of_the_first_format_opens_with_its_history(start, masks):
    """`saved` was written by release 0.4.0. It must never be made again."""
    shutil.copytree(SAVED / "v1", masks)
    session, mask = start(), ids(masks / "a.png")
    assert session.state()["classes"][2] == {"name": "ball 2.0", "color": "#123456"}
    assert session.state()["statuses"] == {0: "accepted", 2: "painted"}
    for name in ["undo"] * 6 + ["redo"] * 6:
        image = edit(session, name, 0)
        assert image["can_undo"] == (masks / "a.png").exists()
    assert np.array_equal(ids(masks / "a.png"), mask)
    assert edit(session, "redo", 0)["revision"] != image["revision"]


def test_a_later_format_is_refused(session, start, masks):
    table = json.loads((masks / "classes.json").read_text())
    (masks / "classes.json").write_text(json.dumps(table | {"pyscene-annotate": 2}))
    with pytest.raises(pyscene.InputError, match="a later pyscene"):
        start()
