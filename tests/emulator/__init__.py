"""The CUDA kernels, compiled as plain C++ and run on the CPU. See docs/cuda.md."""

import functools
import importlib.util
import os
import subprocess
import sysconfig
from pathlib import Path

import ninja
import pybind11
from filelock import FileLock

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "emulator"
MODULE = "emulated" + sysconfig.get_config_var("EXT_SUFFIX")

# The fortified longjmp refuses to change stacks, and the kernels pun types as nvcc allows.
COMMON = "-std=c++20 -fPIC -fvisibility=hidden -U_FORTIFY_SOURCE -fno-strict-aliasing"
KERNEL = (
    "-O2 -march=native -ffp-contract=off -fsanitize=alignment,bounds"
    " -include tests/emulator/hardware.h -x c++"
)


def write_rules(file):
    rules = ninja.Writer(file)
    compiler = os.environ.get("CXX", "c++")
    command = f"{compiler} {COMMON} -I../.. $flags -MMD -MF $out.d -c $in -o $out"
    rules.rule("compile", command, depfile="$out.d", deps="gcc")
    rules.rule("link", f"{compiler} -shared $in -o $out")
    flags = dict.fromkeys(sorted(ROOT.glob("kernels/cuda/*.cu")), KERNEL)
    flags[ROOT / "tests/emulator/module.cpp"] = (
        f'-isystem "{pybind11.get_include()}" -isystem "{sysconfig.get_path("include")}"'
    )
    for source in flags:
        path = os.path.relpath(source, BUILD)
        rules.build(f"{source.stem}.o", "compile", path, variables={"flags": flags[source]})
    rules.build(MODULE, "link", [f"{source.stem}.o" for source in flags])


@functools.cache
def module():
    """The extension module, rebuilt if a source has changed."""
    BUILD.mkdir(parents=True, exist_ok=True)
    with FileLock(BUILD / "lock"):
        with (BUILD / "build.ninja").open("w") as file:
            write_rules(file)
        subprocess.run([Path(ninja.BIN_DIR) / "ninja", "--quiet", "-C", BUILD], check=True)
    spec = importlib.util.spec_from_file_location("emulated", BUILD / MODULE)
    emulated = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(emulated)
    return emulated


def backend():
    """A capsule for `pyscene._C.use_backend`."""
    return module().backend
