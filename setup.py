"""Builds pyscene._C with ninja. Metadata is in pyproject.toml; docs/install.md lists the variables.

The extension uses only torch's and Python's stable ABIs, so one build loads under any torch from
2.10 on, with or without CUDA, whichever torch it was compiled against.
"""

import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
COMMON_FLAGS = ["-std=c++17", f"-I{ROOT}"]
HOST_FLAGS = ["-fPIC", "-fvisibility=hidden"]

# The error bounds count roundings, so the compiler may not fuse or reorder arithmetic.
KERNEL_FLAGS = ["-O3", "-ffp-contract=off", "-fno-fast-math", "-fno-math-errno"]

# Lowest first. Where levels share an inline function the linker keeps the first copy, which every
# CPU that calls it can then run. kernels/cpu/levels.h checks for these features.
LEVELS = {"portable": ""}
if platform.machine() == "x86_64":
    LEVELS["avx2"] = "-mavx2 -mfma -mf16c -mpopcnt"
    LEVELS["avx512"] = f"{LEVELS['avx2']} -mavx512vnni -mavx512bw -mavx512dq -mavx512vl"

CUDA_ARCHITECTURES = ["7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "12.0"]


@dataclass
class Toolkit:
    nvcc: str
    version: int  # as the runtime counts: 13000 for 13.0
    libraries: list[str]
    architectures: list[str]  # as in TORCH_CUDA_ARCH_LIST

    def gencode(self) -> list[str]:
        flags = []
        for architecture in self.architectures:
            number = architecture.removesuffix("+PTX").replace(".", "")
            kinds = ["sm", "compute"] if architecture.endswith("+PTX") else ["sm"]
            flags += [f"-gencode=arch=compute_{number},code={kind}_{number}" for kind in kinds]
        return flags


def output_of(*command: str) -> str:
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)


def find_toolkit() -> Toolkit | None:
    if os.environ.get("PYSCENE_CPU_ONLY", "") not in ("", "0"):
        return None
    home = os.environ.get("CUDA_HOME")
    nvcc = shutil.which(f"{home}/bin/nvcc" if home else "nvcc")
    nvcc = nvcc or shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if nvcc is None:
        return None

    architectures = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
    if not all(re.fullmatch(r"\d+\.\d[af]?(\+PTX)?", each) for each in architectures):
        sys.exit(f"TORCH_CUDA_ARCH_LIST must read like '8.6;9.0+PTX', not {architectures}")
    if not architectures:
        known = output_of(nvcc, "--list-gpu-code").split()
        architectures = [a for a in CUDA_ARCHITECTURES if f"sm_{a.replace('.', '')}" in known]
        architectures[-1] += "+PTX"

    # nvcc may be a link or a wrapper, so only it knows where its toolkit is.
    settings = dict(re.findall(r"^#\$ (\w+)=(.*)", output_of(nvcc, "--dryrun", "x.cu"), re.M))
    libraries = shlex.split(settings["LIBRARIES"])
    if "TOP" in settings:
        libraries.append(f"-L{settings['TOP']}/lib")  # where NVIDIA's wheels keep them
    major, minor = re.findall(r"release (\d+)\.(\d+)", output_of(nvcc, "--version"))[0]
    return Toolkit(nvcc, 1000 * int(major) + 10 * int(minor), libraries, architectures)


def find_torch() -> Path:
    spec = importlib.util.find_spec("torch")  # importing it would take seconds
    if spec is None or spec.origin is None:
        sys.exit("Building pyscene needs torch: install it first, or drop --no-build-isolation")
    return Path(spec.origin).parent


def ninja_file(library: Path, toolkit: Toolkit | None) -> str:
    torch = find_torch()
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    host = [*compiler, *shlex.split(os.environ.get("CXXFLAGS", "")), *COMMON_FLAGS, *HOST_FLAGS]
    binding = [
        *host,
        "-O2",
        f"-isystem{torch / 'include'}",
        f"-isystem{sysconfig.get_path('include')}",
        "-DPy_LIMITED_API=0x030a0000",
        "-DTORCH_TARGET_VERSION=0x020a000000000000",
    ]
    link = [
        *shlex.split(os.environ.get("LDFLAGS", "")),
        f"-L{torch / 'lib'}",
        "-ltorch_cpu",
        "-ldl",
    ]
    if sys.platform == "darwin":
        link += ["-undefined", "dynamic_lookup"]

    groups = {"csrc": ("csrc/*.cpp", binding)}
    if toolkit:
        binding.append(f'-DPYSCENE_CUDA_ARCHITECTURES="{" ".join(toolkit.architectures)}"')
        binding.append(f"-DPYSCENE_CUDA_VERSION={toolkit.version}")
        device = [toolkit.nvcc, *COMMON_FLAGS, "-O3", f"-Xcompiler={','.join(HOST_FLAGS)}"]
        groups["cuda"] = ("kernels/cuda/**/*.cu", device + toolkit.gencode())
        link += [*toolkit.libraries, "-lcudart_static", "-lrt", "-lpthread"]
        link.append("-Wl,--exclude-libs,ALL")  # torch has a CUDA runtime of its own
    for level, features in LEVELS.items():
        command = [*host, *KERNEL_FLAGS, *features.split(), f"-DPYSCENE_LEVEL={level}"]
        groups[level] = ("kernels/cpu/**/*.cpp", command)

    def words(command: list[str]) -> str:
        return shlex.join(command).replace("$", "$$")

    def path(file: Path) -> str:
        return re.sub(r"[$ :]", r"$\g<0>", str(file))

    lines, objects = [], []
    for group, (pattern, command) in groups.items():
        lines += [
            f"rule {group}",
            f"  command = {words(command)} -MD -MF $out.d -c $in -o $out",
            "  depfile = $out.d",
            "  deps = gcc",
            "  description = $out",
        ]
        for source in sorted(ROOT.glob(pattern)):
            objects.append(f"{group}/{source.stem}.o")
            lines.append(f"build {objects[-1]}: {group} {path(source)}")
    lines += [
        "rule link",
        f"  command = {words(compiler)} -shared $in {words(link)} -o $out",
        "  description = $out",
        f"build {path(library)}: link {' '.join(objects)}",
    ]
    return "\n".join(lines) + "\n"


class NinjaBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        toolkit = find_toolkit()
        print(f"CUDA kernels: {' '.join(toolkit.architectures) if toolkit else 'not built'}")
        folder = Path(self.build_temp)
        folder.mkdir(parents=True, exist_ok=True)
        library = Path(self.get_ext_fullpath(ext.name)).resolve()
        (folder / "build.ninja").write_text(ninja_file(library, toolkit), encoding="utf-8")

        # An environment that was never activated has its scripts off the PATH.
        ninja = shutil.which("ninja") or str(Path(sysconfig.get_path("scripts"), "ninja"))
        jobs = ["-j", os.environ["MAX_JOBS"]] if "MAX_JOBS" in os.environ else []
        subprocess.run([ninja, "-C", str(folder), *jobs], check=True)


setup(
    ext_modules=[Extension("pyscene._C", sources=[], py_limited_api=True)],
    cmdclass={"build_ext": NinjaBuild},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
