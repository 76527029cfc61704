"""From a plan to the launch of `sample` or `logprobs`."""

import dataclasses
import struct
from pathlib import Path
from typing import NamedTuple

import torch

from topklab.calls.arguments import row_stride_of
from topklab.calls.operator import Inputs
from topklab.core.device import Device
from topklab.core.problem import Problem
from topklab.kernels.layout import layout_of
from topklab.kernels.sieve import sizes as sieve_sizes
from topklab.kernels.sieve.plan_types import LongRows
from topklab.kernels.sieve.stages import common_macros
from topklab.ops.sample import plan as planner
from topklab.ops.sample.plan import SamplePlan
from topklab.ops.sample.request import LogprobsRequest, SampleRequest, as_float32
from topklab.ops.sample.sizes import MAX_RANKED_K, load_width
from topklab.runtime.nvrtc import CudaSource
from topklab.runtime.parameters import Address, Struct, Value, i64, pointer, u32
from topklab.runtime.program import Kernel, Program, lay_out_scratch

_DEVICE = Path(__file__).parent / "device"
_NO_TIER: Struct = {"max_k": u32(0), "is_held": u32(0), "sample_every": u32(0), "sample_rank": u32(0)}


class Needs(NamedTuple):
    """What the rows of a call may need, as far as the host can tell."""

    ranked_ks: tuple[int, ...]  # the greatest k of each tier that the sieve must serve
    chunks: bool
    selects: bool
    rejects: bool

    @classmethod
    def of(cls, request: SampleRequest, inputs: Inputs) -> "Needs":
        logits, _, top_k, top_p, min_p, *_ = inputs
        n = logits.shape[-1]
        rejects = top_p is not None or min_p is not None or as_float32(request.top_p) < 1 or request.min_p > 0
        if top_k is not None:
            return cls(tuple(min(k, n) for k in planner.TIERS), True, n > MAX_RANKED_K + 1, rejects)
        if not 0 < request.top_k < n:
            return cls((), True, False, rejects)
        if request.top_k <= MAX_RANKED_K:
            return cls((request.top_k,), False, False, False)
        return cls((), True, True, rejects)


class _Ranking(NamedTuple):
    """The sieve's part in a launch."""

    tiers: list[Struct]
    capacity: int
    shared_bytes: int
    macros: dict[str, int | str]


def sample_program(
    request: SampleRequest, inputs: Inputs, needs: Needs, problem: Problem, device: Device, plan: SamplePlan
) -> Program:
    ranking = _ranking(problem, device, plan, needs.ranked_ks)
    is_global = needs.chunks and planner.table_is_global(problem, device)
    chunks = planner.chunks_of(problem)
    (tables,), scratch_bytes = lay_out_scratch(problem.rows * chunks * planner.RECORD_BYTES if is_global else 0)
    source = _source(
        "sample",
        ranking,
        ALIGNED=needs.chunks and problem.axis_vector == load_width(problem.dtype),
        MAY_RANK=bool(needs.ranked_ks),
        MAY_CHUNK=needs.chunks,
        MAY_SELECT=needs.selects,
        MAY_REJECT=needs.rejects,
        TABLE_IS_GLOBAL=is_global,
    )
    seed = inputs[5]
    settings = {
        "global_tables": pointer(tables if is_global else None),
        **_settings(problem, plan, ranking),
        "first_stage": u32(plan.first_stage or chunks),
        "derives_seed": u32(seed is None or seed.ndim == 0),
    }
    parameters = (
        _tensors(values=None, indices=Address(len(inputs))),
        layout_of(problem),
        _float_keyword(inputs, 1, request.temperature),
        _keyword(inputs, 2, i64(min(max(request.top_k, 0), problem.n))),
        _float_keyword(inputs, 3, request.top_p),
        _float_keyword(inputs, 4, request.min_p),
        _keyword(inputs, 5, Value("q", Address(7))),
        _keyword(inputs, 6, Value("q", Address(8))),
        *(ranking.tiers + [_NO_TIER] * len(planner.TIERS))[: len(planner.TIERS)],
        settings,
    )
    shared_bytes = max(ranking.shared_bytes, planner.chunked_bytes(problem, device) if needs.chunks else 0)
    grid = problem.rows * plan.cluster
    return Program(
        [Kernel(source, grid, plan.threads, parameters, shared_bytes, plan.cluster, early=True)], scratch_bytes
    )


def logprobs_kernel(
    request: LogprobsRequest, inputs: Inputs, problem: Problem, device: Device, plan: SamplePlan, has_indices: bool
) -> Kernel:
    """If the indices have been written already, the kernel ranks only the row's maximum."""
    ranking = _ranking(problem, device, plan, (1 if has_indices else problem.k,))
    parameters = (
        _tensors(values=Address(2), indices=Address(3)),
        layout_of(problem),
        _float_keyword(inputs, 1, request.temperature),
        *ranking.tiers,
        _settings(problem, plan, ranking),
    )
    source = _source("logprobs", ranking, HAS_INDICES=has_indices)
    grid = problem.rows * plan.cluster
    return Kernel(source, grid, plan.threads, parameters, ranking.shared_bytes, plan.cluster, early=True)


def _ranking(problem: Problem, device: Device, plan: SamplePlan, ks: tuple[int, ...]) -> _Ranking:
    tiers = []
    capacity = shared_bytes = held_items = 0
    streams = False
    for k in ks:
        of_k = dataclasses.replace(problem, k=k)
        sieve = planner.sieve_for(of_k, device, plan)
        items = sieve_sizes.held_items_per_thread(of_k, LongRows(sieve))
        guess = {"sample_every": u32(sieve.sample_every), "sample_rank": u32(sieve.sample_rank)}
        tiers.append({"max_k": u32(k), "is_held": u32(items > 0), **guess})
        capacity = max(capacity, sieve.capacity)
        shared_bytes = max(shared_bytes, sieve_sizes.shared_bytes(of_k, sieve))
        held_items = max(held_items, items)
        streams = streams or not items
    own = {"THREADS": plan.threads, "MERGES": False, "HELD_ITEMS": held_items, "STREAMS": streams}
    return _Ranking(tiers, capacity, shared_bytes, common_macros(problem, traced=False) | own)


def _source(name: str, ranking: _Ranking, **macros: int | str) -> CudaSource:
    named = {f"PLAN_{macro}": value for macro, value in (ranking.macros | macros).items()}
    return CudaSource.of(_DEVICE / f"{name}.cu", name, **named)


def _settings(problem: Problem, plan: SamplePlan, ranking: _Ranking) -> Struct:
    return {
        "index_bits": u32(sieve_sizes.index_bits(problem)),
        "log2_cluster_blocks": u32(plan.cluster.bit_length() - 1),
        "capacity": u32(ranking.capacity),
    }


def _tensors(values: Address | None, indices: Address) -> Struct:
    return {
        "input": pointer(Address(0)),
        "values": pointer(values),
        "indices": pointer(indices),
        "lengths": pointer(None),
    }


def _float_keyword(inputs: Inputs, place: int, number: float) -> Struct:
    (bits,) = struct.unpack("i", struct.pack("f", as_float32(number)))
    return _keyword(inputs, place, i64(bits))


def _keyword(inputs: Inputs, place: int, number: Value) -> Struct:
    """The tensor at this place among the inputs, or the number if there is none."""
    tensor = inputs[place]
    if tensor is None:
        return {"per_row": pointer(None), "stride": u32(0), "is_wide": u32(0), "number": number}
    per_row, stride, is_wide = pointer(Address(place)), u32(row_stride_of(tensor)), u32(tensor.dtype == torch.int64)
    return {"per_row": per_row, "stride": stride, "is_wide": is_wide, "number": number}
