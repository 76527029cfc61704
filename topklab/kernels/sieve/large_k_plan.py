"""The plan for more winners than a block can rank. Pure.

The boundaries come from timing every candidate on an H100, over a grid of 2^16 to 2^26 normal values in rows of 700
and more, with k from 0.4% to 95% of n.
"""

from collections.abc import Iterator

from topklab.core.device import Device
from topklab.core.integers import ceil_div, clamp
from topklab.core.problem import Problem
from topklab.kernels.sieve.sampling import Guess, cheapest_guess
from topklab.kernels.sieve.shapes import (
    GUESS_THREADS,
    MOST_PART,
    SAMPLES_PER_BUCKET,
    SECTOR_BYTES,
    WIDE_ROW,
    Buckets,
    LargeK,
    entry_bytes,
    most_capacity,
    shared_bytes,
)

_FEW_ENTRIES = 4096  # per SM. Up to here a sort's time goes by its launches, and buckets take the fewest.


def plan(problem: Problem, device: Device) -> LargeK:
    size = problem.dtype.itemsize
    # A survivor costs the filter as much as some tens of elements cost a pass of radix select, and wider keys take
    # more passes. A small input is cheaper to read again than to sample.
    small = problem.rows * problem.n < device.sms * _FEW_ENTRIES and size < 8
    far_apart = size * problem.strides.axis >= SECTOR_BYTES  # then every pass costs a sector per element
    share = 3 if far_apart else {1: 16, 2: 8, 4: 8, 8: 3}[size]
    guess = None if small or selects_sooner(problem, device) else _guess(problem, problem.n // share)
    few = problem.rows * (guess.capacity if guess else problem.k) <= device.sms * _FEW_ENTRIES
    if not problem.sorted:
        by_buckets = bool(guess) and few
    else:  # buckets cost about as much as three passes over digits
        by_buckets = bool(guess) or size > 2 or (size == 2 and (few or 5 * problem.k <= problem.n))
    if by_buckets and (chosen := _with_buckets(problem, device, guess)):
        return chosen
    if problem.sorted and guess:  # survivors are not in index order, so their indices' digits take passes too
        guess = _guess(problem, problem.n // (6 if size == 8 else 16))
    return _with_digits(problem, device, guess)


def selects_sooner(problem: Problem, device: Device) -> bool:
    """Whether a radix select by one block per row beats ranking on chip, though that could take the problem."""
    size = problem.dtype.itemsize
    share = 2 if problem.strides.axis != 1 else 8 if size == 1 else 4
    least = 600 if size in (1, 8) and problem.n >= 2048 else 1000
    many_winners = problem.k >= max(least, problem.n / share)
    return many_winners and not problem.sorted and problem.n <= WIDE_ROW and problem.rows >= 2 * device.sms


def candidates(problem: Problem, device: Device) -> Iterator[LargeK]:
    """With and without a guess, and with either sort."""
    for guess in (_guess(problem, problem.n), None):
        yield from filter(None, (_with_buckets(problem, device, guess), _with_digits(problem, device, guess)))


def _affordable(problem: Problem) -> int:
    """Entries per row in both buffers, which with the row's state may take 4% of the input plus 7 times the output."""
    return (problem.input_bytes // 25 + 7 * problem.output_bytes) // problem.rows // entry_bytes(problem) - 1300


def _guess(problem: Problem, most_survivors: int) -> Guess | None:
    room, samples = _affordable(problem) - problem.k, clamp(problem.n // 4096, 1 << 14, 1 << 18)
    return cheapest_guess(problem.n, problem.k, GUESS_THREADS, min(room, most_survivors, 1 << 30), samples, 4)


def _parts(problem: Problem, blocks: int, length: int) -> int:
    """Enough to fill the GPU, while each has 4096 of the length."""
    return max(min(blocks // problem.rows, ceil_div(length, 4096)), ceil_div(problem.n, MOST_PART))


def _selection(problem: Problem, device: Device, guess: Guess | None, capacity: int, buckets: Buckets | None) -> LargeK:
    parts = _parts(problem, device.sms * device.threads_per_sm // 256, problem.n)
    if guess is None:
        alone = problem.n <= WIDE_ROW and problem.strides.axis == 1
        select_parts = 1 if alone else _parts(problem, 3 * device.sms, problem.n)
        # Where the rows do not divide the SMs evenly, shorter parts even out the work.
        short = min(12 * device.sms // problem.rows, problem.n >> 15)
        return LargeK(max(parts, 2 * short), max(select_parts, short), capacity, 0, 0, buckets)
    # Blocks that find nothing to do still take time to start, so there are few, unless the survivors are many.
    select_parts = max(_parts(problem, 3 * device.sms, capacity), _parts(problem, device.sms, problem.n))
    return LargeK(parts, select_parts, capacity, guess.every, guess.rank, buckets)


def _capacity(problem: Problem, guess: Guess | None, most: int) -> int:
    """Room beyond a guess's needs helps on lumpy data, and room beyond k lets a radix select stop early."""
    return clamp((guess.capacity if guess else problem.k) * 5 // 4, problem.k, min(most, problem.n))


def _with_digits(problem: Problem, device: Device, guess: Guess | None) -> LargeK:
    most = _affordable(problem) - problem.k if guess else _affordable(problem) // 2
    return _selection(problem, device, guess, _capacity(problem, guess, most), None)


def _with_buckets(problem: Problem, device: Device, guess: Guess | None) -> LargeK | None:
    """The mean bucket is at most 5/16 of what a block holds: see SAMPLES_PER_BUCKET in large_k_buckets.cu."""
    # While SMs stand idle, larger blocks with smaller buckets end sooner.
    idle = problem.rows * problem.k * entry_bytes(problem) <= device.sms * 8192 and problem.k > 16384
    # Every block ranks the whole sample, so past 2^19 or so entries the radix sort is quicker.
    shapes = [(1024, 2)] * idle + [(512, 5)] + [(1024, 5)] * (entry_bytes(problem) == 16)
    for threads, sixteenths in shapes:
        fits = most_capacity(problem, threads)
        size = fits * sixteenths // 16
        capacity = _capacity(problem, guess, min(_affordable(problem) * 15 // 32, fits // SAMPLES_PER_BUCKET * size))
        buckets = _buckets_of(problem, device, capacity, threads, size)
        holds_all = (guess.capacity if guess else problem.k) <= capacity <= fits // SAMPLES_PER_BUCKET * size
        if holds_all and buckets.most < threads and shared_bytes(problem, buckets) <= device.shared_per_block:
            return _selection(problem, device, guess, capacity, buckets)
    return None


def _buckets_of(problem: Problem, device: Device, capacity: int, threads: int, size: int) -> Buckets:
    to_fill = min(device.sms // problem.rows, ceil_div(capacity, threads))
    # The winners end more than six standard deviations before the last bucket.
    most = min(ceil_div(capacity, size), problem.k * 5 // 4 // size + 7)
    return Buckets(threads, max(ceil_div(capacity, most_capacity(problem, threads)), to_fill), size, most)
