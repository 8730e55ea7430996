"""Our results beside the papers' figures. Each table asks for the runs that it needs."""

from collections.abc import Callable
from itertools import product
from statistics import mean, stdev
from typing import Any

from bench.datasets import DATASETS
from bench.papers.runs import FEW_IMAGES, FOLDS, RUNS, SCALES, SEEDS, SHUAI_RUNS

Results = Callable[[str], dict[str, Any]]
Table = list[dict[str, str]]

SYSTEM = {"stanford": [f"stanford-{fold}" for fold in FOLDS], "siftflow": ["siftflow"]}
NETWORK_NAMES = {
    "convnet": "ConvNet",
    "context": "with context",
    "longer-convnet": "ConvNet, for as long",
}


def _pair(results: Results, runs: list[str], belief: str, variant: str = "default") -> str:
    """Pixel / class accuracy, as a mean over the runs."""
    scores = [results(run)["scores"][variant][belief] for run in runs]
    return " / ".join(f"{mean(s[kind] for s in scores):.1f}" for kind in ("pixel", "class"))


def _beside_paper(results: Results, belief: str, paper: dict[str, tuple[str, str]]) -> Table:
    table = []
    for variant, figures in paper.items():
        row = {f"{belief.title()} belief": "with the metric" if variant == "default" else "without"}
        for (dataset, title), figure in zip(DATASETS.items(), figures, strict=True):
            row[f"{title}, ours"] = f"**{_pair(results, SYSTEM[dataset], belief, variant)}**"
            row[f"{title}, paper"] = figure
        table.append(row)
    return table


def patch_size(results: Results) -> Table:
    rows = [
        ("45×45", "Stanford Background, first fold", ["stanford-45"], "77.1 / 68.0"),
        ("65×65", "Stanford Background, first fold", ["stanford-0"], ""),
        ("65×65", "Stanford Background, first fold, long training", ["stanford-long"], ""),
        ("65×65", "Stanford Background, five folds", SYSTEM["stanford"], "79.1 / 70.1"),
        ("45×45", "SIFT Flow, short training", ["siftflow-45"], "73.5 / 35.3"),
        ("65×65", "SIFT Flow, short training", ["siftflow-short"], ""),
        ("65×65", "SIFT Flow", ["siftflow"], "75.1 / 38.2"),
    ]
    return [
        {
            "Patch": patch,
            "Data": data,
            "Ours": f"**{_pair(results, runs, 'local')}**",
            "Paper": paper,
        }
        for patch, data, runs, paper in rows
    ]


def retrieval(results: Results) -> Table:
    rows = [
        ("CNN features", "ours", "90.5, 84.3, 82.1"),
        ("True labels", "truth", "94.0, 91.0, 89.5"),
    ]
    found = results("siftflow")["retrieval"]
    return [
        {
            "Descriptor": name,
            "Ours, K = 1, 5, 10": f"**{', '.join(map(str, found[kind]))}**",
            "Paper": paper,
        }
        for name, kind, paper in rows
    ]


def global_belief(results: Results) -> Table:
    paper = {"no metric": ("79.0 / 69.0", "78.0 / 33.5"), "default": ("80.2 / 69.9", "78.2 / 35.8")}
    return _beside_paper(results, "global", paper)


def joined_belief(results: Results) -> Table:
    paper = {"no metric": ("80.3 / 70.9", "79.8 / 39.1"), "default": ("81.2 / 71.3", "80.1 / 39.7")}
    return _beside_paper(results, "joined", paper)


def folds(results: Results) -> Table:
    runs = SYSTEM["stanford"]
    return [{f"Fold {n + 1}": _pair(results, [run], "joined") for n, run in enumerate(runs)}]


def _per_class(results: Results, dataset: str, belief: str) -> dict[str, str]:
    scores = [results(run)["scores"]["default"][belief]["per_class"] for run in SYSTEM[dataset]]
    return {name: f"{mean(score[name] for score in scores):.1f}" for name in scores[0]}


def stanford_classes(results: Results) -> Table:
    paper = {
        "local": "90.3 76.8 90.1 81.6 61.0 77.3 17.4 66.4",
        "joined": "92.6 78.7 92.0 84.5 62.0 80.1 13.4 67.0",
    }
    table = []
    for belief, figures in paper.items():
        ours = _per_class(results, "stanford", belief)
        table.append({"Belief": f"{belief}, ours", **ours})
        table.append(
            {"Belief": f"{belief}, paper", **dict(zip(ours, figures.split(), strict=True))}
        )
    return table


def siftflow_classes(results: Results) -> Table:
    local, voted, joined = (
        _per_class(results, "siftflow", b) for b in ("local", "global", "joined")
    )
    return [
        {"Class": name, "Local": local[name], "Global": voted[name], "Joined": joined[name]}
        for name in sorted(joined, key=lambda name: -float(joined[name]))
    ]


def ablations(results: Results) -> Table:
    rows = [
        ("SIFT Flow, short training", "hybrid sampling", ["siftflow-short"], "default"),
        ("SIFT Flow, short training", "natural sampling", ["siftflow-natural"], "default"),
        ("SIFT Flow", "as bundled", ["siftflow"], "default"),
        ("SIFT Flow", "no auxiliary set", ["siftflow"], "no auxiliary"),
        ("SIFT Flow", "every cell, k = 200, auxiliary set of 100", ["siftflow"], "whole memory"),
        ("Stanford Background", "defaults", SYSTEM["stanford"], "default"),
        ("Stanford Background", "no auxiliary set", SYSTEM["stanford"], "no auxiliary"),
    ]
    return [
        {"Data": data, "Variant": name}
        | {b.title(): _pair(results, runs, b, variant) for b in ("local", "global", "joined")}
        for data, name, runs, variant in rows
    ]


def _seeds(name: str) -> list[str]:
    return [run for run in (name, *(f"{name}-seed{n}" for n in SEEDS)) if run in RUNS]


def _spread(results: Results, runs: list[str]) -> str:
    """The network's pixel / class accuracy, with the standard deviation if there are several."""
    if len(runs) == 1:
        return _pair(results, runs, "local")
    scores = [results(run)["scores"]["default"]["local"] for run in runs]
    columns = ([score[kind] for score in scores] for kind in ("pixel", "class"))
    return " / ".join(f"{mean(column):.1f} ± {stdev(column):.1f}" for column in columns)


def _minutes(results: Results, runs: list[str]) -> str:
    return f"{mean(results(run)['cpu_seconds'] for run in runs) / 60:.1f}"


def context(results: Results) -> Table:
    table = []
    for dataset, (suffix, scales), network in product(DATASETS, SCALES.items(), NETWORK_NAMES):
        if not (runs := _seeds(f"{dataset}-{network}{suffix}")):
            continue
        table.append(
            {
                "Data": DATASETS[dataset],
                "Scales": scales,
                "Network": NETWORK_NAMES[network],
                "Weights": f"{results(runs[0])['weights']:,}",
                "CPU minutes": _minutes(results, runs),
                "Network alone": _spread(results, runs),
            }
        )
    return table


def regimes(results: Results) -> Table:
    rows = {
        "": "As above",
        "-long": "Five times the steps",
        "-sgd": "SGD with momentum, no batch normalisation",
        "-few": f"{FEW_IMAGES} training images",
    }
    return [
        {"Training": title}
        | {
            NETWORK_NAMES[network]: _spread(results, _seeds(f"stanford-{network}{regime}"))
            for network in ("convnet", "context")
        }
        for regime, title in rows.items()
    ]


def context_models(results: Results) -> Table:
    rows = {
        "": "One scale",
        "-long": "One scale, five times the steps",
        "-multiscale": "Three scales",
    }
    return [
        {
            "Model": title,
            "ConvNet, joined": _pair(results, [f"stanford-convnet{kind}-seed0"], "joined"),
            "With context, joined": _pair(results, [f"stanford-context{kind}-seed0"], "joined"),
            "Context maps alone": _pair(results, [f"stanford-context{kind}-seed0"], "context"),
        }
        for kind, title in rows.items()
    ]


def runs(results: Results) -> Table:
    return [
        {
            "Run": f"`{name}`",
            "Epochs": str(found["options"]["epochs"]),
            "Steps": f"{found['steps']:,}",
            "CPU minutes": _minutes(results, [name]),
            "Hardware": f"{found['hardware']}, threads: {found['threads']}",
        }
        for name, found in zip(SHUAI_RUNS, map(results, SHUAI_RUNS), strict=True)
    ]


TABLES: dict[str, Callable[[Results], Table]] = {
    "table1": patch_size,
    "table2": retrieval,
    "table3": global_belief,
    "table4": joined_belief,
    "table5": stanford_classes,
    "table6": siftflow_classes,
    "folds": folds,
    "ablations": ablations,
    "context": context,
    "regimes": regimes,
    "maps": context_models,
    "runs": runs,
}
