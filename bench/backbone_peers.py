"""The backbone at 448×448 in OpenVINO and ONNX Runtime. Exported models are kept in a folder."""

import copy
import os
import subprocess
import sysconfig
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pyscene.backbones import PretrainedBackbone

Way = Callable[[Tensor], Any]
"""From one 1×3×448×448 image of bytes to its features."""


def opt_out_of_telemetry() -> None:
    """Before either runtime is imported, since both report home by default."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    script = Path(sysconfig.get_path("scripts"), "opt_in_out")
    subprocess.run([script, "--opt_out"], check=True, capture_output=True)


def export(backbone: PretrainedBackbone, calibration: list[Tensor], folder: Path) -> None:
    """Each runtime's forms of the model, with the position embedding fixed beforehand."""
    import nncf
    import openvino as ov
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    backbone, image = copy.deepcopy(backbone), calibration[0].float()
    embeddings = backbone.network.embeddings
    tokens = torch.zeros(1, 1 + image[0, 0].numel() // backbone.cell**2, backbone.channels[0])
    positions = embeddings.interpolate_pos_encoding(tokens, *image.shape[2:])
    embeddings.interpolate_pos_encoding = lambda *_: positions

    folder.mkdir(parents=True, exist_ok=True)
    plain = str(folder / "plain-float.onnx")
    torch.onnx.export(backbone, (image,), plain, dynamo=False, opset_version=20)
    optimize_model(plain, "vit", opt_level=1).save_model_to_file(str(folder / "fused-float.onnx"))
    for form in ("plain", "fused"):
        quantize_dynamic(
            folder / f"{form}-float.onnx",
            folder / f"{form}-int8.onnx",
            ["MatMul", "Attention"],
            per_channel=True,
            extra_options={"DefaultTensorType": 1},  # float32, after operators of its own
        )

    # From torch, attention stays one operator. From ONNX, OpenVINO fuses it in another way.
    images = nncf.Dataset([one.float().numpy() for one in calibration])
    for form, model in {
        "plain": ov.convert_model(plain),
        "fused": ov.convert_model(backbone, example_input=image, input=list(image.shape)),
    }.items():
        ov.save_model(model, folder / f"{form}-float.xml", compress_to_fp16=False)
        # One form leaves attention in floats, for CPUs on which that is the faster.
        ignored = nncf.IgnoredScope(types=["ScaledDotProductAttention"] * (form == "fused"))
        model = nncf.quantize(
            model,
            images,
            model_type=nncf.ModelType.TRANSFORMER,
            subset_size=len(calibration),
            ignored_scope=ignored,
        )
        ov.save_model(model, folder / f"{form}-int8.xml", compress_to_fp16=False)


def is_exported(folder: Path) -> bool:
    return (folder / "fused-int8.xml").exists()


def openvino(folder: Path, bfloat16: bool) -> Iterator[tuple[str, Way]]:
    """Each precision's name, with each of its forms."""
    import openvino as ov

    core = ov.Core()
    kinds = [("float32", "float", "f32"), ("int8", "int8", "bf16" if bfloat16 else "f32")]
    for name, stored, rest in kinds + [("bfloat16", "float", "bf16")] * bfloat16:
        for path in sorted(folder.glob(f"*-{stored}.xml")):
            options = {
                "PERFORMANCE_HINT": "LATENCY",
                "INFERENCE_NUM_THREADS": torch.get_num_threads(),
                "INFERENCE_PRECISION_HINT": rest,
            }
            request = core.compile_model(path, "CPU", options).create_infer_request()
            infer = partial(request.infer, share_inputs=True, share_outputs=True)
            yield f"OpenVINO, {name}", lambda image, run=infer: run(image.float().numpy())[0]


def onnx_runtime(folder: Path) -> Iterator[tuple[str, Way]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    for name, stored in [("float32", "float"), ("dynamic int8", "int8")]:
        for path in sorted(folder.glob(f"*-{stored}.onnx")):
            session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            yield f"ONNX Runtime, {name}", partial(_run_session, session)


def _run_session(session: Any, image: Tensor) -> Any:
    return session.run(None, {session.get_inputs()[0].name: image.float().numpy()})[0]
