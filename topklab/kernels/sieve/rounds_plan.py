"""The planner for BinnedRows that sort in rounds. It needs no GPU. Its numbers are in binned_policy.py."""


from topklab.core.device import Device
from topklab.core.integers import ceil_div, next_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.sieve.binned_policy import FewRows, ManyRows
from topklab.kernels.sieve.plan_types import BinnedRows
from topklab.kernels.sieve.sizes import BLOCK_SIZES, binned_fits, max_capacity, max_in_cut, max_items_per_thread


def of_size(problem: Problem, device: Device, threads: int, copies: int, more_rounds: int = 0) -> BinnedRows | None:
    """The plan with the fewest rounds that such blocks can do with. None if that is one, or if they are too small."""
    each = max(ManyRows.MIN_ITEMS, next_power_of_two(ceil_div(problem.n, threads)))
    if threads not in BLOCK_SIZES or each > max_items_per_thread(problem):
        return None
    in_cut = max_in_cut(BinnedRows(threads, each))
    rounds = copies * (ceil_div(problem.k, copies * (max_capacity(problem, threads) - in_cut)) + more_rounds)
    share_bytes = 16 * ceil_div(problem.n * problem.dtype.itemsize, 16 * copies)
    prefetched_bytes = min(share_bytes, FewRows.MAX_PREFETCHED_BYTES) if problem.rows * copies <= device.sms else 0
    plan = BinnedRows(threads, each, prefetched_bytes=prefetched_bytes, rounds=rounds, copies=copies)
    return plan if 1 < rounds <= problem.k // in_cut and binned_fits(problem, plan, device.shared_per_block) else None
