"""Planning and launching the ladder's kernels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from topklab.core.device import Device
from topklab.core.integers import clamp
from topklab.core.problem import Problem
from topklab.kernels.layout import TENSORS, layout_of
from topklab.kernels.sieve.sampling import guess_for
from topklab.kernels.variant import Refusal
from topklab.runtime.nvrtc import CudaSource
from topklab.runtime.parameters import pointer, u32
from topklab.runtime.program import Kernel, Program, lay_out_scratch

KERNELS = Path(__file__).with_name("kernels")
SPLIT = "split"  # The one kernel that shares a row among blocks, and so needs a second launch.

THREADS = 512  # With more, the buffers would not fit in the shared memory of every supported GPU.
SHARED_BYTES = 182 * THREADS  # common.cuh checks that this is enough.
CAPACITY = 8 * THREADS  # as in common.cuh
MAX_K = THREADS // 2  # A guess is one of the threads' bests, so k must be well below their number.
MAX_N = 1 << 30  # of a Filter

_ENTRY_BYTES = 8
_BLOCKS_PER_SM = 2  # as many as fit in an H100's shared memory
_SAMPLES_PER_THREAD = 8  # as many as a Sample loads at once
_MAX_SAMPLE_EVERY = 63  # A sparser sample would often leave more survivors than the buffer holds.
# A shorter part is not worth its sample and its ranking. Parts are rounded up to 128 elements, which shortens the last
# one. With this length and at most _MAX_PARTS parts, it still has more than MAX_K elements.
_MIN_PART = 1 << 14
_MAX_PARTS = 64


@dataclass(frozen=True)
class LadderPlan:
    parts: int  # of a row
    sample_every: int
    sample_rank: int


def plan(kernel: str, problem: Problem, device: Device) -> LadderPlan | Refusal:
    if problem.k > MAX_K or problem.n > MAX_N:
        return Refusal(f"it takes k up to {MAX_K} and n up to {MAX_N:,}")
    if problem.strides.axis != 1 and problem.n > 1:
        return Refusal("it reads only contiguous rows")
    max_parts = min(problem.n // _MIN_PART, CAPACITY // problem.k, _MAX_PARTS) if kernel == SPLIT else 1
    parts = max(1, min(_BLOCKS_PER_SM * device.sms // problem.rows, max_parts))
    # It is odd, so that a pattern whose period is a power of two cannot stay out of the sample.
    every = clamp(problem.n // parts // (THREADS * _SAMPLES_PER_THREAD), 1, _MAX_SAMPLE_EVERY) | 1
    guess = guess_for(problem.k, THREADS, every)
    assert guess, "a k of at most half the threads always has a guess"
    return LadderPlan(parts, every, guess.rank)


def validate(kernel: str, problem: Problem, given: Any, device: Device) -> Refusal | None:
    own = plan(kernel, problem, device)
    if isinstance(own, Refusal):
        return own
    return None if given == own else Refusal("a kernel of the ladder takes no plan but its own")


def program(kernel: str, problem: Problem, plan: LadderPlan, traced: bool) -> Program:
    blocks = problem.rows * plan.parts
    (candidates,), scratch_bytes = lay_out_scratch(blocks * problem.k * _ENTRY_BYTES if kernel == SPLIT else 0)
    settings = {
        "candidates": pointer(candidates if scratch_bytes else None),
        "parts": u32(plan.parts),
        "sample_every": u32(plan.sample_every),
        "sample_rank": u32(plan.sample_rank),
    }

    def launch(name: str, grid: int) -> Kernel:
        source = CudaSource.of(KERNELS / f"{name}.cu", name, BLOCK_THREADS=THREADS, SHARED_BYTES=SHARED_BYTES)
        return Kernel(source, grid, THREADS, (TENSORS, layout_of(problem), settings), SHARED_BYTES)

    merge = [launch("merge", problem.rows)] if kernel == SPLIT else []
    return Program([launch(kernel, blocks), *merge], scratch_bytes)
