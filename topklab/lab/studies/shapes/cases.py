"""What the shape sweep measures: random shapes, and ladders of shapes that grow tenfold from one rung to the next."""

import dataclasses
import random
from collections.abc import Iterator

from topklab.core.keys import DTYPES
from topklab.lab.bench import contestants
from topklab.lab.bench.settings import words
from topklab.lab.bench.sweep import Case
from topklab.lab.bench.workloads import Workload, parse

MAX_BYTES = 10**9  # of one input
_MAX_ROWS, _SHORTEST, _LONGEST = 1 << 20, 4, 1 << 28
STEP = 10  # the factor from one rung of a ladder to the next
# The lowest rung of each ladder, by the size that grows. They pass through all five of the sieve's kernel families.
LADDERS = {
    "rows": (
        "1x25,k=2 1x250,k=8 1x500,k=32,dtype=bf16 1x2500,k=16 1x25000,k=300 1x50000,k=50,dtype=bf16 1x250000,k=2048 "
        "1x125000,k=100,dtype=fp64 1x100000,k=16,dtype=int8 1x25000,k=10000 1x2500000,k=65536 1x2500,k=8,dim=0 "
        "1x50000,k=64,dtype=bf16,dim=0"
    ),
    "n": (
        "1x250,k=8 1x25000,k=1024 1x250000,k=65536 10x500,k=50,dtype=bf16 100x2500,k=2048 100x25000,k=16384 "
        "1000x250,k=64 1000x125,k=16,dtype=fp64 10000x25,k=8 100000x50,k=4,dtype=bf16 1000x25,k=8,dim=0"
    ),
}


def list_cases(count: int = 200, seed: int = 0) -> list[Case]:
    """Random shapes beside torch.topk, then the ladders beside the floor. A greater count only adds shapes."""
    draws = random.Random(seed)
    drawn: dict[Workload, bool] = {}  # whether each workload is sorted
    while len(drawn) < count:
        workload = _draw(draws)
        if workload.input_bytes <= MAX_BYTES:
            drawn.setdefault(workload, draws.random() < 0.5)
    with_torch = [contestants.ENGINE, contestants.PEERS["torch"]]
    with_floor = contestants.line_up([], [])
    rungs = [rung for size, texts in LADDERS.items() for text in words(texts) for rung in _ladder(text, size)]
    return [
        *(Case(workload, lambda *_: with_torch, sorted=sorted) for workload, sorted in drawn.items()),
        *(Case(workload, lambda *_: with_floor) for workload in rungs),
    ]


def _draw(draws: random.Random) -> Workload:
    def log_uniform(least: int, most: int) -> int:
        return int(least * ((most + 1) / least) ** draws.random())

    rows, n = log_uniform(1, _MAX_ROWS), log_uniform(_SHORTEST, _LONGEST)
    dim = 0 if draws.random() < 0.2 else -1
    return Workload("random", rows, n, log_uniform(1, n), draws.choice(DTYPES), dim, draws.random() < 0.5)


def _ladder(lowest: str, size: str) -> Iterator[Workload]:
    rung = parse(lowest, f"ladder_{size}")
    while rung.input_bytes <= MAX_BYTES:
        yield rung
        rung = dataclasses.replace(rung, **{size: getattr(rung, size) * STEP})
