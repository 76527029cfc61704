"""The routing operator, and the operator of its backward pass."""

from typing import Any

import torch

from topklab.calls import library, paths
from topklab.calls.operator import BatchDim, Inputs, Operator, Output, Outputs, Planned
from topklab.core import torch_private
from topklab.core.device import Device
from topklab.kernels.variant import Refusal
from topklab.ops.route.request import INPUT_NAMES, RouteRequest, batch_of, check, readable, router_of
from topklab.ops.route.teams import launch as teams
from topklab.ops.route.teams.plan import MAX_ROWS, plan_teams
from topklab.ops.route.tiles import launch as tiles
from topklab.ops.route.tiles.plan import plan_route
from topklab.ops.route.twin import route_in_torch

_CALL = (
    "Tensor logits, Tensor? bias, Tensor? given, Tensor? device_n_rows, SymInt? n_rows, float scale, "
    "SymInt k, str scores, int groups, int top_groups, bool renormalize"
)


class Route(Operator[RouteRequest]):
    name = "route"
    schema = (
        f"({_CALL}, bool counts, ScalarType? weight_dtype=None) "
        "-> (Tensor weights, Tensor indices, Tensor bitmatrix, Tensor counts)"
    )
    request_type = RouteRequest
    input_names = INPUT_NAMES
    output_names = ("weights", "indices", "bitmatrix", "counts")
    transforms_use_twin = True

    def outputs(self, request: RouteRequest, inputs: Inputs) -> tuple[Output | None, ...]:
        check(request, inputs)
        logits = inputs[0]
        *leading, experts = logits.shape
        return (
            Output((*leading, request.k), request.weight_dtype or logits.dtype),
            Output((*leading, request.k), torch.int64),
            Output((*leading, (experts + 31) // 32), torch.int32),
            Output((experts,), torch.int32) if request.counts else None,
        )

    def readable(self, request: RouteRequest, inputs: Inputs) -> Inputs:
        return readable(inputs)

    def plan(self, request: RouteRequest, inputs: Inputs, device: Device) -> Planned:
        """The team kernel if it takes the call, else Triton's, and else the twin."""
        router, batch = router_of(request, inputs[0]), batch_of(request, inputs)
        if batch.given is not None:
            team_plan: Any = Refusal("the team kernel only chooses experts, and these are given")
        elif len(batch.logits) > MAX_ROWS:
            team_plan = Refusal(f"the team kernel takes up to {MAX_ROWS} rows")
        else:
            team_plan = plan_teams(router, device)
        if not isinstance(team_plan, Refusal):
            program = teams.forward(router, team_plan, batch, request.counts)
            return Planned(router, "teams", team_plan, "the fastest kernel", program)
        tile_plan = plan_route(router)
        if isinstance(tile_plan, Refusal):
            return Planned(router, "twin", None, tile_plan.reason, None)
        return Planned(router, "tiles", tile_plan, team_plan.reason, tiles.forward(router, tile_plan, batch))

    def twin(self, request: RouteRequest, inputs: Inputs) -> Outputs:
        logits = inputs[0]
        routing = route_in_torch(router_of(request, logits), batch_of(request, inputs), request.counts)
        by_row = (routing.weights, routing.indices, routing.bitmatrix)
        return *(result.reshape(*logits.shape[:-1], result.shape[1]).contiguous() for result in by_row), routing.counts

    def batch_dims(self, request: RouteRequest, inputs: Inputs) -> list[BatchDim]:
        counts: Any = "sum" if request.counts else None
        return [BatchDim((d, None, d, None), (d, d, d, counts)) for d in _splittable_dims(request, inputs)]

    def is_differentiable(self, request: RouteRequest) -> bool:
        return True

    def saved(self, request: RouteRequest, inputs: Inputs, outputs: Outputs) -> tuple[torch.Tensor | None, ...]:
        """Save the chosen indices, followed by the four inputs as the backward operator takes them.

        The bias is saved as None, because it affects only which experts are chosen, and not their weights. If the
        caller gave the experts, the output indices take the place of that input.
        """
        logits, _, given, device_n_rows = inputs
        indices = outputs[1]
        return indices, logits, None, None if given is None else indices, device_n_rows

    def gradient(self, request: RouteRequest, shape: torch.Size, saved: Inputs, upstream: torch.Tensor) -> torch.Tensor:
        if torch.is_grad_enabled():  # The gradient will be differentiated again, which the kernel does not allow.
            return _gradient_by_twin(request, saved[0], saved[1:], upstream, create_graph=True)
        return paths.call(ROUTE_BACKWARD, request, (upstream, *saved))[0]


class RouteBackward(Operator[RouteRequest]):
    """The gradient of the logits. Only `Route.gradient` calls it, so its arguments have been checked."""

    name = "route_backward"
    schema = f"(Tensor weights_grad, Tensor indices, {_CALL}) -> Tensor"
    request_type = RouteRequest
    input_names = ("weights_grad", "indices", *INPUT_NAMES)
    output_names = ("logits_grad",)

    def outputs(self, request: RouteRequest, inputs: Inputs) -> tuple[Output]:
        logits = inputs[2]
        return (Output(tuple(logits.shape), logits.dtype),)

    def readable(self, request: RouteRequest, inputs: Inputs) -> Inputs:
        return inputs[0].contiguous(), inputs[1].contiguous(), *readable(inputs[2:])

    def plan(self, request: RouteRequest, inputs: Inputs, device: Device) -> Planned:
        """Triton's kernels take every layer that the team kernel does, so one backward kernel serves both."""
        router = router_of(request, inputs[2])
        refusal = plan_route(router)
        if isinstance(refusal, Refusal):
            return Planned(router, "twin", None, refusal.reason, None)
        return Planned(router, "tiles", None, "the only kernel", tiles.backward(router, batch_of(request, inputs[2:])))

    def twin(self, request: RouteRequest, inputs: Inputs) -> Outputs:
        weights_grad, indices, logits, *others = inputs
        with torch_private.autograd_inside_kernel():
            leaf = logits.detach().requires_grad_()
            return (
                _gradient_by_twin(request, indices, (leaf, *others), weights_grad, create_graph=False).contiguous(),
            )

    def batch_dims(self, request: RouteRequest, inputs: Inputs) -> list[BatchDim]:
        return [BatchDim((d, d, d, None, d, None), (d,)) for d in _splittable_dims(request, inputs[2:])]


ROUTE = library.register(Route())
ROUTE_BACKWARD = library.register(RouteBackward())


def _splittable_dims(request: RouteRequest, inputs: Inputs) -> range:
    """`n_rows` counts through the rows of the whole batch, so a part of the batch cannot apply it."""
    logits, _, _, device_n_rows = inputs
    return range(logits.ndim - 1 if request.n_rows is None and device_n_rows is None else 0)


def _gradient_by_twin(
    request: RouteRequest, indices: torch.Tensor, inputs: Inputs, upstream: torch.Tensor, create_graph: bool
) -> torch.Tensor:
    logits, _, _, device_n_rows = inputs
    request = request._replace(counts=False, weight_dtype=upstream.dtype)
    weights = ROUTE.twin(request, (logits, None, indices, device_n_rows))[0]
    return torch.autograd.grad(weights, logits, upstream, create_graph=create_graph)[0]
