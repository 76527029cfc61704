"""From a BinnedRows plan to its launch."""

from typing import NamedTuple

from topklab.core.problem import Problem
from topklab.kernels.layout import trace_buffer
from topklab.kernels.sieve.plan_types import BinnedRows
from topklab.kernels.sieve.sizes import MAX_PART_LENGTH, binned_bytes, binned_index_bits, resident_threads
from topklab.kernels.sieve.stages import source, stage
from topklab.runtime.parameters import Address, pointer, u32
from topklab.runtime.program import Kernel

_MAX_BLOCKS_PER_SM = 32


class Share(NamedTuple):
    """The rows that a launch takes, if it is one of several tiers."""

    max_length: int = MAX_PART_LENGTH  # With a schedule, it also takes longer rows up to the border there.
    schedule: Address | None = None
    listed_blocks: int = 0  # If not 0, so many blocks take the schedule's listed rows in turn.
    overlaps: bool = False  # It runs beside the launch before it.


_ALL_ROWS = Share()


def kernel(problem: Problem, plan: BinnedRows, traced: bool, share: Share = _ALL_ROWS) -> Kernel:
    listed = share.listed_blocks > 0
    sieve = plan.stream
    code = source(
        problem,
        traced,
        "binned_rows",
        "binned_rows",
        THREADS=plan.threads,
        ITEMS_PER_THREAD=plan.each,
        MIN_BLOCKS_PER_SM=min(resident_threads(problem, plan, listed) // plan.threads, _MAX_BLOCKS_PER_SM),
        MERGES=False,
        SORTS=problem.sorted,
        CLUSTERED=plan.cluster > 1,
        STREAMS=sieve is not None,
        LISTED=listed,
    )
    can_prefetch = problem.inner == problem.strides.axis == 1 and not listed
    settings = {
        "trace": pointer(trace_buffer(traced)),
        "schedule": pointer(share.schedule),
        "index_bits": u32(binned_index_bits(problem, plan)),
        "log2_cluster_blocks": u32(plan.cluster.bit_length() - 1),
        "max_alone": u32(plan.max_alone),
        "prefetched_bytes": u32(plan.prefetched_bytes if can_prefetch else 0),
        "max_length": u32(share.max_length),
        "overlaps": u32(share.overlaps),
        "capacity": u32(sieve.capacity if sieve else 0),
        "sample_every": u32(sieve.sample_every if sieve else 0),
        "sample_rank": u32(sieve.sample_rank if sieve else 0),
    }
    grid = share.listed_blocks or problem.rows * plan.cluster
    return stage(problem, code, grid, plan.threads, settings, binned_bytes(problem, plan), plan.cluster)


def in_rounds(problem: Problem, plan: BinnedRows, traced: bool) -> Kernel:
    """The launch of binned_rounds.cu, for a plan with more than one round."""
    code = source(
        problem,
        traced,
        "binned_rounds",
        "binned_rounds",
        THREADS=plan.threads,
        ITEMS_PER_THREAD=plan.each,
        MIN_BLOCKS_PER_SM=resident_threads(problem, plan) // plan.threads,
        MERGES=False,
        SORTS=True,
        CLUSTERED=False,
    )
    can_prefetch = problem.strides.axis == 1
    settings = {
        "trace": pointer(trace_buffer(traced)),
        "index_bits": u32(binned_index_bits(problem, plan)),
        "log2_copies": u32(plan.copies.bit_length() - 1),
        "rounds": u32(plan.rounds),
        "prefetched_bytes": u32(plan.prefetched_bytes if can_prefetch else 0),
    }
    return stage(problem, code, problem.rows * plan.copies, plan.threads, settings, binned_bytes(problem, plan))
