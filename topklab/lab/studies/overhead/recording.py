"""Measures what a small eager call and a first call cost on this machine."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import torch

from topklab.lab.bench.timing import burst_microseconds
from topklab.lab.studies.overhead.cases import CASES
from topklab.ops.topk.function import topk

_SINGLE_CALLS = 301  # samples of one call and a synchronise


class EagerTimes(NamedTuple):
    """Median microseconds per call."""

    host: float  # until the host has queued it, in a burst of calls
    wall: float  # until the GPU has finished it, in a burst of calls
    alone: float  # until the GPU has finished it, for a single call


class Overhead(NamedTuple):
    case: tuple[int, int, int]
    topklab: EagerTimes
    torch: EagerTimes
    compiling_s: float  # a process's first call, with an empty cache
    loading_s: float  # a process's first call, with the kernel in the disk cache


def record() -> list[Overhead]:
    """Measure every case. It forks, so the process must not have used CUDA yet."""
    with tempfile.TemporaryDirectory() as cache:
        compiling = _first_calls_in_new_processes(cache)
        loading = _first_calls_in_new_processes(cache)
    return [_measure(*one) for one in zip(CASES, compiling, loading, strict=True)]


def _first_call_seconds(case: tuple[int, int, int], cache: str) -> float:
    os.environ.update(TOPKLAB_CACHE=cache, CUDA_CACHE_DISABLE="1")  # or NVRTC answers from a cache of its own
    rows, n, k = case
    x = torch.randn(rows, n, device="cuda")
    torch.cuda.synchronize()
    start = time.perf_counter()
    topk(x, k)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def _first_calls_in_new_processes(cache: str) -> list[float]:
    with ProcessPoolExecutor(len(CASES), multiprocessing.get_context("fork")) as pool:
        return list(pool.map(_first_call_seconds, CASES, [cache] * len(CASES)))


def _measure(case: tuple[int, int, int], compiling_s: float, loading_s: float) -> Overhead:
    rows, n, k = case
    x = torch.randn(rows, n, device="cuda")
    ours = _eager_times(lambda: topk(x, k))
    theirs = _eager_times(lambda: torch.topk(x, k))
    return Overhead(case, ours, theirs, compiling_s, loading_s)


def _eager_times(call: Callable[[], Any]) -> EagerTimes:
    host, wall = burst_microseconds(call)
    _, alone = burst_microseconds(call, calls=1, repeats=_SINGLE_CALLS)
    return EagerTimes(host, wall, alone)
