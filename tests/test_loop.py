"""The loop that checks and then times, on the paths that only a GPU takes, and its judge on rows with lengths."""

import math
from unittest import mock

import pytest
import torch

import topklab
from tests.timing_support import EagerReplay, on_cpu
from topklab.lab.bench import contestants, function, timing
from topklab.lab.bench.loop import Entry, check_then_time
from topklab.lab.bench.workloads import parse
from topklab.lab.check.faults import is_exact
from topklab.lab.check.judge import Judge, Result


@pytest.mark.parametrize("kind", ["cold", "warm"])
def test_bench_checks_a_graph_on_the_values_that_came_after_its_capture(kind):
    workload, inputs = parse("2x9,k=3"), [torch.zeros(2, 9), torch.zeros(2, 9)]
    on_zeros = torch.topk(inputs[0], 3)
    functions = {"stale": lambda x, k: on_zeros, "writes": lambda x, k: torch.topk(x.neg_(), k), "right": torch.topk}
    field = [contestants.own(name, fn) for name, fn in functions.items()]

    def refill():
        for x in inputs:
            x.copy_(torch.arange(18.0).view(2, 9))

    with on_cpu(), mock.patch.object(timing, "WarmReplay", lambda call, x: EagerReplay(call, [x])):
        records = function._measure(kind, field, workload, "own", True, inputs, refill, samples=2)
    assert [(r["contestant"], r["timing"], r["detail"], math.isnan(r["microseconds"])) for r in records] == [
        ("stale", kind, "not the top k values in order", True),
        ("writes", kind, "it wrote to x", True),
        *[("right", kind, "", False)] * 2,
    ]


@pytest.mark.parametrize("error", [torch.AcceleratorError, torch.OutOfMemoryError])
def test_a_lost_context_or_a_full_gpu_ends_the_loop(error):
    timer = mock.Mock(**{"sample.side_effect": error("no")})
    with pytest.raises(error):
        check_then_time([Entry(timer, True, True)], Judge(torch.ones(1, 2), 1), budget_s=1)


@pytest.mark.parametrize("largest", [True, False])
def test_the_judge_allows_exactly_the_expected_empty_slots(largest):
    x = torch.tensor([[math.nan, -math.inf, math.inf, 5, 7]])
    values, indices = topklab.topk(x, 5, largest=largest, lengths=torch.tensor([3]))
    judge = Judge(x, 5, largest=largest, expected=Result(values, indices))
    assert judge.fault((values, indices), True, True) is None
    assert judge.fault((values.flip(1), indices.flip(1)), False, True) is None
    for sorted in (True, False):
        for slot, index in ((0, -1), (4, 3), (4, -2)):
            assert judge.fault((values, indices.index_fill(1, torch.tensor(slot), index)), sorted, True)
        assert judge.fault((values.index_fill(1, torch.tensor(4), 0), indices), sorted, True)


def test_the_judge_keeps_the_bits_of_a_bfloat16_nan():
    x = torch.tensor([[math.nan, 1]], dtype=torch.bfloat16)  # torch's gather on the CPU gives another NaN
    assert Judge(x, 2).fault((x, torch.tensor([[0, 1]])), True, True) is None


def test_a_repeated_index_is_not_exact_even_where_ties_are_free():
    x = torch.ones(2)
    assert not is_exact(x, x, torch.tensor([0, 0]), stable_ties=False)
