"""What each study measures. The arguments are its notebook's parameters."""

import dataclasses
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import torch

from topklab.core.device import Device
from topklab.core.errors import UnsupportedError
from topklab.core.keys import DTYPES
from topklab.core.problem import Problem, describe
from topklab.dispatch.choice import candidates_of
from topklab.dispatch.registry import DEFAULT, lookup
from topklab.kernels.reduce import plan as reduce_planner
from topklab.kernels.reduce.blueprint import TOP_K
from topklab.kernels.variant import Refusal
from topklab.lab.bench import contestants
from topklab.lab.bench.contestants import Contestant
from topklab.lab.bench.settings import Names, Settings, words
from topklab.lab.bench.sweep import Case, sizes
from topklab.lab.bench.workloads import Call, Workload, parse
from topklab.lab.published import cascade
from topklab.lab.studies.datacenter.counting import count_atomics
from topklab.ops.topk.function import topk

MOST_ELEMENTS = 1 << 26  # of a cell of the landscape's grids
GATED = ("register", "radix", "radix_deterministic")
PLANNERS = ("sieve", "looped", "persistent", "cooperative")
CLAIMED_ROW = 151936  # of cubek's figure for the 32-slot rule
# What `standard` stands for. The Triton planners' share one k, and so most of their compiled kernels.
_FOR_ALL = "16384x256,k=8 4096x2048,k=8 1024x16384,k=8 16x131072,k=8 4096x2048,k=8,dim=0"
_FOR_THE_ENGINE = "65536x256,k=32 4096x8192,k=64 1024x32768,k=1024 64x151936,k=50 1x151936,k=20"

MOST_BYTES = 10**9  # of an input of the shape sweep
_MOST_ROWS, _SHORTEST, _LONGEST = 1 << 20, 4, 1 << 28
STEP = 10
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


def datacenter(
    n: int = 1 << 28,
    ks: Names = "2 4 8 16 24 32 48 64 96",
    lengths: Names = "65536 524288 4194304 33554432",
    distributions: Names = "clustered ascending equal few_values narrow masked",
    distribution_ks: Names = "4 16",
) -> list[Case]:
    """The published table at length n, then other values at that length, then its powers of two at other lengths."""
    (n,), every_k = sizes("n", n), sizes("ks", ks)
    others = [
        name for name in Settings.of(distributions=distributions).distributions if name not in ("normal", "logits")
    ]
    dtypes = (torch.float32, torch.float64)
    cells = [(n, k, dtype, "normal") for dtype in dtypes for k in every_k]
    cells += [(n, k, torch.float32, name) for name in others for k in sizes("distribution_ks", distribution_ks)]
    shorter = [length for length in sizes("lengths", lengths) if length != n]
    cells += [(m, k, dtype, "normal") for dtype in dtypes for m in shorter for k in every_k if k.bit_count() == 1]
    if any(k > min(m, cascade.THREADS) for m, k, *_ in cells):
        raise ValueError(f"the cascade takes a k of at most {cascade.THREADS}, and at most the array's length")
    case = functools.partial(Case, line_up=_around_the_cascade, sorted=False, observe=count_atomics)
    return [
        case(Workload("table" if m == n else "lengths", 1, m, k, dtype), distribution=name)
        for m, k, dtype, name in cells
    ]


def landscape(
    rows: Names = "1 16 256 4096 65536",
    lengths: Names = "256 2048 16384 131072 1048576",
    ks: Names = "8 64 512",
    variants: Names = "all",
    peers: Names = "cub_batched cub_device",
    gate_rows: Names = "4 64 512",
    gate_lengths: Names = "64 256 2048 16384 131072 1048576",
    gate_ks: Names = "16 32 64 128 256 512 1024",
) -> list[Case]:
    """Everyone on a grid of fp32 rows, then the CuTe DSL kernels against torch on both sides of their gate."""
    settings = Settings.of(variants=variants, peers=peers)
    everyone = contestants.line_up([name for name in settings.variants if name != DEFAULT.name], settings.peers)
    gated = [c for c in contestants.line_up(GATED, ["torch"]) if c.role in ("variant", "peer")]
    grid = _grid("grid", sizes("rows", rows), sizes("lengths", lengths), sizes("ks", ks))
    gate = _grid("gate", sizes("gate_rows", gate_rows), sizes("gate_lengths", gate_lengths), sizes("gate_ks", gate_ks))
    return [
        *(Case(workload, lambda *_: everyone, drops_outpaced=True) for workload in grid),
        *(Case(workload, lambda *_: gated) for workload in gate),
    ]


def heuristics(
    workloads: Names = "standard",
    engine_workloads: Names = "standard",
    networks: bool = False,
    slot_ks: Names = "2 4 8 16 20",
    slot_rows: Names = "1 256",
) -> list[Case]:
    """Vector against scalar reads in `cube`, then every candidate plan of each planner."""
    slots = [
        Workload("slots", rows, CLAIMED_ROW, k, dtype)
        for dtype in (torch.float16, torch.float32)
        for rows in sizes("slot_rows", slot_rows)
        for k in sizes("slot_ks", slot_ks)
    ]
    asked = ((engine_workloads, _FOR_THE_ENGINE, PLANNERS[:1]), (workloads, _FOR_ALL, PLANNERS))
    planners = {
        parse(text, "planners"): names
        for given, standard, names in asked
        for word in words(given)
        for text in words(standard if word == "standard" else word)
    }
    return [
        *(Case(workload, _both_widths) for workload in slots),
        *(Case(workload, functools.partial(_candidates, names, networks)) for workload, names in planners.items()),
    ]


def shapes(count: int = 200, seed: int = 0) -> list[Case]:
    """Random shapes beside torch.topk, then the ladders beside the floor. A greater count only adds shapes."""
    draws, drawn = random.Random(seed), dict[Workload, bool]()
    while len(drawn) < count:
        if (workload := _draw(draws)).input_bytes <= MOST_BYTES:
            drawn.setdefault(workload, draws.random() < 0.5)
    duel, climb = [contestants.ENGINE, contestants.PEERS["torch"]], contestants.line_up([], [])
    rungs = [rung for size, texts in LADDERS.items() for text in words(texts) for rung in _ladder(text, size)]
    return [
        *(Case(workload, lambda *_: duel, sorted=sorted) for workload, sorted in drawn.items()),
        *(Case(workload, lambda *_: climb) for workload in rungs),
    ]


STUDIES: dict[str, Callable[..., list[Case]]] = {
    study.__name__: study for study in (datacenter, landscape, heuristics, shapes)
}


def _draw(draws: random.Random) -> Workload:
    def log_uniform(least: int, most: int) -> int:
        return int(least * ((most + 1) / least) ** draws.random())

    rows, n = log_uniform(1, _MOST_ROWS), log_uniform(_SHORTEST, _LONGEST)
    dim = 0 if draws.random() < 0.2 else -1
    return Workload("random", rows, n, log_uniform(1, n), draws.choice(DTYPES), dim, draws.random() < 0.5)


def _ladder(lowest: str, size: str) -> Iterator[Workload]:
    rung = parse(lowest, f"ladder_{size}")
    while rung.input_bytes <= MOST_BYTES:
        yield rung
        rung = dataclasses.replace(rung, **{size: getattr(rung, size) * STEP})


def _grid(regime: str, rows: list[int], lengths: list[int], ks: list[int]) -> list[Workload]:
    grid = [Workload(regime, m, n, k) for m in rows for n in lengths for k in ks if k < n and m * n <= MOST_ELEMENTS]
    if not grid:
        raise ValueError(f"no cell of the {regime} has k < n and at most {MOST_ELEMENTS} elements")
    return grid


def _around_the_cascade(workload: Workload, device: Device) -> list[Contestant]:
    def prepare(sentinel: cascade.Sentinel, w: Workload, sorted: bool, x: torch.Tensor) -> tuple[Call, str]:
        return lambda x: (cascade.run(x[0], w.k, sentinel=sentinel)[None], None), f"the {sentinel} sentinel"

    return [
        Contestant("cascade", "values_only", functools.partial(prepare, "lowest")),
        Contestant("cascade_as_published", "values_only", functools.partial(prepare, "published")),
        *contestants.line_up(["atomic"], ["cub_keys"]),
    ]


def _problem(w: Workload) -> Problem:
    problem = describe(torch.empty(w.shape, dtype=w.dtype, device="meta"), w.k, w.dim, w.largest, True)
    assert problem, "a dense tensor always folds"
    return problem


def _planned(name: str, variant: str, plan: Any) -> Contestant:
    """The plan is passed, so stored tunings have no say."""

    def prepare(w: Workload, sorted: bool, x: torch.Tensor) -> tuple[Call, str]:
        if isinstance(plan, Refusal):
            raise UnsupportedError(plan.reason)
        return lambda x: topk(x, w.k, w.dim, w.largest, sorted, variant=variant, plan=plan), repr(plan)

    return Contestant(name, "variant", prepare, whole_contract=True)


def _candidates(planners: tuple[str, ...], networks: bool, workload: Workload, device: Device) -> list[Contestant]:
    """The autotuner's, as `looped/0` for a planner's own choice, `looped/1` and so on."""
    return [
        _planned(f"{name}/{number}", name, plan)
        for name in planners
        for number, plan in enumerate(candidates_of(lookup(name), _problem(workload), device))
        if networks or not getattr(plan, "network", False)
    ] + [contestants.FLOOR]


def _both_widths(workload: Workload, device: Device) -> list[Contestant]:
    plan = functools.partial(reduce_planner.plan, "cube", TOP_K, _problem(workload), device)
    return [_planned("scalar", "cube", plan(slot_budget=0)), _planned("vector", "cube", plan(slot_budget=1 << 20))]
