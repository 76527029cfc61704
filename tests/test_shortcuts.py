"""A repeated plain call takes its shortcut, and a call that differs in any way does not."""

import gc
import weakref
from unittest import mock

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import topklab
from tests.inputs import make
from tests.oracle import assert_topk
from topklab.calls import eager
from topklab.calls.cache import forget_plans


def top(x, **options):
    """By name, so that a CPU tensor runs a program too, and not the twin."""
    return topklab.topk(x, 3, variant="sieve", **options)


@pytest.fixture
def x(device):
    forget_plans()
    x = make("normal", (8, 8)).to(device)
    top(x), top(x, sorted=False)
    return x


@pytest.fixture
def long_way(x):
    with mock.patch.object(eager, "run", wraps=eager.run) as run:
        yield run


def test_a_repeated_call_takes_it_on_new_data_and_keeps_no_tensor_alive(x, long_way):
    other = make("specials", (3, 8, 8)).to(x.device)[2]
    assert_topk(top(other), other, 3)
    assert not long_way.called
    forget_plans()
    reference = weakref.ref(first := x.clone())
    top(first)
    del first
    long_way.reset_mock()
    gc.collect()
    assert reference() is None


LOOK_ALIKES = {
    "strides": lambda x: x.T,
    "dtype": lambda x: x.view(torch.int32),
    "alignment": lambda x: torch.cat([x.flatten()[:1], x.flatten()])[1:].view(8, 8),
    "negated": lambda x: x._neg_view(),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_tensor_of_the_same_shape_that_differs_otherwise_goes_the_long_way(x, long_way, name):
    other = LOOK_ALIKES[name](x)
    assert_topk(top(other), other.resolve_neg(), 3)
    assert long_way.called


def test_lengths_are_never_dropped_nor_assumed(x):
    lengths = torch.arange(8, device=x.device)
    for given in (lengths, None, lengths.flip(0), lengths.int(), lengths, None):
        assert_topk(top(x, lengths=given), x, 3, lengths=given)
    with pytest.raises(TypeError, match="lengths must be an integer tensor"):
        top(x, lengths=[1] * 8)


def test_the_threads_state_counts(x, long_way):
    for tracer in (make_fx, lambda f: make_fx(f, pre_dispatch=True)):
        assert "topklab.topk" in tracer(lambda x: tuple(top(x)))(x).code
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(top(forward_ad.make_dual(x, x)).values).tangent is not None
    leaf = x.clone().requires_grad_()
    with torch.no_grad():
        top(leaf)
    assert top(leaf).values.requires_grad
    long_way.reset_mock()
    torch.use_deterministic_algorithms(True)
    try:
        assert_topk(top(x, sorted=False), x, 3, sorted=True)
    finally:
        torch.use_deterministic_algorithms(False)
    assert long_way.called


def test_a_freed_tensor_is_refused(x):
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="its storage has been freed"):
        top(x)
