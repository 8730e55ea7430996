import subprocess
import sys

import pytest

from pyscene.files import atomic_write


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


def test_reading_data_and_asking_for_help_import_nothing_slow():
    code = "import sys, pyscene.cli; print({'torch', 'scipy', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
