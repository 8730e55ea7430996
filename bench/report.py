"""Results as Markdown tables and as a plot."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from matplotlib.figure import Figure

from bench.runner import Row, Score
from bench.suites import RANDOM

NEAR_LIMIT = 1.5


@dataclass
class Results:
    machine: dict[str, Any]
    seed: int
    rows: list[Row]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> "Results":
        saved = json.loads(path.read_text(encoding="utf-8"))
        for row in saved["rows"]:
            row["scores"] = {name: Score(**score) for name, score in row["scores"].items()}
        return cls(saved["machine"], saved["seed"], [Row(**row) for row in saved["rows"]])

    def sections(self) -> dict[str, str]:
        sections = {"machine": describe(self.machine)}
        for suite in dict.fromkeys(row.suite for row in self.rows):
            rows = [row for row in self.rows if row.suite == suite]
            sections[suite] = summary(rows, self.seed) if suite in RANDOM else table(rows)
        return sections


def markdown(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{float(f'{seconds * 1e3:.3g}'):,g}"


def megabytes(score: Score) -> str:
    return "?" if score.peak_bytes is None else f"{score.peak_bytes / 1e6:,.0f}"


def columns(row: Row) -> dict[str, str]:
    peer = row.scores[row.fastest_peer]
    return {
        "Work": f"{row.name} `{row.case}`".strip(),
        "Ours, ms": f"{milliseconds(row.ours.seconds)} ±{row.ours.spread / 2:.0%}",
        "Fastest peer": row.fastest_peer + (" (inexact)" if peer.agreement < 1 else ""),
        "Peer, ms": f"{milliseconds(peer.seconds)} ±{peer.spread / 2:.0%}",
        "Ratio": f"**{row.ratio:.1f}**",
        "Share of limit": f"{row.limit_seconds / row.ours.seconds:.0%}",
        "Peak MB, ours / peer": f"{megabytes(row.ours)} / {megabytes(peer)}",
    }


def replay_column(row: Row) -> dict[str, str]:
    peers = [s.graph_seconds or s.seconds for s in row.scores.values() if s is not row.ours]
    ours = row.ours.graph_seconds
    text = f"{milliseconds(ours)} / {milliseconds(min(peers))}" if ours else ""
    return {"Graph replay, ms, ours / best peer": text}


def limit_column(row: Row) -> dict[str, str]:
    times = row.ours.seconds / row.limit_seconds
    over = f"no, {milliseconds(row.ours.seconds - row.limit_seconds)} ms above it"
    return {f"Within {NEAR_LIMIT} times the limit": "yes" if times <= NEAR_LIMIT else over}


def table(rows: list[Row]) -> str:
    replays = any(row.ours.graph_seconds for row in rows)
    return markdown([columns(row) | (replay_column(row) if replays else {}) for row in rows])


def summary(rows: list[Row], seed: int) -> str:
    lines = []
    for family in dict.fromkeys(row.family for row in rows):
        ratios = [row.ratio for row in rows if row.family == family]
        lines.append(
            {
                "Operator": family,
                "Shapes": str(len(ratios)),
                "Geometric mean": f"**{geometric_mean(ratios):.1f}**",
                "Lowest": f"{min(ratios):.1f}",
                "Highest": f"{max(ratios):.1f}",
            }
        )
    close = sorted((row for row in rows if row.ratio < 2), key=lambda row: row.ratio)
    if not close:
        return f"{markdown(lines)}\n\nSeed {seed}. No shape has a ratio under 2."
    listed = markdown([columns(row) | limit_column(row) for row in close])
    return f"{markdown(lines)}\n\nSeed {seed}. The shapes with a ratio under 2:\n\n{listed}"


def describe(machine: dict[str, Any]) -> str:
    libraries = ", ".join(f"{name} {version}" for name, version in machine["libraries"].items())
    rates = machine["operations_per_second"].items()
    products = " and ".join(
        f"{rate / 1e9:,.0f} G operations a second in {kind}" for kind, rate in rates
    )
    return (
        f"{machine['device']}, {machine['threads']} threads, vector level "
        f"`{machine['build']['vector_level']}`, {machine['build']['compiler']}; {libraries}.\n"
        f"Matrix products reach {products}."
    )


def details(row: Row) -> str:
    """Every contender of one case."""
    lines = [f"{row.name} {row.case}".strip() + f": {row.ratio:.1f}× the fastest peer"]
    for name, score in sorted(row.scores.items(), key=lambda pair: pair[1].seconds):
        lines.append(
            f"  {name:30}{milliseconds(score.seconds):>9} ms ±{score.spread / 2:<4.0%}"
            f"{megabytes(score):>7} MB  {score.agreement:4.0%} as float64"
        )
    lines += [f"  {name:30}skipped, {reason}" for name, reason in row.skipped.items()]
    return "\n".join([*lines, f"  {'(limit)':30}{milliseconds(row.limit_seconds):>9} ms"])


def plot(results: Results, path: Path) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for family in dict.fromkeys(row.family for row in results.rows):
        rows = [row for row in results.rows if row.family == family]
        axes.scatter(
            [r.ours.seconds * 1e3 for r in rows], [r.ratio for r in rows], 16, label=family
        )
    for row in results.rows:
        if row.suite == "main":
            place = row.ours.seconds * 1e3, row.ratio
            axes.annotate(row.name, place, (4, 4), textcoords="offset points", fontsize=8)
    axes.axhline(1, color="grey", linewidth=1)
    axes.set(xscale="log", xlabel="our time, ms", ylabel="times as fast as the fastest peer")
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_title(results.machine["device"], parse_math=False)
    axes.legend()
    figure.savefig(path)


def fill_in(page: Path, sections: dict[str, str]) -> None:
    """Rewrites what stands between <!-- name --> and <!-- end --> for each section."""
    text = page.read_text(encoding="utf-8")
    text = re.sub(
        r"<!-- ([\w -]+) -->\n.*?<!-- end -->",
        lambda m: f"<!-- {m[1]} -->\n{sections[m[1]]}\n<!-- end -->" if m[1] in sections else m[0],
        text,
        flags=re.S,
    )
    page.write_text(text, encoding="utf-8")
