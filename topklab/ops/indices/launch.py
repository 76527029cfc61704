"""From a plan to the launch of `topk_indices`."""

from pathlib import Path

import torch

from topklab.calls.arguments import row_stride_of
from topklab.calls.operator import Inputs
from topklab.core.device import Device
from topklab.core.integers import ceil_div
from topklab.core.problem import Problem
from topklab.kernels.layout import layout_of
from topklab.kernels.sieve import sizes as sieve_sizes
from topklab.kernels.sieve.stages import common_macros
from topklab.ops.indices import plan as planner
from topklab.ops.indices.plan import IndicesPlan
from topklab.ops.indices.twin import MAX_TABLE_POSITIONS
from topklab.runtime.nvrtc import CudaSource
from topklab.runtime.parameters import Address, Struct, i64, pointer, u32
from topklab.runtime.program import Kernel

_SOURCE = Path(__file__).parent / "device" / "topk_indices.cu"
_SCORES, _STARTS, _LENGTHS, _OFFSETS, _PAGE_TABLE, _INDICES = range(6)  # the call's tensors


def kernel_for(inputs: Inputs, page_size: int, problem: Problem, device: Device, plan: IndicesPlan) -> Kernel:
    sieve = planner.sieve_for(problem, device, plan)
    macros = common_macros(problem, traced=False) | {
        "PLAIN": problem.inner == 1,  # The kernel finds its windows itself, so no row is ragged to the sieve.
        "THREADS": plan.threads,
        "MERGES": False,
        "ITEMS_PER_THREAD": plan.items_per_thread,
        "STREAMS": sieve is not None,
        "LOG2_CLUSTER_BLOCKS": plan.cluster.bit_length() - 1,
        "START_BITS": _bits_of(inputs[_STARTS]),
        "LENGTH_BITS": _bits_of(inputs[_LENGTHS]),
        "OFFSET_BITS": _bits_of(inputs[_OFFSETS]),
        "HAS_TABLE": inputs[_PAGE_TABLE] is not None,
    }
    source = CudaSource.of(_SOURCE, "topk_indices", **{f"PLAN_{name}": value for name, value in macros.items()})
    tensors = {
        "input": pointer(Address(_SCORES)),
        "values": pointer(None),
        "indices": pointer(Address(_INDICES)),
        "lengths": pointer(None),
    }
    settings = {
        "max_alone": u32(plan.max_alone),
        "max_held": u32(plan.max_held),
        # With starts, the head of the row may be far from the window.
        "prefetched_bytes": u32(plan.prefetched_bytes if inputs[_STARTS] is None else 0),
        "index_bits": u32(sieve_sizes.index_bits(problem)),
        "capacity": u32(sieve.capacity if sieve else 0),
        "sample_every": u32(sieve.sample_every if sieve else 0),
        "sample_rank": u32(sieve.sample_rank if sieve else 0),
    }
    parameters = (
        tensors,
        layout_of(problem),
        _per_row(inputs, _STARTS),
        _per_row(inputs, _LENGTHS),
        _per_row(inputs, _OFFSETS),
        _page_table(inputs[_PAGE_TABLE], page_size),
        settings,
    )
    shared_bytes = max(planner.held_bytes(problem, plan), sieve_sizes.shared_bytes(problem, sieve) if sieve else 0)
    return Kernel(source, problem.rows * plan.cluster, plan.threads, parameters, shared_bytes, plan.cluster, early=True)


def _bits_of(integers: torch.Tensor | None) -> int:
    return 0 if integers is None else 8 * integers.itemsize


def _per_row(inputs: Inputs, place: int) -> Struct:
    if inputs[place] is None:
        return {"entries": pointer(None), "stride": u32(0)}
    return {"entries": pointer(Address(place)), "stride": u32(row_stride_of(inputs[place]))}


def _page_table(table: torch.Tensor | None, page_size: int) -> Struct:
    """The table must be contiguous if it has more than two dimensions."""
    ints = _bits_of(table) // 32  # in one entry
    row_stride, page_stride, pages = 0, 0, 0
    if table is not None:
        pages = table.shape[-1]
        row_stride = table.stride(0) if table.ndim == 2 else pages
        page_stride = table.stride(-1) if pages > 1 else 0
    # Division by multiplication, as in Granlund and Montgomery, "Division by invariant integers" (1994).
    shift = 31 + (page_size - 1).bit_length()
    return {
        "pages": pointer(None if table is None else Address(_PAGE_TABLE)),
        "row_stride": i64(row_stride * ints),
        "page_stride": u32(page_stride * ints),
        "page_size": u32(page_size),
        "covered": u32(min(pages * page_size, MAX_TABLE_POSITIONS)),
        "multiplier": u32(ceil_div(1 << shift, page_size)),
        "shift": u32(shift),
    }
