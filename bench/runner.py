"""Measures one case: ours, each peer, and the machine's limit."""

import statistics
from dataclasses import dataclass, field

import numpy as np
import torch

from bench import machine, timing
from bench.case import Call, Case, Work

OURS = "pyscene"
HOST_BOUND = ("CuPy", "KeOps")  # they allocate or wait on their own, which a graph cannot capture


@dataclass
class Score:
    seconds: float  # the median
    spread: float  # the interquartile range over the median
    peak_bytes: int | None
    agreement: float
    graph_seconds: float | None = None


@dataclass
class Row:
    suite: str
    name: str
    case: str
    family: str
    limit_seconds: float
    scores: dict[str, Score] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def ours(self) -> Score:
        return self.scores[OURS]

    @property
    def fastest_peer(self) -> str:
        return min(self.scores.keys() - {OURS}, key=lambda name: self.scores[name].seconds)

    @property
    def ratio(self) -> float:
        return self.scores[self.fastest_peer].seconds / self.ours.seconds


@dataclass
class Runner:
    device: torch.device
    seconds: float
    skip: list[str]

    def run(self, suite: str, name: str, case: Case) -> Row:
        skipped = {}
        if smaller := case.audition():
            trial = self.run(suite, name, smaller)
            reason = f"slower than {trial.fastest_peer} at {smaller}"
            losers = trial.scores.keys() - {OURS, trial.fastest_peer}
            skipped = trial.skipped | dict.fromkeys(losers, reason)

        work = case.prepare(self.device)
        row = Row(
            suite, name, str(case), case.family, machine.limit(work, self.device), {}, skipped
        )
        row.scores[OURS] = self.score(OURS, work.ours, work)
        for peer, set_up in work.peers.items():
            if peer in skipped or any(word in peer for word in self.skip):
                continue
            try:
                row.scores[peer] = self.score(peer, set_up(), work)
            except ImportError as error:
                skipped[peer] = f"{error.name} is not installed"
            except Exception as error:  # a peer's limits are no reason to lose the other figures
                skipped[peer] = f"failed: {error!r:.200}"
        return row

    def score(self, name: str, call: Call, work: Work) -> Score:
        if name.endswith("compiled") or self.device.type == "cuda":
            call()
        results = []
        with timing.PeakMemory(self.device) as memory:
            times = [timing.once(lambda: results.append(call()), self.device)]
        agreement = work.agreement(results.pop())
        if times[0] < 4 * timing.SLOW_SECONDS:
            times = timing.repeatedly(call, self.device, self.seconds)
        median = statistics.median(times)
        low, high = np.quantile(times, [0.25, 0.75])
        score = Score(median, (high - low) / median, memory.bytes, agreement)
        if self.device.type == "cuda" and name not in HOST_BOUND and median < 0.01:
            try:
                score.graph_seconds = timing.replayed(call, self.device, self.seconds)
            except RuntimeError:  # a peer that cannot be captured keeps its eager time
                if name == OURS:
                    raise
        return score
