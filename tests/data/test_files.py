import errno
import fcntl
import os
import stat
import subprocess
import sys

import pytest

from pyscene import files
from pyscene.files import atomic_write, claim, scratch_path


def test_a_file_appears_whole_with_ordinary_permissions(tmp_path):
    (tmp_path / "plain").touch()
    with atomic_write(target := tmp_path / "new/a.txt") as temporary:
        temporary.write_text("whole")
        assert not target.exists()
    assert target.read_text() == "whole"
    assert target.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def fail():
        with atomic_write(target) as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt

    (target := tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        fail()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_claim_sweeps_up_after_the_dead_and_not_after_the_living(tmp_path):
    code = (
        "import os, pathlib; from pyscene.files import *\n"
        "with claim(pathlib.Path()) as owner, atomic_write('deep/a.png', owner) as temporary:\n"
        "    temporary.touch(); os._exit(0)"
    )
    with claim(tmp_path) as owner, atomic_write(tmp_path / "model") as unowned:
        living = {scratch_path(tmp_path, owner), unowned, tmp_path / ".pyscene-notes.lock"}
        for path in living:
            path.touch()
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
        assert len(list((tmp_path / "deep").iterdir())) == 1
        with claim(tmp_path):
            assert not list((tmp_path / "deep").iterdir())
            assert all(path.exists() for path in living)
    assert not list(tmp_path.glob("*run"))


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o755])
def test_a_replaced_file_keeps_its_mode_owner_and_link(tmp_path, mode):
    (real := tmp_path / "v1").write_text("old")
    (link := tmp_path / "latest").symlink_to("v1")
    real.chmod(mode)
    os.utime(real, (0, 0))
    if os.geteuid() == 0:
        os.chown(real, 1234, 5678)
    before = real.stat()
    with atomic_write(link) as temporary:
        temporary.write_text("new")
        assert stat.S_IMODE(temporary.stat().st_mode) == 0o600
    after = real.stat()
    assert (link.is_symlink(), real.read_text(), after.st_mtime > 0) == (True, "new", True)
    assert (after.st_mode, *after[4:6]) == (before.st_mode, *before[4:6])


def test_only_an_ordinary_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not an ordinary file"), atomic_write(tmp_path / "pipe"):
        pass
    assert [path.is_fifo() for path in tmp_path.iterdir()] == [True]


def test_the_next_write_removes_what_a_killed_one_left(tmp_path):
    code = (
        "import os; from pyscene.files import *\n"
        "with atomic_write('model') as temporary: temporary.touch(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert len(list(tmp_path.iterdir())) == 1
    with atomic_write(tmp_path / "model") as temporary:
        temporary.touch()
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("locks", ["node-local", "unsupported"])
def test_another_machines_temporaries_stay_until_they_are_stale(tmp_path, monkeypatch, locks):
    def flock(*_):
        if locks == "unsupported":
            raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    with claim(tmp_path) as owner:
        (idle := scratch_path(tmp_path, owner)).touch()
        (busy := scratch_path(tmp_path / "deep", owner)).parent.mkdir()
        busy.touch()
        monkeypatch.setattr(files, "_machine", lambda: "0123abcd")
        for paths, left in ((tmp_path.iterdir(), True), ([busy], False)):
            for path in paths:
                os.utime(path, (0, 0))
            with claim(tmp_path):
                assert (idle.exists(), busy.exists()) == (left, left)


def test_reading_data_and_asking_for_help_import_nothing_slow():
    slow = {"torch", "scipy", "matplotlib", "rasterio", "pycocotools", "av", "distributed"}
    code = f"import sys, pyscene.cli; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
