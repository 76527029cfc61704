"""The plan for more winners than a block can rank. Pure. Tuned on an H100, over rows of 2^13 to 2^26 normal values."""

from collections.abc import Iterator

from topklab.core.device import Device
from topklab.core.integers import ceil_div, clamp
from topklab.core.problem import Problem
from topklab.kernels.sieve.sampling import Guess, cheapest_guess
from topklab.kernels.sieve.shapes import (
    BUCKET_THREADS,
    GUESS_THREADS,
    MOST_PART,
    Buckets,
    LargeK,
    bucket_bytes,
    entry_bytes,
    most_buckets,
    most_capacity,
)


def plan(problem: Problem, device: Device) -> LargeK:
    guess = _guess(problem, problem.n // 8)
    wanted = bool(guess) or (problem.sorted and problem.dtype.itemsize > 1)
    return (wanted and _with_buckets(problem, device, guess)) or _with_digits(problem, device, guess)


def candidates(problem: Problem, device: Device) -> Iterator[LargeK]:
    """With and without a guess, and with either sort."""
    for guess in (_guess(problem, problem.n), None):
        yield from filter(None, (_with_buckets(problem, device, guess), _with_digits(problem, device, guess)))


def _affordable(problem: Problem) -> int:
    """Entries per row in both buffers, which with the row's state may take 4% of the input plus 7 times the output."""
    return (problem.input_bytes // 25 + 7 * problem.output_bytes) // problem.rows // entry_bytes(problem) - 1300


def _guess(problem: Problem, most_survivors: int) -> Guess | None:
    room, samples = _affordable(problem) - problem.k, clamp(problem.n // 4096, 1 << 14, 1 << 18)
    return cheapest_guess(problem.n, problem.k, GUESS_THREADS, min(room, most_survivors), samples, 4)


def _parts(problem: Problem, blocks: int, length: int) -> int:
    """Enough to fill the GPU, while each has 4096 of the length."""
    return max(min(blocks // problem.rows, ceil_div(length, 4096)), ceil_div(problem.n, MOST_PART))


def _selection(problem: Problem, device: Device, guess: Guess | None, capacity: int, buckets: Buckets | None) -> LargeK:
    parts = _parts(problem, device.sms * device.threads_per_sm // 256, problem.n)
    if guess is None:
        return LargeK(parts, _parts(problem, 3 * device.sms, problem.n), capacity, 0, 0, buckets)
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
    if bucket_bytes(problem) > device.shared_per_block:
        return None
    fits = most_capacity(problem, BUCKET_THREADS)
    size = fits * 5 // 16  # see SAMPLES_PER_BUCKET
    capacity = _capacity(problem, guess, min(_affordable(problem) * 15 // 32, most_buckets(problem) * size))
    if capacity < (guess.capacity if guess else problem.k) or capacity > most_buckets(problem) * size:
        return None
    tiles = max(ceil_div(capacity, fits), min(device.sms // problem.rows, ceil_div(capacity, BUCKET_THREADS)))
    return _selection(problem, device, guess, capacity, Buckets(tiles, size))
