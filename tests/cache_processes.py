"""Run as a script: real processes on the kernel cache in TOPKLAB_CACHE. Prints how many kernels each one built.

They are forked from this one, before it touches CUDA, so that torch is imported once.
"""

import json
import multiprocessing
import resource
import sys
import warnings
from unittest import mock

import torch

import topklab
from tests.inputs import make
from tests.oracle import check
from topklab.runtime.cache import cache_dir
from topklab.runtime.nvrtc import CudaSource

FORK = multiprocessing.get_context("fork")


def work(barrier, results, can_write):
    if not can_write:  # permissions alone would not stop root
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    x = make("normal", (5, 8))
    with (
        mock.patch.object(CudaSource, "build", autospec=True, side_effect=CudaSource.build) as build,
        warnings.catch_warnings(record=True) as caught,
    ):
        barrier.wait(60)
        check(None, x.cuda(), 2) if sys.argv[1] == "cuda" else topklab.warmup(x, 2)
    results.put((build.call_count, any("TOPKLAB_CACHE" in str(warning.message) for warning in caught)))


def at_once(count, can_write=True):
    barrier, results = FORK.Barrier(count), FORK.SimpleQueue()
    processes = [FORK.Process(target=work, args=(barrier, results, can_write)) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * count
    built, warned = zip(*(results.get() for _ in processes), strict=True)
    return {"built": sum(built), "warned": any(warned), "files": len(entries())}


def entries():
    return [path for path in cache_dir().rglob("*") if path.is_file()]


if __name__ == "__main__":
    torch.set_num_threads(1)
    seen = {"cold": at_once(3), "warm and read-only": at_once(3, can_write=False)}
    for path in entries():
        path.write_bytes(path.read_bytes()[:-100])
    seen |= {"damaged and read-only": at_once(1, can_write=False), "damaged": at_once(1), "mended": at_once(1)}
    print(json.dumps(seen))
