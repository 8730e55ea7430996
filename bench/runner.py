"""Measures one case: ours, each peer, and the machine's limit."""

from dataclasses import dataclass, field

import numpy as np
import torch

from bench import machine, timing
from bench.case import Call, Case, Work

OURS = "pyscene"
TURNS = 3
HOST_BOUND = ["CuPy", "KeOps"]  # they allocate or wait on their own, which a graph cannot capture


class CaptureError(Exception):
    """A peer, which is the message, broke a graph capture. Torch does not recover from that."""


@dataclass
class Score:
    seconds: float  # the median
    spread: float  # the interquartile range over the median
    peak_bytes: int | None
    agreement: float
    graph_seconds: float | None = None


def summary(times: list[float]) -> tuple[float, float]:
    low, median, high = np.quantile(times, [0.25, 0.5, 0.75]).tolist()
    return median, (high - low) / median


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
    eager: list[str]  # peers that are not replayed in a graph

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
        rival: Call | None = None
        for peer, set_up in work.peers.items():
            if peer in skipped or any(word in peer for word in self.skip):
                continue
            try:
                row.scores[peer] = self.score(peer, call := set_up(), work)
                rival = call if row.fastest_peer == peer else rival
                del call
            except CaptureError:
                raise
            except ImportError as error:
                skipped[peer] = f"{error.name} is not installed"
            except Exception as error:  # a peer's limits are no reason to lose the other figures
                skipped[peer] = f"failed: {error!r:.200}"
        if rival and row.scores[row.fastest_peer].seconds < timing.SLOW_SECONDS:
            self.duel([(row.ours, work.ours), (row.scores[row.fastest_peer], rival)])
        return row

    def duel(self, contenders: list[tuple[Score, Call]]) -> None:
        """Times them anew in turns, so that a change in the machine's load falls on all alike."""
        times: list[list[float]] = [[] for _ in contenders]
        for _turn in range(TURNS):
            for own, (_, call) in zip(times, contenders, strict=True):
                own += timing.repeatedly(call, self.device, self.seconds / TURNS)
        for own, (score, _) in zip(times, contenders, strict=True):
            score.seconds, score.spread = summary(own)

    def score(self, name: str, call: Call, work: Work) -> Score:
        if name.endswith("compiled") or self.device.type == "cuda":
            call()
        results = []
        with timing.PeakMemory(self.device) as memory:
            times = [timing.once(lambda: results.append(call()), self.device)]
        agreement = work.agreement(results.pop())
        if times[0] < 4 * timing.SLOW_SECONDS:
            times = timing.repeatedly(call, self.device, self.seconds)
        score = Score(*summary(times), memory.bytes, agreement)
        if timing.has_graphs(self.device) and name not in self.eager and score.seconds < 0.01:
            try:
                score.graph_seconds = timing.replayed(call, self.device, self.seconds)
            except Exception as error:
                if name == OURS:
                    raise
                raise CaptureError(name) from error
        return score
