"""What a small eager call and a first call cost. `python -m topklab.lab.overhead` prints them as a Markdown table."""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

from topklab.ops.topk.function import topk

CASES = ((1, 151936, 50), (128, 256, 8))  # sampling one token, and routing a small batch
_EAGER_ROWS = ("Host time per call", "Wall time per call, back to back", "One call and a synchronise")
_BURST, _REPEATS = 100, 31  # a burst is short enough never to fill the launch queue


def burst_microseconds(call: Callable[[], Any], calls: int = _BURST, repeats: int = _REPEATS) -> tuple[float, float]:
    """Median time per call until the host has queued a burst of them, and until the GPU has finished it."""
    samples = []
    for _ in range(repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        queued = time.perf_counter()
        torch.cuda.synchronize()
        samples.append((queued - start, time.perf_counter() - start))
    host, wall = (statistics.median(column) / calls * 1e6 for column in zip(*samples, strict=True))
    return host, wall


def _first_call_seconds(case: tuple[int, int, int], cache: str) -> float:
    os.environ.update(TOPKLAB_CACHE=cache, CUDA_CACHE_DISABLE="1")  # or NVRTC answers from a cache of its own
    rows, n, k = case
    x = torch.randn(rows, n, device="cuda")
    torch.cuda.synchronize()
    start = time.perf_counter()
    topk(x, k)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def _in_new_processes(cache: str) -> list[float]:
    """Forked, so this must run before the process uses CUDA."""
    with ProcessPoolExecutor(len(CASES), multiprocessing.get_context("fork")) as pool:
        return list(pool.map(_first_call_seconds, CASES, [cache] * len(CASES)))


def _eager_cells(rows: int, n: int, k: int) -> list[str]:
    x = torch.randn(rows, n, device="cuda")
    ours, theirs = (
        (*burst_microseconds(call), burst_microseconds(call, 1, 301)[1])
        for call in (lambda: topk(x, k), lambda: torch.topk(x, k))
    )
    return [f"{our:.1f} us (torch.topk: {their:.1f})" for our, their in zip(ours, theirs, strict=True)]


def table() -> str:
    with tempfile.TemporaryDirectory() as cache:
        compiling, loading = _in_new_processes(cache), _in_new_processes(cache)
    columns = [["float32", *_EAGER_ROWS, "First call, compiling", "First call, from the disk cache"]]
    for (rows, n, k), *firsts in zip(CASES, compiling, loading, strict=True):
        columns.append([f"{rows} x {n}, k={k}", *_eager_cells(rows, n, k), *(f"{first:.3f} s" for first in firsts)])
    header, *body = zip(*columns, strict=True)
    lines = (f"| {' | '.join(row)} |" for row in (header, ("---",) * len(header), *body))
    return "\n".join((f"On an {torch.cuda.get_device_name()}, with torch {torch.__version__}:", "", *lines))


if __name__ == "__main__":
    print(table())
