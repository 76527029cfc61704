"""The cascade's stepper and its schedules."""

import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from topklab.kernels.atomic.schedules import lockstep, scripted, sequential, shuffled
from topklab.kernels.atomic.stepper import Cascade, Operation


def outcomes(cascade):
    """The results of all interleavings."""
    seen, ends = {cascade.start()}, set()
    frontier = list(seen)
    while frontier:
        runnable = cascade.runnable(state := frontier.pop())
        if not runnable:
            ends.add(state.slots)
        fresh = {cascade.step(state, thread)[0] for thread in runnable} - seen
        seen |= fresh
        frontier += fresh
    return ends


def test_a_scripted_run_step_by_step():
    cascade = Cascade(((5,), (7,)), threads=2, k=2)
    steps = list(cascade.steps(scripted([0, 1, 1, 0], then=sequential)))
    assert [(operation, rivals) for _, operation, rivals in steps] == [
        (Operation(0, "max", 0, 0, offered=5, found=0), 1),
        (Operation(1, "max", 0, 0, offered=7, found=5), 0),
        (Operation(1, "max", 0, 1, offered=5, found=0), 1),
        (Operation(0, "max", 0, 1, offered=0, found=5), 0),
        (Operation(0, "load", 0, 0, offered=0, found=7), 0),
        (Operation(0, "max", None, 0, offered=7, found=0), 0),
        (Operation(0, "max", None, 1, offered=0, found=0), 0),
        (Operation(1, "load", 0, 1, offered=0, found=5), 0),
        (Operation(1, "max", None, 1, offered=5, found=0), 0),
    ]
    assert steps[-1][0].slots == (7, 5)


def test_a_thread_skips_keys_that_are_not_above_what_fell_off():
    operations = [operation for _, operation, _ in Cascade(((4, 9, 4, 3, 5),), threads=1, k=1).steps()]
    assert [op.offered for op in operations if (op.access, op.block) == ("max", 0)] == [4, 9, 5]


@given(st.data())
def test_any_schedule_gives_the_greatest_keys(data):
    threads, blocks = data.draw(st.integers(1, 5)), data.draw(st.integers(1, 3))
    shares = data.draw(st.tuples(*[st.lists(st.integers(0, 9), max_size=5).map(tuple)] * (threads * blocks)))
    cascade = Cascade(shares, threads, k := data.draw(st.integers(1, threads)), peek=data.draw(st.booleans()))
    for schedule in (lockstep, sequential, shuffled(data.draw(st.integers(0, 99)))):
        offered, state = [], cascade.start()

        def watched(runnable, last, offered=offered, schedule=schedule):
            offered.append(list(runnable))
            return schedule(runnable, last)

        for after, operation, rivals in cascade.steps(watched):
            assert offered[-1] == cascade.runnable(state)
            assert Counter(cascade.step(state, thread)[1][1:4] for thread in offered[-1])[operation[1:4]] == rivals + 1
            state = after
        assert not cascade.runnable(state)
        assert list(state.slots) == sorted(itertools.chain([0] * k, *shares), reverse=True)[:k]


@pytest.mark.parametrize("peek", [False, True])
@pytest.mark.parametrize("shares", [((1, 3), (2,), (4,), ()), ((2,), (2,), (1,), (2,))])
def test_every_interleaving_of_two_blocks_agrees(shares, peek):
    assert outcomes(Cascade(shares, 2, 2, peek=peek)) == {tuple(sorted(itertools.chain(*shares))[:-3:-1])}


class NoBarrier(Cascade):
    def barrier_is_open(self, block):
        return True


class ShiftedTooFar(Cascade):
    def first_global_slot(self, shared_slot):
        return shared_slot + 1


class DropsTies(Cascade):
    def drops_from_merge(self, key, last_global_slot):
        return key <= last_global_slot


@pytest.mark.parametrize("broken", [NoBarrier, ShiftedTooFar, DropsTies])
def test_a_broken_rule_loses_a_key(broken):
    assert (
        outcomes(Cascade(((3,), (3,)), 2, 2, peek=True)) == {(3, 3)} != outcomes(broken(((3,), (3,)), 2, 2, peek=True))
    )


def test_misuse_is_named():
    with pytest.raises(ValueError, match="k must be from 1 to the 2 threads"):
        Cascade(((1,), (2,)), 2, 3)
    with pytest.raises(ValueError, match="whole blocks"):
        Cascade(((1,),) * 3, 2, 2)
    with pytest.raises(ValueError, match=r"thread 0 cannot step; those that can are \[1\]"):
        Cascade(((1,), (2,)), 2, 2).run(scripted([0, 0, 0]))
