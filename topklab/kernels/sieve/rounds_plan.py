"""The planner for BinnedRows that sort in rounds. It needs no GPU. Its numbers are in binned_policy.py."""

from collections.abc import Iterator

from topklab.core.device import Device
from topklab.core.integers import ceil_div, previous_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.sieve.binned_plan import has_room
from topklab.kernels.sieve.binned_policy import FewRows, Rounds
from topklab.kernels.sieve.plan_types import BinnedRows
from topklab.kernels.sieve.sizes import max_capacity, max_in_cut, max_items_per_thread

_PREFETCH_ALIGNMENT = 16


def plan(problem: Problem, device: Device) -> BinnedRows | None:
    """None if one sort or another family is quicker, or if one block cannot hold the row."""
    copies = _copies(problem, device)
    if copies > 1 and problem.k >= Rounds.LEAST_K_IN_COPIES and problem.n <= Rounds.MAX_LENGTH_IN_COPIES:
        return _to_use_idle_sms(problem, device, copies)
    if problem.n <= Rounds.MAX_LENGTH_OVER_LARGE_K[problem.dtype.itemsize]:
        return _to_make_room(problem, device, copies)
    return None


def _to_use_idle_sms(problem: Problem, device: Device, copies: int) -> BinnedRows | None:
    """Copies of each row share its sort, even if one block could do it alone."""
    has_small_shares = problem.k <= copies * Rounds.MAX_SHARE_OF_SMALL_BLOCK
    small = _of_size(problem, device, Rounds.SMALL_BLOCK, copies) if has_small_shares else None
    return small or _of_size(problem, device, Rounds.LARGE_BLOCK, copies)


def _to_make_room(problem: Problem, device: Device, copies: int) -> BinnedRows | None:
    """For more winners than a block sorts at once. With many rows, small blocks are better if they need few rounds."""
    needs_rounds = problem.k > max_capacity(problem, Rounds.LARGE_BLOCK)
    if problem.rows > device.sms and problem.k > max_capacity(problem, Rounds.SMALL_BLOCK):
        small = _of_size(problem, device, Rounds.SMALL_BLOCK, copies)
        max_rounds = Rounds.MAX_ROUNDS_OF_SMALL_BLOCK if needs_rounds else Rounds.MAX_ROUNDS_OVER_ONE_SORT
        if small and small.rounds <= max_rounds:
            return small
    return _of_size(problem, device, Rounds.LARGE_BLOCK, copies) if needs_rounds else None


def candidates(problem: Problem, device: Device) -> Iterator[BinnedRows]:
    """Both sizes of block, whether or not `plan` would choose rounds."""
    sizes = (Rounds.SMALL_BLOCK, Rounds.LARGE_BLOCK)
    return filter(None, (_of_size(problem, device, threads, _copies(problem, device)) for threads in sizes))


def _copies(problem: Problem, device: Device) -> int:
    """The most copies of a row that each get an SM to themselves and enough winners to sort."""
    most = min(device.sms // problem.rows, problem.k // Rounds.MIN_SHARE, Rounds.MAX_COPIES)
    return previous_power_of_two(most)


def _of_size(problem: Problem, device: Device, threads: int, copies: int) -> BinnedRows | None:
    """The plan with the fewest rounds for such blocks. None if one round is enough, or if they cannot hold the row."""
    # A thread skips the items past the row's end, so two kernels serve all lengths.
    each = Rounds.FEW_ITEMS if problem.n <= threads * Rounds.FEW_ITEMS else max_items_per_thread(problem)
    if not problem.sorted or problem.ragged or problem.strides.axis != 1 or problem.n > threads * each:
        return None
    largest_share = max_capacity(problem, threads) - max_in_cut(threads)
    rounds = copies * ceil_div(problem.k, copies * largest_share)
    prefetched_bytes = _prefetched_bytes(problem, copies) if problem.rows <= device.sms else 0
    chosen = BinnedRows(threads, each, prefetched_bytes=prefetched_bytes, rounds=rounds, copies=copies)
    return chosen if rounds > 1 and has_room(problem, device, chosen) else None


def _prefetched_bytes(problem: Problem, copies: int) -> int:
    """The copies of a row together fetch it once."""
    pieces = ceil_div(problem.n * problem.dtype.itemsize, copies * _PREFETCH_ALIGNMENT)
    return min(pieces * _PREFETCH_ALIGNMENT, FewRows.MAX_PREFETCHED_BYTES)
