"""The planner for BinnedRows on rows of full length. It needs no GPU. Its numbers are in binned_policy.py."""

from collections.abc import Iterator

from topklab.core.device import PORTABLE_CLUSTER_BLOCKS, Device
from topklab.core.integers import ceil_div, clamp, next_power_of_two, previous_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.sieve.binned_policy import FewRows, ManyRows
from topklab.kernels.sieve.plan_types import BinnedRows
from topklab.kernels.sieve.sizes import BLOCK_SIZES, binned_fits, max_capacity, max_items_per_thread, sorted_at_once


def plan(problem: Problem, device: Device) -> BinnedRows | None:
    """None if another family is quicker, or if a cluster cannot hold the row or one block the winners."""
    if problem.strides.axis != 1:
        return None
    if few := for_few_rows(problem, device):
        sort_is_slow = problem.sorted and few.cluster > PORTABLE_CLUSTER_BLOCKS and problem.k > FewRows.MAX_SORTED_K
        return None if sort_is_slow or problem.k < _least_k_among_few(problem, device, few) else few
    if problem.n > ManyRows.MAX_LENGTH or problem.k < _least_k_among_many(problem, device):
        return None
    return for_many_rows(problem, device, problem.n)


def whatever_the_k(problem: Problem, device: Device) -> BinnedRows | None:
    """For few unsorted rows without ties, counting is the quickest way even where `plan` prefers a bound."""
    return for_few_rows(problem, device) if problem.strides.axis == 1 else None


def beats_short_rows(problem: Problem, device: Device) -> bool:
    """Whether the winners are so many that counting is quicker than the sorting network of ShortRows."""
    if problem.strides.axis != 1 or problem.ragged or problem.n <= ManyRows.MAX_ALWAYS_SHORT:
        return False
    if problem.rows <= device.sms:
        return problem.k >= FewRows.LEAST_K_OVER_SHORT_ROWS[problem.sorted]
    has_large_share = problem.n <= ManyRows.MAX_ELEMENTS_PER_WINNER[problem.sorted] * problem.k
    return has_large_share and problem.k >= ManyRows.LEAST_K_OVER_SHORT_ROWS[problem.sorted]


def in_place_of_large_k(problem: Problem, device: Device) -> BinnedRows | None:
    """For more winners than the survivors of a guess leave room for."""
    if problem.strides.axis != 1 or for_few_rows(problem, device):  # `plan` has already weighed few rows.
        return None
    if problem.n > ManyRows.MAX_BLOCKS_OVER_LARGE_K * ManyRows.MAX_THREADS * max_items_per_thread(problem):
        return None
    return for_many_rows(problem, device, problem.n)


def candidates(problem: Problem, device: Device) -> Iterator[BinnedRows]:
    """The plans for few rows and for many, and those with half and twice their threads."""
    for usual in filter(None, (for_few_rows(problem, device), for_many_rows(problem, device, problem.n))):
        prefetches = usual.prefetched_bytes > 0
        for threads in (usual.threads, usual.threads // 2, usual.threads * 2):
            if other := _of_size(problem, device, problem.n, threads, usual.cluster, prefetches):
                yield other


def _least_k_among_few(problem: Problem, device: Device, plan: BinnedRows) -> int:
    has_no_room_for_clusters = 2 * problem.rows > device.sms
    if problem.n <= FewRows.SHORT_LENGTH or has_no_room_for_clusters or problem.dtype.itemsize == 8:
        return FewRows.LEAST_K_IF_BOUND_IS_SLOW
    is_full = plan.cluster > 1 and plan.threads * plan.each >= FewRows.MAX_PER_BLOCK
    if is_full and (problem.sorted or problem.dtype.itemsize == 1):
        return FewRows.LEAST_K_IF_FULL
    return FewRows.LEAST_K[problem.sorted]


def _least_k_among_many(problem: Problem, device: Device) -> int:
    least_k = ManyRows.LEAST_K_AT_1024[problem.dtype.itemsize][problem.sorted] * problem.n**2 >> 20
    if problem.dtype.itemsize >= 4 and problem.n <= ManyRows.MAX_THREADS * max_items_per_thread(problem):
        least_k = min(least_k, ManyRows.LEAST_K_IN_ONE_BLOCK)
    is_small = problem.rows > device.sms and problem.rows * problem.n <= device.sms * FewRows.MAX_PER_BLOCK
    is_short_and_wide = problem.n <= FewRows.SHORT_LENGTH and problem.dtype.itemsize == 8
    return min(least_k, FewRows.LEAST_K_IF_BOUND_IS_SLOW) if is_small or is_short_and_wide else least_k


def for_few_rows(problem: Problem, device: Device) -> BinnedRows | None:
    """The plan that ends soonest if every block has an SM to itself. None if the rows are too many for that."""
    if problem.rows > device.sms:
        return None
    cluster = _cluster_among_few(problem, device)
    per_block = ceil_div(problem.n, cluster)
    if per_block > FewRows.MAX_PER_BLOCK * 4 // max(problem.dtype.itemsize, 4):
        return None
    wanted = max(FewRows.MIN_THREADS, 2 * FewRows.MIN_THREADS if per_block > FewRows.MAX_FOR_MIN_THREADS else 0)
    if problem.sorted or cluster == 1:
        for_winners = next_power_of_two(ceil_div(problem.k, FewRows.WINNERS_PER_THREAD[problem.sorted, cluster > 1]))
        wanted = clamp(for_winners, wanted, BLOCK_SIZES[-1] if problem.sorted else max(wanted, 512))
    plans = (
        _of_size(problem, device, problem.n, threads, cluster, True) for threads in BLOCK_SIZES if threads >= wanted
    )
    return next(filter(None, plans), None)


def _cluster_among_few(problem: Problem, device: Device) -> int:
    largest = device.largest_cluster
    if problem.rows > FewRows.MAX_ROWS_FOR_LARGEST_CLUSTER:
        largest = min(largest, PORTABLE_CLUSTER_BLOCKS)
    idle_sms = device.sms // problem.rows
    if idle_sms >= 4:
        idle_sms = int(idle_sms * FewRows.MAX_CLUSTER_FILL)
    cluster = previous_power_of_two(min(largest, idle_sms, problem.n // FewRows.MIN_PER_BLOCK))
    has_many_winners = not problem.sorted and problem.k >= FewRows.MANY_WINNERS
    if problem.n <= FewRows.MAX_ALONE[has_many_winners] or (cluster == 2 and problem.n <= FewRows.MAX_PER_BLOCK):
        return 1
    return cluster


def for_many_rows(problem: Problem, device: Device, length: int) -> BinnedRows | None:
    """The smallest block that holds so many elements, since a thread's fixed costs are then spread over the most."""
    most = max_items_per_thread(problem)
    threads = next_power_of_two(ceil_div(length, most))
    if problem.sorted and problem.k > ManyRows.WINNERS_PER_THREAD * threads and length > threads * most // 2:
        threads = max(threads, min(2 * threads, ManyRows.MAX_THREADS_FOR_SORT))
    for size in BLOCK_SIZES:
        if size >= min(threads, ManyRows.MAX_THREADS):
            is_largest = size >= ManyRows.MAX_THREADS
            cluster = next_power_of_two(ceil_div(length, size * most)) if is_largest else 1
            if cluster <= device.largest_cluster and (found := _of_size(problem, device, length, size, cluster)):
                return found
    return None


def _of_size(
    problem: Problem, device: Device, length: int, threads: int, cluster: int, prefetches: bool = False
) -> BinnedRows | None:
    """A thread skips the items that lie past the row's end, so few sizes of kernel serve all lengths."""
    each = max(ManyRows.MIN_ITEMS, next_power_of_two(ceil_div(length, threads * cluster)))
    prefetched_bytes = min(threads * each * problem.dtype.itemsize, FewRows.MAX_PREFETCHED_BYTES) if prefetches else 0
    plan = BinnedRows(threads, each, cluster, prefetched_bytes=prefetched_bytes)
    return plan if each <= max_items_per_thread(problem) and has_room(problem, device, plan) else None


def has_room(problem: Problem, device: Device, plan: BinnedRows) -> bool:
    """Whether a block has room for the winners."""
    can_sort = not problem.sorted or sorted_at_once(problem, plan) <= max_capacity(problem, plan.threads)
    return can_sort and binned_fits(problem, plan, device.shared_per_block)
