"""The override's policies, as pure functions."""

import pytest
import torch

from topklab.core.device import A100, H100
from topklab.integrations.policies import Call, Operand, default, published
from topklab.kernels.variant import Refusal

X = Operand((132, 256), torch.float32)
OUT = (Operand((132, 16), torch.float32), Operand((132, 16), torch.int64))
INSIDE = Call(X, 16)


def taken(verdict):
    return None if isinstance(verdict, Refusal) else verdict


def lengths_taken(k, **options):
    verdicts = {n: taken(published(Call(X._replace(shape=(132, n)), k, **options), H100)) for n in range(k, 2**15 + 9)}
    return [n for n in verdicts if verdicts[n]], set(verdicts.values()) - {None}


@pytest.mark.parametrize(("k", "lengths"), [(16, [64, 128, 256, 512, 1024, 2048]), (32, [256])])
def test_register_sizes(k, lengths):
    assert lengths_taken(k) == lengths_taken(k, deterministic=True) == (lengths, {"register"})


@pytest.mark.parametrize(("k", "shortest"), [(64, 128), (128, 256), (256, 512), (512, 4096), (1024, 32768)])
def test_radix_sizes_and_the_deterministic_switch(k, shortest):
    lengths = list(range(shortest, 2**15 + 9, 4))
    assert lengths_taken(k) == (lengths, {"radix"})
    assert lengths_taken(k, deterministic=True) == (lengths, {"radix_deterministic"})


def test_no_other_k_passes_the_gate():
    inputs = [X._replace(shape=(132, n)) for n in (256, 2**20)]
    passing = {k for x in inputs for k in range(4097) if taken(published(Call(x, k), H100))}
    assert passing == {16, 32, 64, 128, 256, 512, 1024}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"x": X._replace(dtype=torch.bfloat16)}, "float32"),
        ({"x": X._replace(copy_on_write=True)}, "input is copy-on-write"),
        ({"x": X._replace(contiguous=False)}, "contiguous"),
        ({"x": X._replace(shape=(131, 256))}, "fewer rows"),
        ({"x": X._replace(shape=(256,))}, "fewer rows"),
        ({"x": X._replace(shape=())}, "fewer rows"),
        ({"largest": False}, "largest"),
        ({"sorted": False}, "sorted"),
        ({"dim": 0}, "axis"),
        ({"dim": 2}, "axis"),
        ({"out": (OUT[0]._replace(shape=(0,)), OUT[1])}, "output"),
        ({"out": (OUT[0], OUT[1]._replace(shape=(16, 132)))}, "output"),
        ({"out": (OUT[0]._replace(dtype=torch.float64), OUT[1])}, "output"),
        ({"out": (OUT[0], OUT[1]._replace(dtype=torch.int32))}, "output"),
        ({"out": (OUT[0]._replace(copy_on_write=True), OUT[1])}, "output"),
        ({"out": (OUT[0], OUT[1]._replace(copy_on_write=True))}, "output"),
    ],
)
def test_each_condition_alone_closes_the_gate(change, reason):
    assert reason in published(INSIDE._replace(**change), H100).reason


def test_what_leaves_the_gate_open():
    for change in ({}, {"dim": 1}, {"out": OUT}, {"x": X._replace(shape=(11, 12, 256)), "dim": 2}):
        assert published(INSIDE._replace(**change), H100) == "register"
    assert published(Call(X._replace(shape=(108, 256)), 16), A100) == "register"


def test_the_default_takes_exactly_the_valid_calls():
    awkward = Operand((3, 5), torch.int8, contiguous=False, copy_on_write=True)
    for call in (Call(awkward, 0), Call(awkward, 3, -2, False, False), Call(Operand((), torch.float16), 1, 0)):
        assert default(call, H100) == "sieve"
    for call in (
        Call(X._replace(dtype=torch.bool), 1),
        Call(X, -1),
        Call(X, 257),
        Call(X, 133, 0),
        Call(X, 1, 2),
        Call(X, 1, -3),
        Call(X, 16, out=OUT[::-1]),
    ):
        assert isinstance(default(call, H100), Refusal)
