"""Times topklab and torch on this machine's CPU, one thread each, by processor time."""

import math
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import torch

import topklab
from topklab.lab.bench.host_times import host_records, run_of
from topklab.lab.bench.records import Record
from topklab.lab.bench.runs import Run
from topklab.lab.bench.workloads import Workload
from topklab.lab.studies.cpu import cases

# Cases run side by side on half of the cores. More would compete for memory bandwidth and for shared caches.
_MAX_PROCESSES = 8
_MIN_REPEATS = 3
_MIN_SECONDS = 0.2


def record(seed: int = 0) -> Run:
    """Measure every case. It takes a few minutes of processor time, and needs no GPU."""
    processes = max(1, min((os.cpu_count() or 1) // 2, _MAX_PROCESSES))
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        jobs = [
            pool.submit(_measure, regime, case, data, seed)
            for regime, own in cases.REGIMES.items()
            for case in own
            for data in case.data
        ]
        records = [record for job in jobs for record in job.result()]
    return run_of(records, torch.device("cpu"), seed)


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


def _measure(regime: str, case: cases.Case, data: str, seed: int) -> list[Record]:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    x = case.data[data](torch.randn(case.rows, case.n))
    options = dict(case.options)
    arguments = {"k": case.k} | options if case.function == "topk" else options
    calls = {module.__name__: partial(getattr(module, case.function), x, **arguments) for module in (topklab, torch)}
    workload = Workload(regime, case.rows, case.n, case.k, x.dtype)
    records = []
    for name, seconds in zip(calls, best_seconds(*calls.values()), strict=True):
        records += host_records(workload, case.label, name, "processor", [seconds * 1e6], distribution=data, **options)
    return records
