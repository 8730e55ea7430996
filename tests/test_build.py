"""Building and installing, from a copy of the sources and with no network."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP = "-m", "pip", "install", "--no-build-isolation", "--no-deps", "--no-index", "--target"


def python(*arguments, folder, **variables):
    variables = os.environ | {"PYSCENE_CPU_ONLY": "1"} | variables
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "my source"
    for name in "csrc", "kernels", "pyscene":
        shutil.copytree(
            ROOT / name, copy / name, ignore=shutil.ignore_patterns("*.so", "__pycache__")
        )
    for name in "LICENSE", "MANIFEST.in", "README.md", "pyproject.toml", "setup.py":
        shutil.copy(ROOT / name, copy)
    return copy


def test_an_sdist_installs_and_passes_the_operators_tests(source, tmp_path):
    """With Clang if there is one, since the other tests run on the default compiler's build."""
    made = python(
        "-c", "from setuptools import build_meta as b; b.build_sdist('..')", folder=source
    )
    assert made.returncode == 0, made.stdout
    site, compiler = tmp_path / "site", shutil.which("clang++") or "c++"
    installed = python(*PIP, site, *tmp_path.glob("*.tar.gz"), folder=tmp_path, CXX=compiler)
    assert installed.returncode == 0, installed.stdout
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {
        "bin",
        "pyscene",
    }

    report = python("-c", "from pyscene import ops; print(ops, ops.build_info())", folder=site)
    assert str(site) in report.stdout
    assert "cuda_version=None" in report.stdout
    shutil.copytree(ROOT / "tests" / "ops", site / "tests" / "ops")
    tested = python(
        "-m", "pytest", "-q", "-k", "(avx or portable) and not arm", "tests", folder=site
    )
    assert tested.returncode == 0, tested.stdout


def test_a_failed_compile_fails_the_install(source, tmp_path):
    (source / "kernels" / "backend.h").write_text("#error spoiled\n#include <nothing>\n")
    result = python(*PIP, tmp_path / "site", ".", folder=source)
    assert result.returncode != 0
    assert "#error spoiled" in result.stdout
    assert not (tmp_path / "site" / "pyscene").exists()


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_an_architecture_that_cannot_be_read_is_refused(source):
    variables = {"PYSCENE_CPU_ONLY": "0", "TORCH_CUDA_ARCH_LIST": "Hopper"}
    result = python("setup.py", "build_ext", folder=source, **variables)
    assert result.returncode != 0
    assert "TORCH_CUDA_ARCH_LIST must read like" in result.stdout


def test_the_unbuilt_source_folder_says_what_to_do(source):
    # Without `site`, an editable install cannot lend its extension to the copy.
    libraries = sysconfig.get_path("platlib")
    result = python("-S", "-c", "import pyscene.ops", folder=source, PYTHONPATH=libraries)
    assert "has no compiled kernels" in result.stdout
    assert "pip install -e ." in result.stdout
