"""Every training run behind docs/papers.md."""

from dataclasses import dataclass, field
from typing import Any

FOLDS = range(5)
SEEDS = range(3)

LAYERS_45 = [
    (5, 32, "stride"),
    (3, 64, "stride"),
    (4, 96, "stride"),
    (2, 128, "none"),
    (2, 128, "none"),
    (2, 128, "none"),
    (1, 64, "none"),
]
CONTEXT_STEPS, CELLS_PER_STEP = 300, 16 * 12**2
WHOLE_TIME = 1.65
"""A context network's training time at that length, as a multiple of its baseline's."""
SCALES = {"": "one", "-multiscale": "three"}
SGD = {"optimizer": "sgd", "learning_rate": 0.04, "weight_decay": 0, "batch_norm": False}
FEW_IMAGES = 20

Options = dict[str, Any]


@dataclass(frozen=True)
class Run:
    dataset: str
    options: Options
    """The arguments of ``fit``."""
    fold: int = 0
    images: int = 0
    """Train on this many images, spread evenly over the training split; 0 is all of them."""
    variants: dict[str, Options] = field(default_factory=dict)
    """Changes that reuse the trained network."""
    retrieval: bool = False
    memory: bool = True
    """Without it, only the network is scored, and no model is saved."""


def _shuai_runs() -> dict[str, Run]:
    paper = {"preset": "paper"}
    ablations: dict[str, Options] = {
        "no metric": {"metric_size": 0},
        "no auxiliary": {"auxiliary": 0},
    }
    whole = {"whole memory": {"cells": 1024, "neighbours": 200, "auxiliary": 100}}
    short = paper | {"epochs": 3}
    stanford = paper | {"epochs": 8}
    return {
        "siftflow": Run(
            "siftflow", paper | {"epochs": 20}, variants=ablations | whole, retrieval=True
        ),
        "siftflow-short": Run("siftflow", short),
        "siftflow-45": Run("siftflow", short | {"layers": LAYERS_45}),
        "siftflow-natural": Run("siftflow", short | {"eta": 0}),
        **{f"stanford-{n}": Run("stanford", stanford, n, variants=ablations) for n in FOLDS},
        "stanford-long": Run("stanford", paper | {"epochs": 25}, variants=ablations),
        "stanford-45": Run("stanford", stanford | {"layers": LAYERS_45}),
    }


def _kekec_runs() -> dict[str, Run]:
    def short(suffix: str, context: bool, steps: int = CONTEXT_STEPS) -> Options:
        length = {"epochs": 1, "epoch_patches": steps * CELLS_PER_STEP}
        return {"preset": f"context{suffix}", "context": context} | length

    runs = {}
    for suffix in SCALES:
        longer = short(suffix, False, round(WHOLE_TIME * CONTEXT_STEPS))
        runs[f"siftflow-longer-convnet{suffix}"] = Run("siftflow", longer, memory=False)
        runs[f"stanford-longer-convnet{suffix}-seed0"] = Run(
            "stanford", longer | {"seed": 0}, memory=False
        )
    for network, context in ("convnet", False), ("context", True):
        name = f"stanford-{network}"
        for suffix in SCALES:
            options = short(suffix, context)
            runs[f"siftflow-{network}{suffix}"] = Run("siftflow", options, memory=False)
            for n in SEEDS:
                runs[f"{name}{suffix}-seed{n}"] = Run(
                    "stanford", options | {"seed": n}, memory=not n
                )
        options = short("", context) | {"seed": 0}
        long = {"preset": "context", "context": context, "epochs": 5}
        runs[f"{name}-long-seed0"] = Run("stanford", long)
        for n in () if context else SEEDS[1:]:
            runs[f"{name}-long-seed{n}"] = Run("stanford", long | {"seed": n})
        runs[f"{name}-sgd-seed0"] = Run("stanford", options | SGD, memory=False)
        runs[f"{name}-few-seed0"] = Run("stanford", options, images=FEW_IMAGES, memory=False)
    return runs


SHUAI_RUNS = _shuai_runs()
RUNS = SHUAI_RUNS | _kekec_runs()
