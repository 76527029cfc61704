import pytest
import torch

from topklab.lab.bench.timing import Replay, inputs_needed, samples_in_turn


def test_small_inputs_come_in_numbers_and_huge_ones_in_pairs():
    assert [inputs_needed(size) for size in (0, 1 << 10, 64 << 20, 8 << 30)] == [32, 32, 5, 2]


def test_contestants_take_turns_and_a_slow_one_stops_at_its_budget():
    turns = []

    class Steady:
        calls = 2

        def __init__(self, microseconds):
            self.microseconds = microseconds

        def sample(self):
            turns.append(self.microseconds)
            return self.microseconds

    taken = samples_in_turn([Steady(1), Steady(125), Steady(9000)], most=5, budget_s=0.001)
    assert taken == [[1] * 5, [125] * 4, [9000] * 3]
    assert turns == [1, 125, 9000] * 3 + [1, 125, 1]


@pytest.mark.gpu
def test_a_replay_runs_on_what_its_inputs_hold_now():
    inputs = [torch.full((1000,), float(number), device="cuda") for number in range(3)]
    replay = Replay(torch.sum, inputs)
    assert replay.result == 2000
    inputs[-1].fill_(7)
    samples = replay.samples(most=4, budget_s=60)
    assert replay.result == 7000
    assert len(samples) == 4 and min(samples) > 0
