"""Every training run behind docs/papers.md."""

from dataclasses import dataclass, field
from typing import Any

FOLDS = range(5)
SEEDS = range(3)
TRUE_CONTEXT_RATES = (0.0, 0.1, 0.5)

LAYERS_45 = [
    (5, 32, "stride"),
    (3, 64, "stride"),
    (4, 96, "stride"),
    (2, 128, "none"),
    (2, 128, "none"),
    (2, 128, "none"),
    (1, 64, "none"),
]
CONTEXT_NETWORKS = {
    "convnet": {"preset": "context", "context": False},
    "context": {"preset": "context"},
    "convnet-multiscale": {"preset": "context-multiscale", "context": False},
    "context-multiscale": {"preset": "context-multiscale"},
}

Options = dict[str, Any]


@dataclass(frozen=True)
class Run:
    dataset: str
    options: Options
    """The arguments of ``fit``."""
    fold: int = 0
    validation: bool = False
    """Train on seven eighths of the training images, and score on the other eighth."""
    variants: dict[str, Options] = field(default_factory=dict)
    """Changes that reuse the trained network."""
    retrieval: bool = False
    context_maps: bool = False


def _runs() -> dict[str, Run]:
    paper = {"preset": "paper"}
    ablations: dict[str, Options] = {
        "no metric": {"metric_size": 0},
        "no auxiliary": {"auxiliary": 0},
    }
    whole = {"whole memory": {"cells": 1024, "neighbours": 200, "auxiliary": 100}}
    short = paper | {"epochs": 3}
    stanford = paper | {"epochs": 8}
    runs = {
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
    for name, network in CONTEXT_NETWORKS.items():
        maps = name == "context"
        runs[f"siftflow-{name}"] = Run("siftflow", network | {"epochs": 2}, context_maps=maps)
        runs[f"stanford-{name}"] = Run("stanford", network | {"epochs": 5}, context_maps=maps)
    for seed in SEEDS[1:]:
        for name in ("stanford-convnet", "stanford-context"):
            runs[f"{name}-seed{seed}"] = Run("stanford", runs[name].options | {"seed": seed})
    for rate in TRUE_CONTEXT_RATES:
        options = {"preset": "context", "epochs": 1, "true_context": rate}
        runs[f"validation-context-{rate}"] = Run("siftflow", options, validation=True)
    return runs


RUNS = _runs()
