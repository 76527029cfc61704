"""NVIDIA's guess-verify-refine V2, a CuTe DSL kernel, from the two Python files that FlashInfer's wheel has of it."""

import importlib
import importlib.util
import shutil
import sys
from pathlib import Path

import torch

from topklab.core.device import Device
from topklab.core.errors import UnsupportedError
from topklab.core.files import replacing
from topklab.lab.bench.peers import native, wheels
from topklab.lab.bench.peers.errors import not_built
from topklab.lab.bench.workloads import Call, Result, Workload
from topklab.runtime.cache import cache_dir

_WHEEL = "flashinfer-python"
_SHORTEST, _LONGEST = 8192, 1 << 20


def host_file() -> Path:
    return cache_dir() / f"gvr2-{wheels.WHEELS[_WHEEL][0]}" / "gvr2_topk_host.py"


def fetch() -> Path:
    """Put its files into the cache. The host's comes last, so that with it all are there."""
    if not host_file().exists():
        for part in ("decode.py", "host.py"):
            source = wheels.unpacked(_WHEEL) / (wheels.GVR2_FILES + part)
            with replacing(host_file().with_name(source.name)) as draft:
                shutil.copyfile(source, draft)
    return host_file()


def check(w: Workload) -> None:
    """Raises UnsupportedError for a workload that it does not take."""
    native.refuse_unless_plain(w, (torch.float32,))
    if not (_SHORTEST <= w.n <= _LONGEST and w.n % 4 == 0 and w.k <= 2048):
        raise UnsupportedError("it is run on rows of 8192 to 2^20 that fill whole 16 bytes, for k up to 2048")


def prepare(w: Workload, sorted: bool, device: Device) -> tuple[Call, str]:
    """The call, and what it runs. Unsorted, it returns indices alone, and is not charged for values."""
    if not all(map(importlib.util.find_spec, ("cutlass", "tvm_ffi"))):
        raise UnsupportedError("it needs the CuTe DSL and TVM's FFI: run `pip install '.[gvr2]'` in a topklab checkout")
    check(w)
    if not host_file().exists():
        raise not_built("gvr2", device.arch)
    if str(host_file().parent) not in sys.path:
        sys.path.append(str(host_file().parent))  # its files import each other by their bare names
    host = importlib.import_module(host_file().stem)
    lengths = torch.full((w.rows,), w.n, dtype=torch.int32, device="cuda")
    indices = lengths.new_empty(w.rows, w.k)
    workspace = lengths.new_zeros(host.workspace_bytes(), dtype=torch.uint8)

    def call(x: torch.Tensor) -> Result:
        host.run_varlen(x, None, lengths, indices, max_seq_len=w.n, top_k=w.k, workspace=workspace)
        return native.in_order(x.gather(1, indices), indices) if sorted else (None, indices)

    return call, f"GVR V2 ({wheels.requirement(_WHEEL)})" + ", then torch.sort" * sorted
