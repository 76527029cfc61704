"""How large a sample to take, and which of its entries to use as the bound. The device side is topklab/bound.cuh."""

import math
from typing import NamedTuple

RUN = 16  # neighbours that are sampled together
_TOO_HIGH_SIGMAS = 4.2  # on shuffled data, about one row in 100,000 gets a bound that fewer than k reach
_SURVIVOR_COST = 8  # ranking a survivor takes about as many instructions as sampling this many elements


class Guess(NamedTuple):
    every: int  # one run in this many is sampled
    rank: int  # the bound is the rank-th best of the threads' bests
    survivors: float  # expected
    spread: float  # their standard deviation


def guess_for(k: int, threads: int, every: int) -> Guess | None:
    """The lowest safe rank; None if the sample holds so many winners that most threads would see one."""
    winners = k / every  # in the sample
    hit = -math.expm1(-winners / threads)  # the chance that a thread sees one
    shuffled = threads * hit + _TOO_HIGH_SIGMAS * math.sqrt(threads * hit * (1 - hit)) + 3
    in_order = winners + RUN + 1  # a sorted row's winners meet in no thread, but come in whole runs
    rank = min(k, math.ceil(max(shuffled, in_order)))
    if rank > 0.7 * threads:
        return None
    sampled = -threads * math.log1p(-rank / threads)  # elements in the sample that reach the bound
    return Guess(every, rank, sampled * every, math.sqrt(threads * rank / (threads - rank)) * every)


def cheapest_guess(n: int, k: int, threads: int, capacity: int, sigmas: float, most_samples: float) -> Guess | None:
    """The least work in sampling plus ranking, with survivors that fit `capacity` up to `sigmas` above their mean."""
    best, least = None, math.inf
    every = math.ceil(n / most_samples) | 1
    while every * min(k, RUN) <= capacity and every * threads <= max(n, threads):
        guess = guess_for(k, threads, every)
        if guess and guess.survivors + sigmas * guess.spread <= capacity:
            cost = n / every + _SURVIVOR_COST * guess.survivors
            if cost >= least:
                break
            best, least = guess, cost
        every = (every + 1 + every // 6) | 1
    return best
