"""Who is timed: the engine, named variants, peers and the floor, behind one interface."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from topklab.core.device import Device
from topklab.core.problem import describe
from topklab.core.torch_private import native_overrides
from topklab.dispatch.choice import choose
from topklab.dispatch.registry import lookup
from topklab.lab.bench.floor import Floor
from topklab.lab.bench.peers import cub, gvr2, packaged, quack, tl_topk, topk_v2
from topklab.lab.bench.peers.originals import ORIGINALS
from topklab.lab.bench.workloads import Call, Result, Workload
from topklab.ops.topk.function import topk
from topklab.runtime.devices import device_of


@dataclass(frozen=True)
class Contestant:
    name: str
    role: str  # engine, variant, own, peer, floor, or values_only for a peer that returns no indices
    # Takes a workload, `sorted` and an input. Returns the call and what it runs, or raises UnsupportedError.
    prepare: Callable[[Workload, bool, torch.Tensor], tuple[Call, str]]
    whole_contract: bool = False
    needs_gpu: bool = False
    # How many of an fp32 value's lowest bits it ignores by design. Its result is checked as if they were all zero.
    ignored_bits: Callable[[Workload], int] = lambda workload: 0

    def role_on(self, workload: Workload) -> str:
        """The role in a run's table. A peer that ignores bits is `inexact` there, and never counts as the best peer."""
        return "inexact" if self.ignored_bits(workload) else self.role


def _ours(variant: str | None, w: Workload, sorted: bool, x: torch.Tensor) -> tuple[Call, str]:
    problem = describe(x, w.k, w.dim, w.largest, sorted)
    assert problem, "a dense tensor always folds"
    if variant is None and not x.is_cuda:
        return lambda x: topk(x, w.k, w.dim, w.largest, sorted), "the CPU path"
    choice = choose(problem, device_of(x.device), variant)
    return lambda x: topk(x, w.k, w.dim, w.largest, sorted, variant=variant), f"{choice.variant.name}: {choice.plan}"


def _torch(w: Workload, sorted: bool, x: torch.Tensor) -> tuple[Call, str]:
    arguments = (w.k, w.dim, w.largest, sorted)
    return lambda x: torch.topk(x, *arguments), _torch_kernel(x, *arguments)


def _torch_kernel(x: torch.Tensor, k: int, dim: int, largest: bool, sorted: bool) -> str:
    """Which kernel torch runs: `aten`, or `cutedsl` where the gate of its own override (from 2.13 on) says so."""
    overrides = native_overrides("topk", x.device.type.upper())
    return next(
        (node.dsl_name for node in overrides if node.active and node.cond_fn(x, k, dim, largest, sorted)), "aten"
    )


def _peer(name: str, prepare: Callable[[Workload, bool, Device], tuple[Call, str]], role: str = "peer") -> Contestant:
    return Contestant(name, role, lambda w, sorted, x: prepare(w, sorted, device_of(x.device)), needs_gpu=True)


ENGINE = Contestant("topklab", "engine", functools.partial(_ours, None), whole_contract=True)
FLOOR = Contestant("floor", "floor", lambda w, sorted, x: (Floor(w, x.device), "one_read"), needs_gpu=True)
PEERS = {
    peer.name: peer
    for peer in (
        Contestant("torch", "peer", _torch),
        *(
            _peer(name, functools.partial(cub.prepare, name), "values_only" if name == "cub_keys" else "peer")
            for name in cub.FUNCTIONS
        ),
        _peer("tl_topk", tl_topk.prepare),
        *(_peer(name, functools.partial(packaged.prepare, name)) for name in packaged.RECIPES),
        _peer(gvr2.NAME, gvr2.prepare),
        _peer(topk_v2.NAME, topk_v2.prepare),
        replace(_peer(quack.NAME, quack.prepare), ignored_bits=quack.ignored_bits),
        *(_peer(name, original.prepare) for name, original in ORIGINALS.items()),
    )
}


def own(name: str, fn: Callable[[torch.Tensor, int], Any]) -> Contestant:
    """A user's `fn(x, k)`, which returns values, or values and indices."""

    def prepare(w: Workload, sorted: bool, x: torch.Tensor) -> tuple[Call, str]:
        def call(x: torch.Tensor) -> Result:
            with _no_waiting_in_a_graph(x):
                result = fn(x, w.k)
            values, indices = result if isinstance(result, tuple | list) else (result, None)
            if not isinstance(values, torch.Tensor):
                raise TypeError(f"it returned {type(values).__name__}, not values or (values, indices) as tensors")
            return values, indices

        return call, name

    return Contestant(name, "own", prepare)


@contextlib.contextmanager
def _no_waiting_in_a_graph(x: torch.Tensor) -> Iterator[None]:
    """Makes torch raise if the function waits for the GPU during a capture.

    Such a wait would otherwise reach the driver and break the capture, which also spoils later captures.
    """
    if not (x.is_cuda and torch.cuda.is_current_stream_capturing()):
        yield
        return
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def line_up(variants: Iterable[str], peers: Iterable[str]) -> list[Contestant]:
    """The engine, these variants, these peers and the floor."""
    named = [
        Contestant(lookup(name).name, "variant", functools.partial(_ours, name), lookup(name).promises.whole_contract)
        for name in variants
    ]
    return [ENGINE, *named, *(PEERS[name] for name in peers), FLOOR]
