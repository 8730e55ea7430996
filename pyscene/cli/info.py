"""pyscene info"""

from importlib.metadata import PackageNotFoundError, version
from typing import Annotated

from typer import Option

import pyscene
from pyscene.cli import options
from pyscene.cli.terminal import report, report_facts


def info(
    model: options.Model = "outdoor",
    names: Annotated[
        bool, Option("--names", help="Print only the names of the model's remembered images.")
    ] = False,
) -> None:
    """Show how pyscene was built, and what a model holds."""
    if names:
        report("\n".join(pyscene.load(model, device="cpu").fingerprints))
        return
    report_facts(_installation())
    report()
    report_facts({"Model": model, **pyscene.load(model, device="cpu").describe()})


def _installation() -> dict[str, str]:
    import torch

    from pyscene.model import BUNDLED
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
