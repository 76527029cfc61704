"""Who is timed on a routing layer, and how a result is checked."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from topklab.core.errors import UnsupportedError
from topklab.lab.bench import contestants
from topklab.lab.bench.contestants import Contestant
from topklab.lab.bench.peers import routers
from topklab.lab.bench.peers.triton_kernels import TRITON_KERNELS
from topklab.lab.bench.workloads import Call, Result, Workload
from topklab.lab.check.judge import Judge
from topklab.lab.studies.routing.cases import Layer
from topklab.ops.route.function import route
from topklab.ops.route.layer import Batch
from topklab.ops.route.tiles.launch import backward
from topklab.runtime.devices import device_of

# Each kernel rounds its sigmoid in its own way, so two experts or groups that nearly tie may change places.
_ROWS_PER_NEAR_TIE = 1000
_WEIGHT_TOLERANCE = 2**-7  # relative: two roundings to bf16


class LayerJudge(Judge):
    """Holds (weights, experts) to the layer in plain torch. The experts may come in any order, with any ties."""

    def __init__(self, layer: Layer, x: torch.Tensor, bias: torch.Tensor | None) -> None:
        # A result's own merits are read without the mask, since groups may tie just as experts do.
        merits, k = layer.merits(x, bias), layer.router.k
        super().__init__(merits, k, expected=Judge(layer.in_best_groups(merits), k).expected)
        self._layer, self._x = layer, x

    def fault(self, result: Result, sorted: bool, whole_contract: bool) -> str | None:
        weights, experts = result
        if weights.shape != self.expected.values.shape or experts.shape != weights.shape:
            return f"a result of shape {tuple(weights.shape)}"
        comparison = self.compare(self._along_last_dim(None, experts), sorted=False)
        if comparison.index_out_of_range.any() or comparison.index_repeats.any():
            return "an expert is out of range, or repeats"
        near_ties = len(self._x) // _ROWS_PER_NEAR_TIE if self._layer.has_bias else 0
        if comparison.wrong_values.sum() > near_ties:
            return "not the best experts"
        expected = self._layer.weights(self._x, experts.long())
        if not torch.allclose(weights.float(), expected, rtol=_WEIGHT_TOLERANCE, atol=0):
            return "not the weights of its experts"
        return None


def ours(layer: Layer, bias: torch.Tensor | None, **more: Any) -> Contestant:
    """`topklab.route`, with any more options."""
    router = layer.router
    options: dict[str, Any] = {"scores": router.scores, "bias": bias, "renormalize": router.renormalize, **more}
    if router.groups > 1:
        options |= {"groups": router.groups, "top_groups": router.top_groups}

    def call(x: torch.Tensor) -> Result:
        weights, experts, *_ = route(x, router.k, scale=layer.scale, **options)
        return weights, experts

    return Contestant("topklab", "engine", lambda *_: (call, "topklab.route"))


def eager(layer: Layer, bias: torch.Tensor | None) -> Contestant:
    title = f"our reference around torch.topk (torch=={torch.__version__})"
    return Contestant("torch", "peer", lambda *_: (functools.partial(layer.eager, bias=bias), title))


def everyone(layer: Layer, bias: torch.Tensor | None) -> list[Contestant]:
    """`route`, the published routers, the reference and the floor."""

    def fused(name: str, prepare: Callable[..., tuple[Call, str]]) -> Contestant:
        return Contestant(name, "peer", lambda w, _, x: prepare(layer.name, w, device_of(x.device), bias, layer.scale))

    def triton_kernels(w: Workload, sorted: bool, x: torch.Tensor) -> tuple[Call, str]:
        if layer.has_bias:
            raise UnsupportedError("it has no sigmoid, bias or groups")
        return TRITON_KERNELS.prepare_router(w, device_of(x.device))

    return [
        ours(layer, bias),
        fused(routers.SGLANG.peer, routers.sglang),
        fused(routers.TRTLLM.peer, routers.trtllm),
        Contestant(TRITON_KERNELS.name, "peer", triton_kernels),
        eager(layer, bias),
        contestants.FLOOR,
    ]


def backward_kernel(layer: Layer, bias: torch.Tensor | None) -> Contestant:
    """The gradient of `route`. It selects nothing, so it is timed without a check."""

    def prepare(w: Workload, sorted: bool, x: torch.Tensor) -> tuple[Call, str]:
        forward, _ = ours(layer, bias).prepare(w, sorted, x)
        weights, experts = forward(x) or (None, None)

        def call(x: torch.Tensor) -> None:
            backward(layer.router, Batch(x)).run(weights, experts, x, None, None, None, torch.empty_like(x))

        return call, "the backward kernel of topklab.route"

    return Contestant("topklab", "engine", prepare)
