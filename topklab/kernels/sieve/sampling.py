"""How large a sample to take, and which of its entries to use as the bound. The device side is topklab/bound.cuh."""

import math
from typing import NamedTuple

from topklab.core.integers import clamp

RUN = 16  # neighbours that are sampled together
MOST_STEP = 1 << 26  # between a thread's samples, so that its positions fit in 32 bits
_SIGMAS = 4.2  # on shuffled data, a guess fails in about one row in 50,000


class Guess(NamedTuple):
    every: int  # one run in this many is sampled
    rank: int  # the bound is the rank-th best of the threads' bests
    survivors: float  # expected
    capacity: int  # what they very seldom exceed


def guess_for(k: int, threads: int, every: int) -> Guess | None:
    """The lowest safe rank; None if the sample holds so many winners that most threads would see one."""
    winners = k / every  # in the sample
    hit = -math.expm1(-winners / threads)  # the chance that a thread sees one
    shuffled = threads * hit + _SIGMAS * math.sqrt(threads * hit * (1 - hit)) + 3
    in_order = winners + RUN + 1  # a sorted row's winners meet in no thread, but come in whole runs
    rank = min(k, math.ceil(max(shuffled, in_order)))
    if rank > 0.7 * threads:
        return None
    sampled = -threads * math.log1p(-rank / threads)  # elements in the sample that reach the bound
    most = max(sampled + _SIGMAS * math.sqrt(threads * rank / (threads - rank)) + 6, rank + RUN)
    return Guess(every, rank, sampled * every, math.ceil(most * every))


def cheapest_guess(
    n: int, k: int, threads: int, capacity: int, most_samples: float, survivor_cost: int
) -> Guess | None:
    """The least work in sampling plus ranking, among the guesses whose survivors fit `capacity`.

    Keeping and ranking a survivor counts as much as sampling `survivor_cost` elements.
    """
    best, least = None, math.inf
    every = math.ceil(n / most_samples) | 1
    while every * RUN <= capacity and every * threads <= clamp(n, threads, MOST_STEP):
        guess = guess_for(k, threads, every)
        if guess and guess.capacity <= capacity:
            cost = n / every + survivor_cost * guess.survivors
            if cost >= least:
                break
            best, least = guess, cost
        every = (every + 1 + every // 6) | 1
    return best
