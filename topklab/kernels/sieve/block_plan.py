"""The size of the block or cluster that streams through a row, and its sample and buffer. It needs no GPU."""

from topklab.core.device import PORTABLE_CLUSTER_BLOCKS, Device
from topklab.core.integers import clamp, next_power_of_two, previous_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.sieve import policy
from topklab.kernels.sieve.plan_types import Sieve
from topklab.kernels.sieve.sampling import Guess, cheapest_guess
from topklab.kernels.sieve.sizes import (
    BLOCK_SIZES,
    RESIDENT_THREADS,
    WARP_THREADS,
    block_bytes,
    entry_bytes,
    max_capacity,
)


def sieve_for_each_row(problem: Problem, device: Device, length: int, row_bytes: int) -> Sieve | None:
    """A block or cluster for each row, where a row is `length` elements or candidates that take `row_bytes` to read."""
    cluster = _cluster_size(problem, device, row_bytes)
    threads = max(
        WARP_THREADS,
        _threads_among_few_rows(problem, device, length, row_bytes, cluster),
        _threads_among_many_rows(problem, row_bytes),
    )
    return sieve_near_size(problem, device, length, threads, cluster)


def _cluster_size(problem: Problem, device: Device, row_bytes: int) -> int:
    if not device.has_clusters:
        return 1
    worth_a_block = row_bytes // policy.Block.MIN_CLUSTER_BYTES_PER_BLOCK
    largest = min(PORTABLE_CLUSTER_BLOCKS, device.largest_cluster)
    cluster = previous_power_of_two(min(largest, device.sms // problem.rows, worth_a_block))
    too_full = problem.rows * cluster > policy.Block.MAX_CLUSTER_FILL * device.sms
    return cluster // 2 if too_full and cluster > policy.Block.MAX_UNHALVED_CLUSTER else cluster


def _threads_among_few_rows(problem: Problem, device: Device, length: int, row_bytes: int, cluster: int) -> int:
    """As many as fill the GPU, while each has enough to do. With many rows, that is very few."""
    to_fill = previous_power_of_two(device.sms * RESIDENT_THREADS // (problem.rows * cluster))
    with_work = max(
        row_bytes // policy.Block.MIN_BYTES_PER_THREAD // cluster,
        length // policy.Block.MIN_ELEMENTS_PER_THREAD // cluster,
        min(length, policy.Block.THREADS_PER_WINNER * problem.k),
    )
    has_long_share = row_bytes // cluster > policy.Block.LONG_SHARE_BYTES
    max_threads = policy.Block.MAX_THREADS_FOR_LONG_SHARE if has_long_share else policy.Block.MAX_THREADS
    return min(to_fill, next_power_of_two(with_work), max_threads)


def _threads_among_many_rows(problem: Problem, row_bytes: int) -> int:
    """What a block should have even if the GPU is full without it."""
    wanted = policy.Block.THREADS_AMONG_MANY
    if row_bytes > policy.Block.MAX_BYTES_FOR_SMALL_BLOCK:
        wanted = clamp(problem.k, wanted, policy.Block.MAX_THREADS)
    return previous_power_of_two(min(wanted, row_bytes // policy.Block.BYTES_PER_THREAD_AMONG_MANY))


def sieve_near_size(problem: Problem, device: Device, length: int, wanted_threads: int, cluster: int) -> Sieve | None:
    """The first block that can hold the survivors: of the wanted size, else a larger one, else a smaller one."""
    larger = [threads for threads in BLOCK_SIZES if threads >= wanted_threads]
    smaller = [threads for threads in reversed(BLOCK_SIZES) if threads < wanted_threads]
    for threads in larger + smaller:
        if sieve := sieve_of_size(problem, device, length, threads, cluster):
            return sieve
    return None


def sieve_of_size(problem: Problem, device: Device, length: int, threads: int, cluster: int) -> Sieve | None:
    """The sample and the buffer with which blocks of this size select from `length` elements, if they can."""
    fits_in_memory = (device.shared_per_block - block_bytes(problem, threads, 0)) // entry_bytes(problem)
    largest = min(max_capacity(problem, threads), fits_in_memory)  # capacity
    if largest < max(threads, problem.k):
        return None

    unfiltered = None
    if length <= largest:
        unfiltered = Sieve(threads, capacity=max(length, problem.k), sample_every=0, sample_rank=0)
        short = max(policy.Buffer.UNFILTERED_PER_WINNER * problem.k, policy.Buffer.UNFILTERED_PER_THREAD * threads)
        if length <= short:
            return unfiltered

    guess = _guess(problem, device, length, threads, cluster, largest)
    if guess is None:
        return unfiltered
    if threads >= policy.Buffer.LARGE_BLOCK:
        min_bytes = threads * policy.Buffer.MIN_BYTES_PER_THREAD_IN_LARGE_BLOCK
    else:
        min_bytes = threads * policy.Buffer.MIN_BYTES_PER_THREAD
    capacity = min(largest, max(guess.capacity, min_bytes // entry_bytes(problem)))
    return Sieve(threads, capacity, guess.every, guess.rank, cluster)


def _guess(problem: Problem, device: Device, length: int, threads: int, cluster: int, capacity: int) -> Guess | None:
    """The cheapest guess whose survivors fit the capacity. If it can, it also leaves the L1 cache its share."""
    max_samples = length / policy.Buffer.MIN_SAMPLE_EVERY
    survivor_cost = policy.Buffer.SURVIVOR_COST if cluster == 1 else policy.Buffer.SURVIVOR_COST_IN_CLUSTER
    if problem.k <= policy.SMALL_K and threads >= policy.Buffer.LARGE_BLOCK:
        share_of_sm = (device.shared_per_sm - policy.Buffer.L1_BYTES) * threads // RESIDENT_THREADS
        for_entries = share_of_sm - block_bytes(problem, threads, 0) - policy.Buffer.RESERVED_BYTES_PER_BLOCK
        small_capacity = min(capacity, for_entries // entry_bytes(problem))
        if guess := cheapest_guess(length, problem.k, threads, small_capacity, max_samples, survivor_cost):
            return guess
    return cheapest_guess(length, problem.k, threads, capacity, max_samples, survivor_cost)
