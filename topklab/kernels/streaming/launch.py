"""Launching the streaming kernel. Triton loads on first use."""

import torch

from topklab.core.errors import require
from topklab.core.integers import ceil_div
from topklab.core.keys import bits_of, dtype_name, worst_value
from topklab.core.problem import VECTOR_BYTES, Problem
from topklab.core.trace import Step
from topklab.kernels import layout
from topklab.kernels.streaming import records
from topklab.kernels.streaming.plan import StreamingPlan
from topklab.kernels.tile_entries import entry_bits
from topklab.kernels.variant import Runner, Tensors


def prepare(problem: Problem, plan: StreamingPlan, log: torch.Tensor | None = None) -> Runner:
    kernel = require("topklab.kernels.streaming.kernel", "triton")
    start = kernel.streaming_topk[(ceil_div(problem.rows, plan.rows),)]
    filler = torch.tensor([worst_value(problem.dtype, problem.largest)], dtype=problem.dtype, device="cpu")
    scalars = (*map(int, layout.layout(problem)), int(problem.largest), bits_of(filler).item())
    whole_vectors = problem.axis_vector * problem.dtype.itemsize == VECTOR_BYTES
    constants = {
        "DTYPE": getattr(kernel.tl, dtype_name(problem.dtype)),
        "BITS": entry_bits(problem.dtype, problem.n),
        "VECTOR": problem.axis_vector if whole_vectors else 1,
        "SWEEPS": plan.sweeps(problem) > 1,
        "ROWS": plan.rows,
        "COLUMNS": plan.columns,
        "SLOTS": plan.slots,
        "num_warps": plan.warps,
    }
    return lambda tensors: start(*layout.pointers(tensors), *scalars, log, **constants)


def trace(problem: Problem, plan: StreamingPlan, tensors: Tensors) -> list[Step]:
    log = records.new_log(problem, plan, tensors.x.device)
    prepare(problem, plan, log)(tensors)
    return records.steps_of(log, problem, plan)
