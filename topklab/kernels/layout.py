"""The two kernel parameters that topklab/layout.cuh declares."""

import torch

from topklab.core.problem import Problem, address
from topklab.kernels.variant import Tensors

SIGNATURE = "PPPP qqqqqqqqqqii"  # Tensors, Layout


def pointers(tensors: Tensors) -> tuple[int, int, int, int]:
    x, values, indices, lengths = tensors
    return address(x), values.data_ptr(), indices.data_ptr(), 0 if lengths is None else address(lengths)


def layout(problem: Problem) -> tuple[int, ...]:
    wide = (problem.index_dtype == torch.int64, problem.lengths_dtype == torch.int64)
    return (problem.rows, problem.n, problem.k, problem.inner, *problem.strides, *problem.out_strides, *wide)
