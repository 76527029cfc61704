"""Who is timed: the engine, named variants, peers and the floor, behind one interface."""

import functools
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from topklab.api.topk import topk
from topklab.core.device import device_of
from topklab.core.problem import describe
from topklab.dispatch.choice import choose
from topklab.dispatch.registry import lookup
from topklab.lab.floor import Floor
from topklab.lab.peers import cub
from topklab.lab.workloads import Call, Result, Workload


@dataclass(frozen=True)
class Contestant:
    name: str
    role: str  # engine, variant, own, peer, floor, or values_only: a peer that is spared the indices
    # (workload, sorted, an input) to the call and a description of what it runs; or UnsupportedError.
    prepare: Callable[[Workload, bool, torch.Tensor], tuple[Call, str]]
    whole_contract: bool = False
    needs_gpu: bool = False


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
    """`aten`, or `cutedsl` where torch's own override (from 2.13 on) takes the call: its gate is asked."""
    registered = getattr(sys.modules.get("torch._native.registry"), "_graphs", {})
    overrides = registered.get(("topk", x.device.type.upper()), ())
    return next(
        (node.dsl_name for node in overrides if node.active and node.cond_fn(x, k, dim, largest, sorted)), "aten"
    )


def _cub(peer: str, w: Workload, sorted: bool, x: torch.Tensor) -> tuple[Call, str]:
    return cub.prepare(peer, w, sorted, device_of(x.device))


ENGINE = Contestant("topklab", "engine", functools.partial(_ours, None), whole_contract=True)
FLOOR = Contestant("floor", "floor", lambda w, sorted, x: (Floor(w, x.device), "one_read"), needs_gpu=True)
PEERS = {
    "torch": Contestant("torch", "peer", _torch),
    **{
        peer: Contestant(
            peer, "values_only" if peer == "cub_keys" else "peer", functools.partial(_cub, peer), needs_gpu=True
        )
        for peer in cub.FUNCTIONS
    },
}


def own(name: str, fn: Callable[[torch.Tensor, int], Any]) -> Contestant:
    """A user's `fn(x, k)`, which returns values, or values and indices."""

    def prepare(w: Workload, sorted: bool, x: torch.Tensor) -> tuple[Call, str]:
        def call(x: torch.Tensor) -> Result:
            result = fn(x, w.k)
            return result if isinstance(result, tuple | list) else (result, None)  # type: ignore[return-value]

        return call, name

    return Contestant(name, "own", prepare)


def line_up(variants: Iterable[str], peers: Iterable[str]) -> list[Contestant]:
    """The engine, these variants, these peers and the floor."""
    named = [
        Contestant(name, "variant", functools.partial(_ours, name), lookup(name).promises.whole_contract)
        for name in variants
    ]
    return [ENGINE, *named, *(PEERS[name] for name in peers), FLOOR]
