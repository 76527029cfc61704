"""The launches of a LargeK plan. large_k.cuh describes the steps."""

from typing import NamedTuple

from topklab.core.integers import ceil_div
from topklab.core.problem import Problem
from topklab.kernels.layout import trace_buffer
from topklab.kernels.sieve.shapes import (
    GUESS_THREADS,
    MOST_PART,
    WARP,
    WIDE_ROW,
    Buckets,
    LargeK,
    block_bytes,
    entry_bytes,
    index_bits,
    shared_bytes,
)
from topklab.kernels.sieve.stages import source, stage
from topklab.runtime.nvrtc import CudaSource
from topklab.runtime.parameters import Struct, i64, pointer, u32
from topklab.runtime.program import Program, lay_out_scratch

SELECT_BITS, SORT_BITS = 11, 8  # per digit, as in large_k.cuh and large_k_digits.cu
_BINS = 1 << SORT_BITS
_SORT_TILE, _ACROSS_TILE = 12 * _BINS, 1024  # entries per turn of a block
_TENSORS, _SURVIVORS, _SPARE = range(3)  # Place, in large_k.cuh
_FETCHERS = 32  # blocks that prefetch 128 KiB each while the guess is made; the best of 0 to 192 on an H100


class _Step(NamedTuple):
    file: str
    threads: int
    blocks: int  # per SM, that its registers must allow with 8-byte entries


_STEPS = {
    "guess": _Step("guess", GUESS_THREADS, 2),
    "filter": _Step("guess", 256, 8),
    "narrow": _Step("select", 512, 3),
    "gather": _Step("select", 512, 3),
    "select_alone": _Step("select", 512, 3),
    "count": _Step("digits", _BINS, 6),
    "add_parts": _Step("digits", _BINS, 6),
    "move": _Step("digits", _BINS, 4),
    "across": _Step("across", 256, 4),
}


class _Launch(NamedTuple):
    """A launch before the scratch memory is laid out, which takes knowing all of them."""

    source: CudaSource
    grid: int
    threads: int
    settings: Struct  # All but the pointers.
    shared_bytes: int


class _Launches:
    def __init__(self, problem: Problem, plan: LargeK, traced: bool) -> None:
        self.problem, self.plan, self.traced = problem, plan, traced
        self.launches: list[_Launch] = []
        self.places = {_SURVIVORS} if plan.sample_every else set()
        self.table = 0  # indices per row
        self.key_bits = 8 * problem.dtype.itemsize
        # A sort that reads the row itself, or starts from the survivors, can drop the losers among them.
        self.sorts_row = problem.sorted and not plan.sample_every and not plan.buckets
        self.room = plan.capacity if self.sorts_row or plan.buckets else problem.k
        self.steps = dict(_STEPS)

    def add(self, step: str, parts: int, places: tuple[int, int], own: dict[str, int], shared: int = 0) -> None:
        problem, (file, threads, blocks), name = self.problem, self.steps[step], f"large_k_{step}"
        macros: dict[str, int | str] = {"KERNEL": name, "STEP": step, "THREADS": threads}
        macros["BLOCKS"] = blocks * 3 // 4 if entry_bytes(problem) == 16 and blocks > 2 else blocks
        macros["READS_ROW"] = step in ("count", "move") and places[0] == _TENSORS
        kernel = source(
            problem, self.traced and step in ("guess", "gather", "select_alone"), f"large_k_{file}", name, **macros
        )
        settings = {
            "capacity": i64(self.plan.capacity),
            "room": i64(self.room),
            "index_bits": u32(index_bits(problem)),
            "parts": u32(parts),
            "source": u32(places[0]),
            "target": u32(places[1]),
            **{member: u32(value) for member, value in own.items()},
        }
        grid = ceil_div(problem.rows * problem.k, _ACROSS_TILE) if step == "across" else problem.rows * parts
        self.launches.append(_Launch(kernel, grid, threads, settings, shared))
        self.places.update(places)

    def final(self, free: int) -> int:
        """The last step's target: the outputs, or where `across` will find the winners."""
        return _TENSORS if self.problem.out_strides.axis == 1 else free

    def select(self, target: int | None) -> None:
        """Leave at most `room` entries above the threshold, and gather them into the target if there is one."""
        problem, plan = self.problem, self.plan
        spared_bits = (self.room - problem.k + 1).bit_length() - 1
        digits = ceil_div(self.key_bits + index_bits(problem) - spared_bits, SELECT_BITS)
        if self.room >= problem.n or (self.sorts_row and self.key_bits <= SORT_BITS):  # one pass needs no room
            digits = 0
        alone = plan.select_parts == 1 and digits > 0
        self.table = 0 if alone or not digits else 1 << SELECT_BITS
        if plan.sample_every or not alone:
            self.guess()
        places = (_TENSORS, target or _TENSORS)
        own = {"digit": 0, "filtered": plan.sample_every > 0, "gathers": target is not None}
        if alone:
            if problem.n <= WIDE_ROW:
                self.steps["select_alone"] = _Step("select", 256, 6)
            return self.add("select_alone", 1, places, own)
        for digit in range(digits):
            self.add("narrow", plan.select_parts, places, own | {"digit": digit})
        if target is not None:
            self.add("gather", plan.select_parts, places, own)

    def guess(self) -> None:
        problem, plan, places = self.problem, self.plan, (_TENSORS, _TENSORS)
        own = {"sample_every": plan.sample_every, "sample_rank": plan.sample_rank, "bins": self.table}
        if not plan.sample_every:
            return self.add("guess", 1, places, own)
        fetchers = _FETCHERS // problem.rows if problem.strides.axis == 1 else 0
        self.add("guess", 1 + fetchers, places, own, block_bytes(problem, GUESS_THREADS, GUESS_THREADS))
        self.add("filter", plan.parts, places, own)

    def sort_by_buckets(self, buckets: Buckets) -> int:
        self.steps["deal"] = self.steps["rank_buckets"] = _Step("buckets", buckets.threads, 1024 // buckets.threads)
        own = {
            "tiles": buckets.tiles,
            "bucket_size": buckets.size,
            "most_buckets": buckets.most,
            "sorted": self.problem.sorted,
        }
        target, shared = self.final(_SURVIVORS), shared_bytes(self.problem, buckets)
        self.add("deal", buckets.tiles, (_SURVIVORS, _SPARE), own, shared)
        self.add("rank_buckets", buckets.most, (_SPARE, target), own, shared)
        self.table = max(self.table, (buckets.most + 1) * buckets.tiles)
        return target

    def sort_by_digits(self, place: int) -> int:
        problem = self.problem
        key_shift = 4 * entry_bytes(problem)
        shifts = range(key_shift - (0 if self.sorts_row else index_bits(problem)), key_shift + self.key_bits, SORT_BITS)
        for shift in shifts:
            length = problem.n if place == _TENSORS else self.room
            chunks = max(min(self.plan.parts, ceil_div(length, _SORT_TILE)), ceil_div(length, MOST_PART))
            last, free = shift == shifts[-1], _SPARE if place == _SURVIVORS else _SURVIVORS
            places = (place, self.final(free) if last else free)
            own = {"shift": shift, "chunks": chunks, "last": last}
            self.add("count", chunks, places, own)
            if chunks > 1:
                self.add("add_parts", WARP, places, own)  # a warp per bin
            self.add("move", chunks, places, own)
            self.table, place = max(self.table, _BINS * chunks), places[1]
        return place


def program(problem: Problem, plan: LargeK, traced: bool) -> Program:
    launches = _Launches(problem, plan, traced)
    if plan.buckets:
        launches.select(_SURVIVORS)
        winners = launches.sort_by_buckets(plan.buckets)
    elif launches.sorts_row:
        launches.select(None)
        winners = launches.sort_by_digits(_TENSORS)
    elif problem.sorted:
        launches.select(_SPARE)
        winners = launches.sort_by_digits(_SPARE)
    else:
        launches.select(winners := launches.final(_SPARE))
    if winners != _TENSORS:
        launches.add("across", 1, (winners, _TENSORS), {})

    entry = entry_bytes(problem)
    per_row = (
        8 * entry,
        plan.capacity * entry * (_SURVIVORS in launches.places),
        launches.room * entry * (_SPARE in launches.places),
        launches.table * entry // 2,
    )
    (states, survivors, spare, table), scratch_bytes = lay_out_scratch(*(problem.rows * size for size in per_row))
    pointers = {
        "states": pointer(states),
        "survivors": pointer(survivors),
        "spare": pointer(spare),
        "table": pointer(table),
        "trace": pointer(trace_buffer(traced)),
    }
    stages = [
        stage(problem, launch.source, launch.grid, launch.threads, pointers | launch.settings, launch.shared_bytes)
        for launch in launches.launches
    ]
    return Program(stages, scratch_bytes)
