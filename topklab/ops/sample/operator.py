"""The operator of `sample`."""

import dataclasses
import math
from typing import Any, NamedTuple

import torch

from topklab.calls import arguments, library, paths
from topklab.calls.operator import BatchDim, Inputs, Operator, Output, Outputs, Planned
from topklab.core.device import Device
from topklab.core.keys import dtype_name
from topklab.core.problem import Problem, describe
from topklab.ops.sample import philox
from topklab.ops.sample import plan as planner
from topklab.ops.sample.launch import Needs, sample_program
from topklab.ops.sample.request import (
    KEYWORDS,
    SampleRequest,
    as_float32,
    check_keyword,
    check_logits,
    check_numbers,
    readable,
)
from topklab.ops.sample.twin import Keywords, sample_in_torch


class Sampling(NamedTuple):
    """What `explain` shows as the problem."""

    logits: Problem
    needs: Needs

    @property
    def summary(self) -> str:
        return f"a token from each row of {self.logits.rows} x {self.logits.n} {dtype_name(self.logits.dtype)}"


class Sample(Operator[SampleRequest]):
    name = "sample"
    schema = (
        "(Tensor logits, Tensor? temperatures, Tensor? top_ks, Tensor? top_ps, Tensor? min_ps, Tensor? seeds, "
        "Tensor? offsets, SymInt seed, SymInt offset, float temperature, SymInt top_k, float top_p, float min_p) "
        "-> Tensor"
    )
    request_type = SampleRequest
    input_names = ("logits", *(f"{keyword}s" for keyword in KEYWORDS), "seed", "offset")
    output_names = ("tokens",)

    def outputs(self, request: SampleRequest, inputs: Inputs) -> tuple[Output]:
        logits = inputs[0]
        check_logits(logits)
        check_numbers(request.temperature, request.top_p, request.min_p)
        for name, tensor in zip(KEYWORDS, inputs[1:], strict=False):
            check_keyword(name, tensor, logits)
        return (Output(tuple(logits.shape[:-1]), torch.int64),)

    def readable(self, request: SampleRequest, inputs: Inputs) -> Inputs:
        return readable(inputs)

    def plan(self, request: SampleRequest, inputs: Inputs, device: Device) -> Planned:
        needs = Needs.of(request, inputs)
        problem = describe(inputs[0], 1)
        assert problem, "readable logits always have a problem"
        plan: Any
        if request.plan is not None:
            planner.check(request.plan, problem, device, needs.chunks, needs.ranked_ks)
            plan, reason = request.plan, "the caller gave the plan"
        elif not needs.ranked_ks:
            plan, reason = planner.plan_chunked(problem, device), "every row is summed in chunks"
        elif needs.chunks:
            plan, reason = planner.plan_mixed(problem, device), "each row goes by its own top_k"
        else:
            plan = planner.plan_ranked(dataclasses.replace(problem, k=request.top_k), device)
            plan, reason = plan or planner.plan_mixed(problem, device), "the sieve ranks every row's top k"
        program = sample_program(request, inputs, needs, problem, device, plan)
        return Planned(Sampling(problem, needs), "fused", plan, reason, program)

    def twin(self, request: SampleRequest, inputs: Inputs) -> Outputs:
        logits, temperatures, top_ks, top_ps, min_ps, seeds, offsets, seed, offset = self.readable(request, inputs)
        batch_shape, n = logits.shape[:-1], logits.shape[-1]

        def column(tensor: torch.Tensor | None, number: float, dtype: torch.dtype) -> torch.Tensor:
            given = torch.tensor(number, dtype=dtype, device=logits.device) if tensor is None else tensor.detach()
            return given.to(dtype).expand(batch_shape).reshape(-1, 1)

        keywords = Keywords(
            column(temperatures, as_float32(request.temperature), torch.float64),
            column(top_ks, min(max(request.top_k, 0), n), torch.int64),
            column(top_ps, as_float32(request.top_p), torch.float64),
            column(min_ps, as_float32(request.min_p), torch.float64),
            column(_seed_of_each_row(seeds, seed, batch_shape, logits.device), 0, torch.int64),
            column(offsets, offset, torch.int64),
        )
        return (sample_in_torch(logits.detach().reshape(-1, n), keywords).reshape(batch_shape),)

    def batch_dims(self, request: SampleRequest, inputs: Inputs) -> list[BatchDim]:
        seeds = inputs[5]
        return batch_dims_of(inputs, outputs=1, is_shardable=seeds is not None and seeds.ndim > 0)

    def batched(self, request: SampleRequest, inputs: Inputs) -> Outputs:
        """Each member of the batch numbers its rows from 0, as it would alone."""
        logits, seeds, seed = inputs[0], inputs[5], inputs[7]
        if seeds is None or seeds.ndim == 1:
            rows = philox.seeds_by_row(
                seed if seeds is None else seeds[:, None], math.prod(logits.shape[1:-1]), logits.device
            )
            seeds = rows.expand(len(logits), -1).reshape(logits.shape[:-1])
        return paths.call(self, request, _by_row_of_batch((*inputs[:5], seeds, *inputs[6:])))


SAMPLE = library.register(Sample())


def batch_dims_of(inputs: Inputs, outputs: int, is_shardable: bool = True) -> list[BatchDim]:
    """Any dimension but the vocabulary. A keyword with one entry for all rows is not split."""
    return [
        BatchDim(tuple(d if getattr(each, "ndim", 0) else None for each in inputs), (d,) * outputs, is_shardable)
        for d in range(inputs[0].ndim - 1)
    ]


def _by_row_of_batch(inputs: Inputs) -> Inputs:
    """Under vmap, a keyword that had one entry for all rows has one for each member. Spread it over their rows."""
    logits = inputs[0]
    if logits.ndim == 1:
        raise ValueError("logits must have the shape [..., vocabulary], and these have no dimension")
    return logits, *(arguments.spread_over_rows(each, logits) if torch.is_tensor(each) else each for each in inputs[1:])


def _seed_of_each_row(
    seeds: torch.Tensor | None, seed: int, batch_shape: torch.Size, device: torch.device
) -> torch.Tensor:
    if seeds is not None and seeds.ndim > 0:
        return seeds
    return philox.seeds_by_row(seed if seeds is None else seeds, math.prod(batch_shape), device).view(batch_shape)
