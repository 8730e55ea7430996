"""pyscene info"""

from importlib.metadata import PackageNotFoundError, version
from typing import Annotated

from typer import Exit, Option

import pyscene
from pyscene.catalog import BUNDLED
from pyscene.cli import options
from pyscene.cli.terminal import report, report_facts
from pyscene.errors import InputError


def info(
    model: options.Model = "outdoor",
    names: Annotated[
        bool, Option("--names", help="Print only the names of the model's remembered images.")
    ] = False,
    check: Annotated[
        bool, Option("--check", help="Test each operator on each device; exit with 1 if one fails.")
    ] = False,
) -> None:
    """Show how pyscene was built, and what a model holds."""
    if names:
        report("\n".join(pyscene.load(model, device="cpu").fingerprints))
        return
    report_facts(_installation())
    report()
    if check:
        raise Exit(0 if _check_devices() else 1)
    report_facts({"Model": model, **pyscene.load(model, device="cpu").describe()})


def _check_devices() -> bool:
    import torch

    from pyscene.devices import choose_device
    from pyscene.ops import selftest

    passed = True
    for name in "cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count())):
        try:
            results = selftest.check(choose_device(name))
        except InputError as error:
            results = iter([("all", f"to start. {error}")])
        for operator, problem in results:
            report(f"{name:8}{operator:21}{f'FAILED {problem}' if problem else 'ok'}")
            passed &= not problem
    return passed


def _installation() -> dict[str, str]:
    import torch

    from pyscene.training import PRESETS

    build = pyscene.ops.build_info()
    levels = ", ".join(build.vector_levels)
    cuda = f"CUDA {build.cuda_version} for {' '.join(build.cuda_architectures)}"
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    try:
        release = version("pyscene-labeling")
    except PackageNotFoundError:
        release = "not installed; running from its sources"
    return {
        "pyscene": release,
        "torch": f"{torch.__version__}, {torch.get_num_threads()} threads",
        "CPU kernels": f"{build.vector_level} (this CPU runs {levels}), {build.compiler}",
        "GPU kernels": cuda if build.cuda_version else "not built",
        "GPUs": ", ".join(gpus) or "none",
        "Presets": ", ".join(PRESETS),
        "Bundled models": ", ".join(BUNDLED),
    }
