"""The loop that checks results and then times them. `bench`, `autotune`, `measure` and the sweeps all run through it.

A caller prepares an `Entry` for each contestant, fills the inputs, and calls `check_then_time`. A wrong result gets
no time, so no table can show a speed that was bought with a wrong answer.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from topklab.core.keys import bits_of
from topklab.lab.bench import timing
from topklab.lab.bench.contestants import Contestant
from topklab.lab.bench.peers.errors import MissingPeerError
from topklab.lab.bench.workloads import Call, Result, Workload
from topklab.lab.check.judge import Judge

MAX_SAMPLES = 15  # of one entry, unless the caller asks for another number


class Outcome(NamedTuple):
    """How one entry fared on one input. Only an `ok` outcome has times."""

    status: str = "ok"  # or `wrong`, `failed`, `unsupported`, or `missing` for a peer that is not built or installed
    detail: str = ""  # the reason for any other status than `ok`
    microseconds: Sequence[float] = ()

    @classmethod
    def of_error(cls, error: Exception) -> "Outcome":
        if isinstance(error, MissingPeerError):
            return cls("missing", str(error))
        if isinstance(error, NotImplementedError):
            return cls("unsupported", str(error))
        return cls("failed", str(error) or type(error).__name__)


class Entry(NamedTuple):
    """A call that is ready to be checked and timed, and what its result is held to."""

    timer: timing.Timer | Outcome  # an Outcome says why no timer could be made
    sorted: bool
    whole_contract: bool
    implementation: str = ""  # what runs, for the reader of the results
    may_write_input: bool = False  # a user's function might
    ignored_bits: int = 0  # the lowest of each value, for a peer that is inexact by design


def enter(
    contestant: Contestant,
    workload: Workload,
    sorted: bool,
    x: torch.Tensor,
    make_timer: Callable[[Call], timing.Timer],
) -> Entry:
    """Prepare a contestant for inputs like x. If it refuses or fails, its entry says so and the others can go on."""
    timer: timing.Timer | Outcome
    implementation = ""
    try:
        call, implementation = contestant.prepare(workload, sorted, x)
        timer = make_timer(call)
    except torch.OutOfMemoryError:  # the case is too large, which is no fault of this contestant
        raise
    except Exception as error:
        timer = Outcome.of_error(error)
    may_write_input, ignored_bits = contestant.role == "own", contestant.ignored_bits(workload)
    return Entry(timer, sorted, contestant.whole_contract, implementation, may_write_input, ignored_bits)


def check_then_time(
    entries: Sequence[Entry],
    judge: Judge,
    budget_s: float,
    max_samples: int | None = None,
    undo_writes: Callable[[], bool] = lambda: False,
) -> list[Outcome]:
    """Check every entry on what its inputs hold now, then time the right ones. Gives an outcome for each, in order.

    Args:
        judge: made for the last input of every timer, since that is the one whose result a timer keeps.
        budget_s: an entry gets no more samples once they have taken this long, but it always gets a few.
        undo_writes: called after an entry that may write to its input. It restores the inputs if they have changed,
            and returns whether they had. Otherwise the entries after it would be blamed for wrong results.
    """
    outcomes = []
    passed: dict[int, timing.Timer] = {}
    for number, entry in enumerate(entries):
        if isinstance(entry.timer, Outcome):
            outcomes.append(entry.timer)
            continue
        outcome = _check(entry, entry.timer, judge)
        if entry.may_write_input and undo_writes():
            outcome = Outcome("wrong", "it wrote to x")
        if outcome.status == "ok":
            passed[number] = entry.timer
        outcomes.append(outcome)

    samples = timing.samples_in_turn([*passed.values()], max_samples or MAX_SAMPLES, budget_s)
    for number, microseconds in zip(passed, samples, strict=True):
        outcomes[number] = Outcome(microseconds=microseconds)
    return outcomes


def _check(entry: Entry, timer: timing.Timer, judge: Judge) -> Outcome:
    try:
        timer.sample()  # the inputs may have been refilled since the timer last ran, so its result is stale
        if timer.result is None:  # the floor selects nothing
            return Outcome()
        if entry.ignored_bits:
            fault = _fault_in_leading_bits(timer.result, entry, judge)
        else:
            fault = judge.fault(timer.result, entry.sorted, entry.whole_contract)
    except (torch.OutOfMemoryError, torch.AcceleratorError):  # no later entry could be trusted either
        raise
    except Exception as error:
        return Outcome.of_error(error)
    return Outcome("wrong", fault) if fault else Outcome()


def _fault_in_leading_bits(result: Result, entry: Entry, judge: Judge) -> str | None:
    """Whether the indices are those of a top k, once the ignored bits of every value are cleared."""
    _, indices = result
    coarse = (bits_of(judge.rows) & -(1 << entry.ignored_bits)).view(judge.rows.dtype)
    k = judge.expected.values.shape[-1]
    return Judge(coarse, k, largest=judge.largest).fault((None, indices), entry.sorted, whole_contract=False)
