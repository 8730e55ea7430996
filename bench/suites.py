"""The shapes that are measured."""

import math
import random
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import islice

from bench.case import Case
from bench.hinge import Hinge
from bench.pool import Pool
from bench.search import DATA, Index, Knn, KnnBelief

CHOICES = {
    "dtype": ["float32", "float16", "bfloat16"],
    "data": list(DATA),
    "layout": ["contiguous", "channels-last"],
    "passes": ["forward", "both"],
}
PAPER = KnnBelief(Q=1024, N=7168, D=64, k=200)
POOL = Pool(B=256, C=64, H=32, W=32)

MAIN: dict[str, Case] = {
    "paper": PAPER,
    "transformer": KnnBelief(Q=1369, N=27_380, D=384, k=30),
    "bank": replace(PAPER, N=262_144),
    "hinge, 200": Hinge(N=200, D=64),
    "hinge, 4,096": Hinge(N=4096, D=64),
    "pool, forward": POOL,
    "pool, both ways": replace(POOL, passes="both"),
}

SUITES: dict[str, dict[str, Case]] = {
    "main": MAIN,
    "index": {
        "one query": Index(Q=1, N=100_000, D=64, k=10),
        "4 queries": Index(Q=4, N=100_000, D=64, k=10),
        "16 queries": Index(Q=16, N=100_000, D=64, k=10),
        "one query, wide": Index(Q=1, N=100_000, D=384, k=30),
        "16 queries, wide": Index(Q=16, N=100_000, D=384, k=30),
        "one query, a million keys": Index(Q=1, N=1_000_000, D=128, k=10),
        "8 queries, a million keys": Index(Q=8, N=1_000_000, D=128, k=10),
    },
    "batch": {
        "paper, 64 images": replace(PAPER, images=64),
        "hinge, 32,768": Hinge(N=32_768, D=64),
        "pool, 4,096 images": replace(POOL, B=4096),
    },
    "data": {
        "CNN features": replace(PAPER, D=32, data="cnn"),
        "CNN features, bank": replace(PAPER, N=65_536, D=32, data="cnn"),
        "clustered": replace(PAPER, N=65_536, data="clustered"),
        "farthest first": replace(PAPER, N=65_536, data="farthest-first"),
    },
    "large": {
        "ten times the keys and queries": replace(PAPER, Q=10_240, N=71_680),
        "ten times the rows": Hinge(N=40_960, D=64),
        "ten million keys": Knn(Q=256, N=10_000_000, D=64, k=30),
    },
    "tiny": {
        "knn": Knn(Q=1, N=16, D=16, k=1),
        "knn_belief": KnnBelief(Q=1, N=16, D=16, k=1),
        "hinge": Hinge(N=4, D=16),
        "pool": Pool(B=1, C=16, H=2, W=2),
    },
}


def at_random(count: int, seed: int) -> Iterator[Case]:
    """`count` searches, and half as many of each other operator. Sizes are log-uniform."""
    draw = random.Random(seed)

    def size(least: int, most: int) -> int:
        return round(math.exp(draw.uniform(math.log(least), math.log(most))))

    for _ in range(count):
        while True:
            q, n, d, k = size(1, 20_000), size(100, 10**6), size(16, 1024), size(1, 1024)
            if q * n * d <= 1e11 and k <= n:
                break
        data = draw.choice(["normal", "normal", "clustered", "farthest-first"])
        yield draw.choice([Knn, KnnBelief])(
            Q=q, N=n, D=d, k=k, data=data, dtype=draw.choice(CHOICES["dtype"])
        )
    for _ in range(count // 2):
        yield Hinge(N=size(32, 8192), D=size(16, 1024), dtype=draw.choice(CHOICES["dtype"]))
    for _ in range(count // 2):
        while True:
            b, c, h, w = size(1, 256), size(16, 1024), size(7, 128), size(7, 128)
            if b * c * h * w <= 5e7:
                break
        yield Pool(
            B=b,
            C=c,
            H=h,
            W=w,
            levels=draw.randint(1, 4),
            layout=draw.choice(CHOICES["layout"]),
            passes=draw.choice(CHOICES["passes"]),
            dtype=draw.choice(CHOICES["dtype"]),
        )


def indexes_at_random(count: int, seed: int) -> Iterator[Case]:
    """The shapes of `at_random`'s searches."""
    return (
        Index(**{name: value for name, value in asdict(case).items() if name != "images"})
        for case in islice(at_random(count, seed), count)
    )


RANDOM = {"random": at_random, "random-index": indexes_at_random}


def parse(text: str) -> Case:
    """The case that prints as `text`, such as knn:Q=100,N=5000,D=64,k=10."""
    operator, _, settings = text.partition(":")
    kind = {kind.operator: kind for kind in (Knn, KnnBelief, Index, Hinge, Pool)}[operator]
    pairs = (setting.split("=") for setting in settings.split(","))
    values: dict = {name: int(value) if value.isdigit() else value for name, value in pairs}
    for name, value in values.items():
        if name in CHOICES and value not in CHOICES[name]:
            raise ValueError(f"{name} must be one of {', '.join(CHOICES[name])}")
        if name not in CHOICES and (isinstance(value, str) or value < 1):
            raise ValueError(f"{name} must be a positive whole number")
    return kind(**values)
