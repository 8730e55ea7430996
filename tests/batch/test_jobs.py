import os

import pytest

from pyscene.batch.jobs import plan
from tests.data.make import write


@pytest.mark.parametrize(
    ("files", "inputs", "names"),
    [
        (["x/a.jpg", "x/s/b.c.png"], ["x"], ["a", "s/b.c"]),
        (["x/a.jpg", "x/A.png", "x/b.jpg"], ["x"], ["A.png", "a.jpg", "b"]),
        (["x/a.jpg", "x/a.png", "x/a.jpg.png"], ["x"], ["x/a.jpg", "a.jpg.png", "a.png"]),
        (["x/a.jpg", "y/a.jpg"], ["x", "y/a.jpg"], ["x/a.jpg", "y/a.jpg"]),
        (["x/\xe9.jpg", "x/e\u0301.png"], ["x"], ["e\u0301.png", "\xe9.jpg"]),
        (["x/a.jpg"], ["x", "x/a.jpg", "x/../x/a.jpg"], ["a"]),
        (["x/a.jpg", "x/out/a.png"], ["x"], ["a"]),
    ],
)
def test_output_names(tmp_path, files, inputs, names):
    write(tmp_path, dict.fromkeys(files))
    jobs = plan([tmp_path / name for name in inputs], tmp_path / "x/out", problems := {})
    assert ([job.name for job in jobs], problems) == (names, {})


def test_a_link_to_the_output_folder_is_no_input(tmp_path):
    write(tmp_path, dict.fromkeys(["in/a.jpg", "out/a.png"]))
    (tmp_path / "in/results").symlink_to("../out")
    assert [job.name for job in plan([tmp_path / "in"], tmp_path / "out", {})] == ["a"]


def test_what_cannot_be_listed_or_opened_is_named_and_the_rest_are_planned(tmp_path, monkeypatch):
    def scandir(path, original=os.scandir):
        if str(path).endswith("locked"):  # permissions would not stop root
            raise PermissionError(13, "Permission denied", path)
        return original(path)

    write(tmp_path, dict.fromkeys(["a.jpg", "locked/b.jpg"]))
    (tmp_path / "dangling.jpg").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.jpg")
    monkeypatch.setattr(os, "scandir", scandir)
    jobs = plan([tmp_path], tmp_path / "out", problems := {})
    assert [job.name for job in jobs] == ["a"]
    assert sorted(path.name for path in problems) == ["dangling.jpg", "locked", "pipe.jpg"]
    assert all(message.startswith(f"{path}: ") for path, message in problems.items())
