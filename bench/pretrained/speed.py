"""What fitting and labelling cost beside the backbone's forward pass, with nothing cached."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from transformers import AutoModel

import pyscene
from bench.machine import device_name
from bench.pretrained.study import Study, percentages
from bench.timing import PeakMemory, once
from pyscene.backbones import Backbone

SIDE, CAR, CARS = 4000, 30, 40
TURNS = 22


def speed(study: Study) -> dict[str, Any]:
    fits = {"30": _timed_fit(study.drawn(0, 30))[1]}
    model, fits[str(len(study.data[0]))] = _timed_fit(study.data[0])

    model = pyscene.load("outdoor-dinov2")
    image = np.ascontiguousarray(study.data[1][0].image[:213, :213])
    device, backbone = model.device, model.segmenter().backbone
    pixels = torch.randn(1, 3, 448, 448, device=device)
    plain, ours = AutoModel.from_pretrained(backbone.source["backbone"]).to(device), pixels.byte()

    calls: dict[str, Callable[[], object]] = {
        "plain": lambda: plain(pixels),
        "forward": lambda: backbone(ours),
        "label": lambda: model.label(image),
    }
    with torch.no_grad():  # in turns, so that a change in the machine's load falls on all alike
        turns = [[once(call, device) for call in calls.values()] for _ in range(TURNS)]
    medians = np.median(turns[1:], axis=0).round(4).tolist()
    hardware = f"{device_name(device)}, {torch.get_num_threads()} threads"
    return {"hardware": hardware, "fits": fits} | dict(zip(calls, medians, strict=True))


def small_objects(_: Study) -> dict[str, Any]:
    model, cost = _timed_fit(
        [_aerial(seed) for seed in range(4)], classes=["ground", "road", "car"]
    )
    start = time.perf_counter()
    scores = pyscene.evaluate(model, [_aerial(9)], progress=False)
    return {
        "scale": round(model.settings.scale, 2),
        "fit": cost["seconds"],
        "label": round(time.perf_counter() - start, 1),
        "car": round(100 * scores.per_class["car"].iou, 1),
        **percentages(scores),
    }


def _timed_fit(data: Any, **options: Any) -> tuple[pyscene.Model, dict[str, float]]:
    spent = []

    def lap(module: torch.nn.Module, inputs: Any, features: Any = None) -> None:
        if isinstance(module, Backbone):
            (inputs[0] if features is None else features).max().item()  # a GPU has now finished
            spent.append(time.perf_counter() - (0 if features is None else spent.pop()))

    hooks, start = torch.nn.modules.module, time.perf_counter()
    with (
        hooks.register_module_forward_pre_hook(lap),
        hooks.register_module_forward_hook(lap),
        PeakMemory(torch.device("cpu")) as peak,
    ):
        model = pyscene.fit(data, progress=False, **options)
    return model, {
        "seconds": round(time.perf_counter() - start, 1),
        "backbone": round(sum(spent), 1),
        "views": len(spent),
        "megabytes": round((peak.bytes or 0) / 1e6),
    }


def _aerial(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Mottled ground, a few roads, and cars of any colour."""
    rng = np.random.default_rng(seed)
    mottle = torch.from_numpy(rng.normal(0, 18, (1, 3, SIDE // 50, SIDE // 50))).float()
    ground = torch.nn.functional.interpolate(mottle, (SIDE, SIDE), mode="bilinear")[0]
    image = ground.permute(1, 2, 0).numpy() + np.float32([95, 120, 75])
    labels = np.zeros((SIDE, SIDE), np.int16)
    for down, across in rng.integers(0, SIDE - 150, (3, 2)):
        labels[down : down + 150] = labels[:, across : across + 150] = 1
    image[labels == 1] = 110
    for top, left in rng.integers(0, SIDE - CAR, (CARS, 2)):
        box = np.s_[top : top + CAR, left : left + CAR]
        image[box], labels[box] = rng.integers(0, 256, 3), 2
    image += 8 * rng.standard_normal(image.shape, np.float32)
    return image.clip(0, 255).astype(np.uint8), labels
