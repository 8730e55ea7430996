import subprocess
import sys

import pytest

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
    assert not list(tmp_path.glob("*run.lock"))


def test_reading_data_and_asking_for_help_import_nothing_slow():
    slow = {"torch", "scipy", "matplotlib", "rasterio", "distributed"}
    code = f"import sys, pyscene.cli; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
