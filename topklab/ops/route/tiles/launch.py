"""The launches of the Triton kernels. Triton loads when one of them first runs."""

import functools
from types import ModuleType
from typing import Any

import torch

from topklab.core.errors import require
from topklab.core.integers import ceil_div, next_power_of_two
from topklab.kernels.tile_entries import entry_bits
from topklab.ops.route.layer import Batch, Router
from topklab.ops.route.tiles.plan import RoutePlan
from topklab.runtime.program import Program, PythonStage

_COUNTED_ROWS = 256  # per program of count_tokens
_BACKWARD_TILE = 4096  # elements in the largest tile that a program of the backward pass holds
_BACKWARD_MAX_COLUMNS = 512  # A longer row is written in several steps.
_BACKWARD_MAX_ROWS = 128


@functools.cache
def _kernels(name: str) -> ModuleType:
    return require(f"topklab.ops.route.tiles.{name}", "triton")


def forward(router: Router, plan: RoutePlan, batch: Batch) -> Program:
    """Fills the live rows of the outputs, for every batch that is laid out like this one."""
    n_rows, _ = batch.row_counts()
    strides = batch.logits.stride()
    scale = batch.scale
    grid = (max(ceil_div(n_rows, plan.rows), 1),)  # With no rows, there are still counts to clear.
    constants = {
        "EXPERTS": router.experts,
        "K": router.k,
        "SCORES": router.scores,
        "RENORMALIZE": router.renormalize,
        "GROUPS": router.groups,
        "TOP_GROUPS": router.top_groups,
        "BITS": entry_bits(router.dtype if batch.bias is None else torch.float32, router.experts),
        "ROWS": plan.rows,
        "CHUNKS": plan.chunks,
        "LANES": plan.lanes,
        "VECTOR": plan.vector,
        "num_warps": plan.warps,
    }

    def launch(*tensors: Any) -> None:
        logits, bias, given, device_n_rows, weights, indices, bitmatrix, counts = tensors
        kernels = _kernels("forward")
        bits = (bitmatrix, *bitmatrix.view(-1, router.words).stride())
        inputs = (logits, *strides, n_rows, device_n_rows, bias, given, scale)
        kernels.route[grid](*inputs, weights, indices, *bits, counts, **constants)
        if counts is not None and n_rows:
            count_grid = (ceil_div(n_rows, _COUNTED_ROWS) * router.words,)
            kernels.count_tokens[count_grid](*bits, n_rows, device_n_rows, counts, router.words, _COUNTED_ROWS)

    return Program([PythonStage(launch)])


def backward(router: Router, batch: Batch) -> Program:
    """Fills the gradient of the logits, which is 0 in rows that are not live."""
    n_rows, _ = batch.row_counts()
    strides = batch.logits.stride()
    scale = batch.scale
    has_later_rows = n_rows < len(batch.logits)
    columns = min(next_power_of_two(router.experts), _BACKWARD_MAX_COLUMNS)
    slots = next_power_of_two(router.k)
    may_repeat = batch.given is not None  # Then the kernel compares every slot with every other.
    elements_per_row = max(columns, slots * slots if may_repeat else slots)
    rows = min(_BACKWARD_TILE // elements_per_row, _BACKWARD_MAX_ROWS)
    constants = {
        "EXPERTS": router.experts,
        "K": router.k,
        "SCORES": router.scores,
        "RENORMALIZE": router.renormalize,
        "MAY_REPEAT": may_repeat,
        "ROWS": rows,
        "COLUMNS": columns,
    }

    def launch(*tensors: Any) -> None:
        weights_grad, indices, logits, _, _, device_n_rows, logits_grad = tensors
        if has_later_rows:
            logits_grad.view(-1, router.experts)[n_rows:] = 0
        _kernels("backward").route_backward[(ceil_div(n_rows, rows),)](
            logits, *strides, n_rows, device_n_rows, indices, scale, weights_grad, logits_grad, **constants
        )

    return Program([PythonStage(launch)])
