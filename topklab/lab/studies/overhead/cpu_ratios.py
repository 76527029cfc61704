"""What topklab costs on CPU tensors, as a multiple of torch's own time.

`python -m topklab.lab.studies.overhead.cpu_ratios [THREADS]` prints Markdown tables. It takes a few minutes.
"""

import math
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch

import topklab


class Case(NamedTuple):
    rows: int
    n: int
    k: int
    options: tuple[tuple[str, Any], ...] = ()


TOPK_CASES = (
    Case(640, 151936, 50),
    Case(64, 151936, 50, (("largest", False),)),
    Case(1, 151936, 50),
    Case(65536, 128, 1),
    Case(65536, 128, 2),  # at k * 64 = n, the last k for which torch uses its faster algorithm
    Case(65536, 128, 4),
    Case(65536, 128, 4, (("sorted", False),)),
    Case(262144, 16, 2),
    Case(4096, 4096, 64),
    Case(4096, 4096, 64, (("dim", 0),)),
    Case(4000, 4000, 8, (("dim", 0),)),
    Case(512, 4096, 2048),
    Case(512, 4096, 2048, (("sorted", False),)),
    Case(512, 4096, 4096),
    Case(1, 2**24, 1),
    Case(1, 2**24, 100),
    Case(1, 2**24, 65536),
    Case(1, 2**21, 2**20),
    Case(1, 2**21, 2**21),
)
SMALL_CASES = (Case(1, 128, 4), Case(8, 128, 4), Case(1, 8192, 8), Case(128, 256, 8), Case(1, 50257, 50))
# How each kind of data is made from normal fp32 numbers.
DATA: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "Normal fp32": lambda x: x,
    "Normal fp64": lambda x: torch.randn_like(x, dtype=torch.float64),
    "Normal bf16": lambda x: x.bfloat16(),
    "All equal": torch.ones_like,
    "Few values": torch.round,
    "99% -inf": lambda x: x.masked_fill(torch.rand_like(x) > 0.01, -math.inf),
}
EXTREME_SHAPE = (2048, 4096)
EXTREME_DATA: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "fp32": lambda x: x,
    "fp32 after ReLU": torch.relu,
    "fp64": lambda x: x.double(),
    "bf16": lambda x: x.bfloat16(),
    "int32": lambda x: (x * 1000).int(),
}
_MIN_REPEATS = 3
_MIN_SECONDS = 0.2


def best_seconds(*calls: Callable[[], Any]) -> list[float]:
    """The least processor time of each call. They take turns, so that other load on the machine affects all alike."""
    best = [math.inf] * len(calls)
    repeats, end = 0, time.process_time() + _MIN_SECONDS
    while repeats < _MIN_REPEATS or time.process_time() < end:
        for position, call in enumerate(calls):
            start = time.process_time()
            call()
            best[position] = min(best[position], time.process_time() - start)
        repeats += 1
    return best


def _topk_seconds(case: Case) -> Iterable[list[float]]:
    """Ours and torch's, on each kind of data."""
    normal = torch.randn(case.rows, case.n)
    for make in DATA.values():
        x = make(normal)
        yield best_seconds(*(partial(module.topk, x, case.k, **dict(case.options)) for module in (topklab, torch)))


def _name(case: Case) -> str:
    return ", ".join([f"{case.rows} x {case.n}", f"k={case.k}", *(f"{name}={value}" for name, value in case.options)])


def _markdown(header: list[str], body: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def topk_table(cases: Iterable[Case] = TOPK_CASES) -> str:
    body = [[_name(case), *(f"{ours / theirs:.2f}" for ours, theirs in _topk_seconds(case))] for case in cases]
    return _markdown(["`topk`, times torch's", *DATA], body)


def small_table(cases: Iterable[Case] = SMALL_CASES) -> str:
    """Small inputs are bound by the fixed cost of a call, so these are times and not ratios."""
    body = [
        [_name(case), *(f"{ours * 1e6:.0f} ({theirs * 1e6:.0f})" for ours, theirs in _topk_seconds(case))]
        for case in cases
    ]
    return _markdown(["`topk`, microseconds (torch's)", *DATA], body)


def extremes_table(shape: tuple[int, int] = EXTREME_SHAPE) -> str:
    normal = torch.randn(shape)
    inputs = [make(normal) for make in EXTREME_DATA.values()]
    body = []
    for name in ("max", "min", "argmax", "argmin"):
        for dim in ((1,), (0,), ()):
            times = [
                best_seconds(*(partial(getattr(module, name), x, *dim) for module in (topklab, torch))) for x in inputs
            ]
            call = f"`{name}({', '.join(['x', *map(str, dim)])})`"
            body.append([call, *(f"{ours / theirs:.2f}" for ours, theirs in times)])
    return _markdown([f"{shape[0]} x {shape[1]}, times torch's", *EXTREME_DATA], body)


def main(threads: str = "1") -> None:
    torch.set_num_threads(int(threads))
    torch.manual_seed(0)
    print(f"Processor time with torch {torch.__version__} and torch.set_num_threads({threads}):")
    for table in (topk_table, small_table, extremes_table):
        print(f"\n{table()}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
