"""Schedules for the stepper: who takes the next step."""

import bisect
import random
from collections.abc import Callable, Iterable, Sequence

# From the threads that can step, in ascending order, and the one that stepped last (at first -1), to the next one.
Schedule = Callable[[Sequence[int], int], int]


def lockstep(runnable: Sequence[int], last: int) -> int:
    """Every thread takes one step in turn: the most contention."""
    return runnable[bisect.bisect(runnable, last) % len(runnable)]


def sequential(runnable: Sequence[int], last: int) -> int:
    """The lowest thread runs for as long as it can."""
    return runnable[0]


def shuffled(seed: int) -> Schedule:
    """Any thread, at random."""
    generator = random.Random(seed)
    return lambda runnable, last: generator.choice(runnable)


def scripted(threads: Iterable[int], then: Schedule = lockstep) -> Schedule:
    """These threads in this order, then another schedule."""
    script = iter(threads)

    def schedule(runnable: Sequence[int], last: int) -> int:
        thread = next(script, None)
        return then(runnable, last) if thread is None else thread

    return schedule


# What a plan can name, each made from the plan's seed.
SCHEDULES: dict[str, Callable[[int], Schedule]] = {
    "lockstep": lambda seed: lockstep,
    "sequential": lambda seed: sequential,
    "shuffled": shuffled,
}
