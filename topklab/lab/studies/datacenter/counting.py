"""How many atomic operations the values-only cascade issues, counted on the GPU."""

import functools
from pathlib import Path

import torch

from topklab.lab.published import cascade
from topklab.runtime.devices import device_of

COUNTERS = ("shared_atomics", "warp_atomics", "global_atomics")  # in the order of counting.cu
IMPROVED_COUNTER = "improved_shared_atomics"  # The recordings of release 0.1.0 lack it.


def source(address: int, most_threads: int) -> str:
    macros = f"#define COUNTS {address}ull\n#define MOST_THREADS {most_threads}\n"
    atomic = "const Key found = fetch_max<SCOPE>"
    counted = cascade.edited(atomic, f"count_atomic(SCOPE == cuda::thread_scope_block);\n    {atomic}")
    return macros + Path(__file__).with_suffix(".cu").read_text("utf-8") + counted


def count_atomics(x: torch.Tensor, k: int) -> dict[str, int]:
    """`COUNTERS` with only the sentinel corrected, and `IMPROVED_COUNTER` with all improvements, on one CUDA row."""
    improved = _count(x, k, cascade.IMPROVEMENTS)
    return _count(x, k, ()) | {IMPROVED_COUNTER: improved["shared_atomics"]}


def _count(x: torch.Tensor, k: int, improvements: tuple[str, ...]) -> dict[str, int]:
    counts = _counters(x.device).zero_()
    counting = source(counts.data_ptr(), counts.shape[1])
    cascade.run(x.view(-1), k, sentinel="lowest", improvements=improvements, source=counting)
    return dict(zip(COUNTERS, counts.sum(1).tolist(), strict=True))


@functools.cache
def _counters(where: torch.device) -> torch.Tensor:
    """Kept, since their address is compiled in. The grid is at most twice the threads that the GPU holds."""
    device = device_of(where)
    return torch.empty(len(COUNTERS), 2 * device.sms * device.threads_per_sm, dtype=torch.int32, device=where)
