"""Whatever stops a run, what it leaves is whole, and the same command does only the rest."""

import signal

import pytest

from tests.batch.runs import contents, errors, label, made, suffer


def visible(folder):
    return {name: data for name, data in contents(folder).items() if ".pyscene-" not in name}


def check_resumes(frames, out, model_file, clean, **options):
    left = visible(out)
    assert left.items() < clean.items()
    outcomes = label(frames, out, model_file, **options)
    assert errors(outcomes) == []
    assert len(made(outcomes)) == 60 - sum(name.endswith(".png") for name in left)
    assert contents(out) == clean


@pytest.mark.parametrize("moment", ["00.png", "37.png", "images.csv"])
def test_a_kill(frames, tmp_path, model_file, clean, moment):
    run = suffer("SIGKILL", moment, frames, "-o", tmp_path, "-m", model_file)
    assert run.returncode == -signal.SIGKILL
    assert len(contents(tmp_path)) >= len(visible(tmp_path)) + 2  # a lock and a temporary
    check_resumes(frames, tmp_path, model_file, clean)


@pytest.mark.parametrize(("kind", "moment"), [("coco", "41.overlay.jpg"), ("cvat", "cvat.zip")])
def test_a_kill_during_an_export(frames, tmp_path, model_file, kind, moment):
    label(frames, tmp_path / "clean", model_file, format=kind, overlay=True)
    arguments = frames, "-o", tmp_path / "out", "-m", model_file, "--format", kind, "--overlay"
    assert suffer("SIGKILL", moment, *arguments).returncode == -signal.SIGKILL
    clean = contents(tmp_path / "clean")
    check_resumes(frames, tmp_path / "out", model_file, clean, format=kind, overlay=True)


def test_a_kill_between_a_yolo_file_and_its_record(frames, tmp_path, model_file):
    label(frames / "day0", tmp_path / "clean", model_file, format="yolo", objects=True)
    label(frames / "day0", tmp_path / "out", model_file, format="yolo", min_area=500)
    arguments = frames / "day0", "-o", tmp_path / "out", "-m", model_file, "--format", "yolo"
    assert suffer("SIGKILL", "07.txt", *arguments, "--objects").returncode == -signal.SIGKILL
    assert not errors(
        label(frames / "day0", tmp_path / "out", model_file, format="yolo", objects=True)
    )
    assert contents(tmp_path / "out") == contents(tmp_path / "clean")


def test_ctrl_c(frames, tmp_path, model_file, clean):
    run = suffer("SIGINT", "10.png", frames, "-o", tmp_path, "-m", model_file)
    assert run.returncode == 130
    assert run.stderr == "Interrupted. The same command does what is missing.\n"
    assert contents(tmp_path) == visible(tmp_path)
    check_resumes(frames, tmp_path, model_file, clean)


@pytest.mark.parametrize("fitting", [0, 30, 59], ids=["one mask", "half", "every mask"])
def test_writes_that_fail(frames, tmp_path, model_file, clean, fitting):
    limit = sorted(len(data) for name, data in clean.items() if name.endswith(".png"))[fitting]
    run = suffer("limit", limit, frames, "-o", tmp_path, "-m", model_file)
    assert run.returncode == 1
    for line in run.stderr.splitlines():
        assert line.startswith(f"error: {tmp_path}/")
        assert line.endswith((".png: File too large", ".csv: File too large"))
    assert contents(tmp_path) == visible(tmp_path)
    check_resumes(frames, tmp_path, model_file, clean)
