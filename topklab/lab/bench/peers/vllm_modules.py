"""Imports vLLM's two sampling modules without the rest of vLLM, which would need its whole stack installed."""

import contextlib
import functools
import importlib
import sys
from typing import Any
from unittest import mock

import torch
import triton
import triton.language as tl

from topklab.core.errors import UnsupportedError
from topklab.lab.bench.peers import wheels


@triton.jit
def _draft_logits_row(row: tl.tensor, row_mapping: tl.tensor) -> tl.tensor:
    """The Gumbel kernel calls this only for speculative decoding, but Triton needs the name to hash that kernel."""
    return row


def _count_sms(device_index: int) -> int:
    return torch.cuda.get_device_properties(device_index).multi_processor_count


# The modules of vLLM that those two import, with the names that matter for a launch.
_STAND_INS: dict[str, dict[str, Any]] = {
    "envs": {},
    "platforms": {},
    "triton_utils": {"tl": tl, "triton": triton, "HAS_TRITON": True},
    "utils.gpu_sync_debug": {"gpu_sync_allowed": contextlib.nullcontext},
    "utils.math_utils": {"next_power_of_2": triton.next_power_of_2},
    "utils.platform_utils": {"num_compute_units": _count_sms},
    "v1.worker.gpu.spec_decode.draft_logits": {"draft_logits_row": _draft_logits_row},
}


@functools.cache
def load(files: wheels.Carried, peer: str, arch: str) -> tuple[Any, Any]:
    """`apply_top_k_top_p_triton` and `gumbel_sample`. They and the stand-ins keep the name `vllm` from then on."""
    files.need(peer, arch)
    if "vllm" in sys.modules:
        raise UnsupportedError("this process has already imported another vLLM")
    # The copy has no __init__.py, so an installed vLLM would be found before it, wherever that is on sys.path.
    sys.modules["vllm"] = mock.NonCallableMock(__path__=[str(files.folder / "vllm")], __spec__=None)
    sys.modules.update({f"vllm.{name}": mock.NonCallableMock(**members) for name, members in _STAND_INS.items()})
    masks = importlib.import_module("vllm.v1.sample.ops.topk_topp_triton")
    gumbel = importlib.import_module("vllm.v1.worker.gpu.sample.gumbel")
    return masks.apply_top_k_top_p_triton, gumbel.gumbel_sample
