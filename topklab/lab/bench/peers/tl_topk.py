"""Triton's own tl.topk over whole rows: the usual baseline for short ones."""

import math

import torch

from topklab.core.device import Device
from topklab.core.errors import MissingExtraError, UnsupportedError, require
from topklab.lab.bench.peers.errors import MissingPeerError
from topklab.lab.bench.peers.native import refuse_unless_plain
from topklab.lab.bench.workloads import Call, Result, Workload

_TILE = 1024  # elements that a program's one warp holds
_ROWS_TO_SHARE = 1024  # fewer get a program each, to spread over the SMs


def prepare(w: Workload, sorted: bool, device: Device) -> tuple[Call, str]:
    """The call, and what it runs. Its result is always sorted."""
    refuse_unless_plain(w, (torch.float16, torch.bfloat16, torch.float32))
    if not 2 <= w.n <= _TILE or w.rows * w.n >= 1 << 31:
        raise UnsupportedError(f"it is run on rows of 2 to {_TILE}, under 2^31 elements in all")
    try:
        triton = require("triton", "triton")
    except MissingExtraError as error:
        raise MissingPeerError(str(error)) from error
    from topklab.lab.bench.peers.tl_topk_kernel import whole_rows

    width, slots = triton.next_power_of_2(w.n), triton.next_power_of_2(max(w.k, 2))
    rows = 1 if w.rows < _ROWS_TO_SHARE else math.gcd(w.rows, _TILE // width)
    values = torch.empty(w.rows, w.k, dtype=w.dtype, device="cuda")
    indices = torch.empty_like(values, dtype=torch.int32)

    def call(x: torch.Tensor) -> Result:
        whole_rows[(w.rows // rows,)](x, values, indices, w.n, width, w.k, slots, rows, num_warps=1)
        return values, indices

    return call, f"Triton {triton.__version__} tl.topk"
