"""From the sieve's program for `topk` to that for `topk_indices`. The kernels are the same, with another Output."""

import dataclasses

import torch

from topklab.core.integers import ceil_div
from topklab.kernels.sieve.stages import with_tensors
from topklab.ops.indices.twin import MAX_TABLE_POSITIONS
from topklab.runtime.nvrtc import CudaSource
from topklab.runtime.parameters import Address, Struct, i64, pointer, u32
from topklab.runtime.program import Program

# The call's tensors. The scores, the lengths and the starts come first, where `topk` has them too.
_OFFSETS, _PAGE_TABLE, _INDICES = range(3, 6)
_OFFSET_TYPES = {torch.int32: "int", torch.int64: "i64", None: "void"}


def with_indices_alone(
    program: Program, offsets: torch.Tensor | None, table: torch.Tensor | None, page_size: int
) -> Program:
    macros = {
        "PLAN_OFFSET_TYPE": _OFFSET_TYPES[None if offsets is None else offsets.dtype],
        "PLAN_HAS_TABLE": str(int(table is not None)),
    }
    members = {
        "values": pointer(None),
        "indices": pointer(Address(_INDICES)),
        "offsets": pointer(None if offsets is None else Address(_OFFSETS)),
        **_page_table(table, page_size),
    }
    stages = []
    for stage in program.stages:
        kernel = with_tensors(stage, members)
        assert isinstance(kernel.source, CudaSource), "the sieve is all CUDA C++"
        source = dataclasses.replace(kernel.source, macros=(*kernel.source.macros, *macros.items()))
        stages.append(kernel._replace(source=source))
    return program._replace(stages=stages)


def _page_table(table: torch.Tensor | None, page_size: int) -> Struct:
    """The table must be contiguous if it has more than two dimensions."""
    row_bytes, page_bytes, pages = 0, 0, 0
    if table is not None and table.numel():
        pages = table.shape[-1]
        row_bytes = (table.stride(0) if table.ndim == 2 else pages) * table.itemsize
        page_bytes = table.stride(-1) * table.itemsize if pages > 1 else 0
    # Division by multiplication, as in Granlund and Montgomery, "Division by invariant integers" (1994).
    shift = (page_size - 1).bit_length()
    return {
        # The kernel reads a row's first page in the place of any that is not covered. Without one, any word will do.
        "pages": pointer(Address(_PAGE_TABLE if pages else _INDICES)),
        "table_row_bytes": i64(row_bytes),
        "page_bytes": u32(page_bytes),
        "page_size": u32(page_size),
        "covered": u32(min(pages * page_size, MAX_TABLE_POSITIONS)),
        "page_multiplier": u32(ceil_div(1 << (31 + shift), page_size)),
        "page_shift": u32(shift),
    }
