"""What nvcc makes of the kernels, which is all that shows of their speed without a GPU."""

import functools
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# NVIDIA's wheels keep cuobjdump and nvdisasm off the PATH.
WHEELS = Path(sysconfig.get_path("platlib")).glob("nvidia/*/bin")
PATH = os.pathsep.join([*os.get_exec_path(), *map(str, WHEELS)])

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


def run(*command):
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PATH": PATH}
    )
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module", params=[75, 90], ids="sm_{}".format)
def architecture(request):
    return request.param


@pytest.fixture(scope="module")
def compiled(architecture, tmp_path_factory):
    """Gives a source's machine code, and the assembler's report on it."""
    folder = tmp_path_factory.mktemp("cubins")

    @functools.cache
    def compile_once(name):
        flags = f"-std=c++17 -O3 -cubin -arch=sm_{architecture} -Xptxas=-v -Werror=all-warnings"
        source, cubin = ROOT / f"kernels/cuda/{name}.cu", folder / f"{name}.cubin"
        return cubin, run("nvcc", *flags.split(), "-I", ROOT, source, "-o", cubin)

    return compile_once


@pytest.fixture
def instructions(compiled):
    """Gives the instructions of the one kernel whose mangled name matches a pattern."""
    if not all(shutil.which(tool, path=PATH) for tool in ("cuobjdump", "nvdisasm")):
        pytest.skip("needs cuobjdump and nvdisasm")

    @functools.cache
    def kernels(name):
        return run("cuobjdump", "-sass", compiled(name)[0]).split("Function : ")[1:]

    def of(name, pattern):
        (code,) = [code for code in kernels(name) if re.match(rf"\S*{pattern}", code)]
        return re.findall(r"\*/\s+(?:@\S+ )?([A-Z][\w.]*)", code)

    return of


def count(code, pattern):
    return sum(bool(re.match(pattern, instruction)) for instruction in code)


@pytest.mark.parametrize("name", ["knn", "hinge", "pool", "upsample"])
def test_nothing_leaves_the_registers(compiled, name):
    report = compiled(name)[1]
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}, report


@pytest.mark.parametrize("kernel", ["bound_groups", "list_survivors"])
def test_the_filter_feeds_tensor_cores_from_wide_loads(instructions, architecture, kernel):
    code = instructions("knn", kernel)
    hopper = architecture == 90
    assert count(code, r"HMMA\.16816\.F32" if hopper else r"HMMA\.1688\.F32") >= 32
    assert count(code, r"LDGSTS.*\.128" if hopper else r"STS\.128") >= 4
    assert count(code, r"LDS.*\.128") >= 12

    # Operands that were loaded in the wrong order would be moved about between the products.
    products = [i for i, instruction in enumerate(code) if instruction.startswith("HMMA")]
    assert count(code[products[0] : products[31]], r"(IMAD\.)?MOV") < 16


def test_the_hinge_runs_on_tensor_cores(instructions):
    code = instructions("hinge", "meet_pairs")
    assert count(code, "HMMA") >= 3 * 16 + 2 * 32
    assert count(code, r"BAR|ATOM|RED") == 0


def test_teams_of_warps_add_nothing_atomically(instructions):
    code = instructions("hinge", "meet_in_teams")
    assert count(code, "HMMA") >= 3 * 16 + 2 * 32
    assert count(code, r"ATOM|RED") == 0


@pytest.mark.parametrize(
    ("name", "kernel", "access", "least"),
    [
        ("knn", r"answerIfLb1E\w*KnnBelief", "LDG", 5),
        ("pool", "forwardIfLi4E", "LDG", 8),
        ("pool", "spread_stripsIfLi4E", "LDG", 8),
        ("pool", "backwardIfLi4E", "STG", 1),
    ],
)
def test_memory_moves_in_16_bytes(instructions, name, kernel, access, least):
    assert count(instructions(name, kernel), rf"{access}.*\.128") >= least
