import errno
import io
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from rich.console import Console

import pyscene
from pyscene.batch import label_files, local, pages, progress, tasks, worker
from pyscene.data.tables import as_table
from tests.batch.runs import contents, errors, label, made, rows
from tests.data.make import bands, photo, write
from tests.scenes import QUICK, landscapes

FORMATS = ["png", "labelme", "coco", "cvat", "yolo", "geojson"]


@pytest.fixture
def photos(tmp_path):
    return write(tmp_path / "in", dict.fromkeys(["a.jpg", "b.png", "deep/c.jpg"]))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_masks_outcomes_and_the_table_hold_what_the_model_gives(frames, out, model):
    outcomes = label(frames, out, model)
    assert [outcome.image for outcome in outcomes] == sorted(frames.rglob("*.jpg"))
    for outcome, row in zip(outcomes, rows(out / "images.csv"), strict=True):
        result = model.label(outcome.image)
        np.testing.assert_array_equal(Image.open(outcome.output), result.labels)
        assert (row["image"], out / row["output"]) == (str(outcome.image), outcome.output)
        assert (int(row["height"]), int(row["width"])) == result.labels.shape
        assert float(row["confidence"]) == outcome.confidence
        assert outcome.confidence == pytest.approx(result.confidence.mean(), abs=1e-5)
        for index, name in enumerate(model.classes):
            share = (result.labels == index).mean()
            assert outcome.shares.get(name, 0) == share
            assert float(row[f"share:{name}"]) == pytest.approx(share, abs=1e-6)
    expected = zip(model.classes, range(3), model.colors, strict=True)
    assert as_table(out / "classes.csv").rows == tuple(expected)


@pytest.mark.parametrize("count", [1, 3])
def test_files_do_not_depend_on_threads_or_batches(frames, out, model, clean, threads, count):
    threads(count)
    label(frames, out, model)
    for mask in sorted(out.rglob("*.png"))[::count]:
        mask.unlink()
    label(frames, out, model)
    assert contents(out) == clean
    assert torch.get_num_threads() == count
    assert ThreadPoolExecutor().submit(torch.get_num_threads).result() == count


@pytest.mark.parametrize("kind", FORMATS)
def test_a_second_run_labels_nothing_and_gives_the_same_files(photos, out, model, kind):
    label(photos, out, model, format=kind, overlay=True)
    before, times = contents(out), {p: p.stat().st_mtime_ns for p in out.glob("deep/*")}
    (out / "images.csv").unlink()
    model.label = None
    outcomes = label(photos, out, model, format=kind, overlay=True)
    assert (made(outcomes), errors(outcomes), contents(out)) == ([], [], before)
    assert all(path.stat().st_mtime_ns == time for path, time in times.items())


@pytest.mark.parametrize("kind", FORMATS)
def test_an_output_is_reused_only_for_the_same_image_model_and_settings(photos, out, model, kind):
    def again(model):
        return made(label(photos, out, model, format=kind))

    write(photos, {"d.bmp": photo(1)})
    assert len(again(model)) == 4
    status = (photos / "d.bmp").stat()
    write(photos, {"d.bmp": photo(2)})
    os.utime(photos / "d.bmp", ns=(status.st_atime_ns, status.st_mtime_ns))
    (photos / "a.jpg").touch()
    assert again(model) == ["d.bmp"]  # its size and time are the same, and those of a.jpg are not
    model.add(landscapes(1, seed=5), model.classes)
    assert len(again(model)) == 4
    assert len(again(model.with_settings(neighbours=7))) == 4


def test_a_labelme_file_follows_its_image(photos, out, model, tmp_path):
    label(photos, out, model, format="labelme")
    assert len(made(label(photos.rename(tmp_path / "moved"), out, model, format="labelme"))) == 3
    assert len(pyscene.open_dataset(out)) == 3


@pytest.mark.parametrize("kind", ["png", "labelme"])
def test_overlays_are_added_later_as_a_first_run_draws_them(photos, out, model, tmp_path, kind):
    label(photos, tmp_path / "first", model, format=kind, overlay=True)
    label(photos, out, model, format=kind)
    assert made(label(photos, out, model, format=kind, overlay=True)) == []
    assert contents(out) == contents(tmp_path / "first")


def test_a_mask_without_a_record_is_ours_and_is_made_again(photos, out, model):
    model.label(photo(9)).save(out / "a.png")
    outcomes = label(photos, out, model)
    assert (len(made(outcomes)), errors(outcomes)) == (3, [])


def correct_but_keep_the_metadata(path):
    with Image.open(path) as mask:
        info = PngInfo()
        info.add_text("pyscene", mask.info["pyscene"])
        mask.putpixel((0, 0), (mask.getpixel((0, 0)) + 1) % 3)
        mask.save(path, pnginfo=info)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("a.png", correct_but_keep_the_metadata),
        ("a.png", lambda path: path.write_text("notes")),
        ("a.overlay.jpg", lambda path: Image.open(path).rotate(1).save(path)),
        ("images.csv", lambda path: path.write_bytes(path.read_bytes().replace(b"sky", b"sea"))),
        ("classes.csv", lambda path: path.write_text("id,name\n0,mine\n")),
    ],
)
def test_a_changed_file_is_kept_and_named(photos, out, model, name, change):
    label(photos, out, model, overlay=True)
    change(out / name)
    changed = (out / name).read_bytes()
    outcomes = label(photos, out, model.with_settings(neighbours=7), overlay=True)
    (error,) = errors(outcomes)
    assert error.startswith(f"{out / name}: is kept")
    assert (out / name).read_bytes() == changed
    assert made(outcomes) == ["a.jpg", "b.png", "c.jpg"][name == "a.png" :]


def test_a_file_that_appears_while_its_image_is_labelled_is_kept(photos, out, model):
    def label_slowly(images, original=model.label):
        write(out, {"a.png": "theirs"})
        return original(images)

    model.label = label_slowly
    assert len(errors(label(photos / "a.jpg", out, model))) == 1
    assert contents(out) == {"a.png": b"theirs"}


@pytest.mark.parametrize("inside", [".", "out", "deep/out"])
def test_results_among_the_photos_are_not_labelled_again(tmp_path, model, inside):
    write(tmp_path, dict.fromkeys(["a.jpg", "deep/b.jpg"]))
    label(tmp_path, tmp_path / inside, model, overlay=True)
    before = contents(tmp_path)
    outcomes = label([tmp_path, tmp_path / inside], tmp_path / inside, model, overlay=True)
    assert [outcome.reused for outcome in outcomes] == [True, True]
    assert contents(tmp_path) == before


def test_a_failed_image_has_a_row_that_says_why(photos, out, model, monkeypatch):
    def count_pixels(stream, name, original=pages.count_pixels):
        return [][0] if name.endswith("b.png") else original(stream, name)

    monkeypatch.setattr(pages, "count_pixels", count_pixels)
    write(photos, {"cut.jpg": (photos / "a.jpg").read_bytes()[:-200]})
    label([photos, photos / "absent.jpg"], out, model)
    table = {os.path.relpath(row["image"], photos): row for row in rows(out / "images.csv")}
    assert [name for name, row in table.items() if row["output"]] == ["a.jpg", "deep/c.jpg"]
    for name, cause in {"absent.jpg": "no such", "b.png": "IndexError", "cut.jpg": "cut"}.items():
        assert re.search(f"{name}: .*{cause}", table[name]["error"])
        assert table[name]["confidence"] == table[name]["share:sky"] == ""


def test_a_full_disk_ends_the_run(frames, out, model, monkeypatch):
    def save_mask(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tasks, "save_mask", save_mask)
    with pytest.raises(OSError, match=r"No space.*00\.png"):
        label(frames, out, model)
    assert contents(out) == {}


def test_names_stay_text_in_a_spreadsheet(tmp_path, monkeypatch):
    classes = ["=1+1", "'@home", '-é, "b"']
    model = pyscene.fit(landscapes(2), classes=classes, **QUICK | {"epochs": 1})
    monkeypatch.chdir(write(tmp_path, dict.fromkeys(["+a.jpg", os.fsdecode(b"b\xff\n.jpg")])))
    assert len(made(label(".", "out", model))) == 2
    table, listed = rows(tmp_path / "out/images.csv"), rows(tmp_path / "out/classes.csv")
    cells = [cell for row in table + listed for pair in row.items() for cell in pair]
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
    assert [row["image"] for row in table] == ["'+a.jpg", "b\\udcff\n.jpg"]
    assert as_table("out/classes.csv").names == classes


def test_our_class_table_does_not_name_other_masks(tmp_path, model):
    write(tmp_path, {"images/a.jpg": None, "masks/a.png": bands(0, 1, 2)})
    label(tmp_path / "images", tmp_path / "predicted", model)
    assert pyscene.open_dataset(tmp_path).classes == ("0", "1", "2")


def test_two_runs_share_a_folder(frames, out, model, clean):
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(label, frames, out, model) for _ in range(2)]
    assert [errors(run.result()) for run in runs] == [[], []]
    assert contents(out) == clean


def test_the_iterator_works_only_a_little_ahead(frames, out, model, clean, threads, monkeypatch):
    monkeypatch.setattr(local, "BATCH_IMAGES", 2)
    threads(1)
    outcomes = label_files(frames, out, model)
    next(outcomes)
    threading.Event().wait(0.5)
    outcomes.close()
    assert 1 <= len(contents(out)) <= 2 * (local.AHEAD + 1)
    assert contents(out).items() < clean.items()


def test_editing_the_model_does_not_reach_a_run_under_way(frames, out, model, clean, monkeypatch):
    monkeypatch.setattr(local, "BATCH_IMAGES", 1)
    for _ in label_files(frames, out, model):
        model.remove(list(model.fingerprints)[1:])
    assert contents(out) == clean


def test_threads_together_hold_a_bounded_number_of_pixels(frames, out, model, threads, monkeypatch):
    inside, crowds = set(), []

    def watched(images, original=model.label):
        inside.add(threading.get_ident())
        results = original(images)
        crowds.append(len(inside))
        inside.remove(threading.get_ident())
        return results

    monkeypatch.setattr(worker, "ROOM", 64 * 64)
    model.label = watched
    threads(4)
    assert len(made(label(frames, out, model))) == 60
    assert set(crowds) == {1}


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_a_rate_and_the_time_left(frames, out, model, monkeypatch, terminal):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    console = Console(file=io.StringIO(), force_terminal=terminal, force_interactive=terminal)
    for index, _ in enumerate(label_files(frames, out, model, progress=console)):
        threading.Event().wait(0.6 * (terminal and index == 30))
    pattern = r"\d+ of 60 images, [\d.,]+ a second, 0:\d\d:\d\d left"
    assert re.search(pattern, console.file.getvalue())
