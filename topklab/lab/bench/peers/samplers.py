"""The token samplers of FlashInfer, SGLang and vLLM, for the sampling study.

A peer may have several ways to draw the same tokens. Its function here returns all of them, by what each runs, and the
study keeps the fastest. In every one the temperature comes first, then top-k, and then top-p of what is left.
"""

import ctypes
import functools
import importlib.util
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, cast

import torch
from torch import Tensor

from topklab.core.device import Device
from topklab.core.errors import UnsupportedError
from topklab.lab.bench.peers import ffi, packaged, wheels
from topklab.lab.bench.peers.errors import MissingPeerError
from topklab.lab.bench.peers.hopper import ARCH, SGLANG_FLAGS, HopperLibrary
from topklab.lab.bench.workloads import Workload

FLASHINFER, SGLANG, VLLM = NAMES = ("flashinfer_sampler", "sglang_sampler", "vllm_sampler")

Ways = dict[str, Callable[[Tensor], Tensor]]  # from logits to tokens

_SEED = 1
_WORKSPACE_BYTES = 1 << 20  # what FlashInfer's wrapper gives its softmax
# sglang_sampling.cu has a kernel for each of these. SGLang's choice among them is fitted to a B300, so all are timed.
_SGLANG_ROWS = ((151936, torch.float32), (128256, torch.bfloat16))
_SOFTMAX_TUNINGS = ((512, 4), (512, 8), (512, 10), (512, 16), (256, 8), (256, 16))  # threads, and blocks in a cluster
_SOFTMAX_SAMPLE_CLUSTERS = (8, 10, 16)
_CAKE_BATCHES, _CAKE_K = (1, 8, 64, 256, 1024), 50  # cake_sampling.cu knows FlashInfer's choice of kernel for these
_CAKE_SLAB = 1024  # entries of scratch for each row


class Draw(NamedTuple):
    """What a sampler is asked for. The workload's k is top-k, and 0 keeps all."""

    workload: Workload
    temperatures: Tensor  # one for each row
    top_p: float


def _cut_out_cake_kernels(folder: Path) -> None:
    """Write Cake's generated source as one header, without the kernels that we do not launch: it is 56 MB long."""
    wanted = set(re.findall(r"kernel_cake_\w+", Path(__file__).with_name("cake_sampling.cu").read_text("utf-8")))
    kernel = re.compile(r"^__global__[^\n]*\n(?P<name>\w+)\(.*?^}\n", re.MULTILINE | re.DOTALL)
    parts = sorted((folder / wheels.CAKE_KERNELS).glob("*.cuh"), key=lambda path: (len(path.name), path.name))
    source = "".join(part.read_text("utf-8") for part in parts)
    kept = kernel.sub(lambda found: found[0] if found["name"] in wanted else "", source)
    (folder / "cake_kernels.cuh").write_text(kept, "utf-8")


_SMALL = ("-cudart=shared", "--compress-mode=size")
_FLASHINFER_INCLUDES = (wheels.CCCL_HEADERS, "flashinfer/data/include", wheels.CURAND_HEADERS)
_FLASHINFER = HopperLibrary(
    FLASHINFER,
    "flashinfer_sampling.cu",
    ("flashinfer-python", "cuda-cccl", "nvidia-curand"),
    ("--use_fast_math", *_SMALL, *(f"-I{folder}" for folder in _FLASHINFER_INCLUDES)),
)
_SGLANG = HopperLibrary(SGLANG, "sglang_sampling.cu", ("sglang", ffi.WHEEL), SGLANG_FLAGS)
_CAKE = HopperLibrary(SGLANG, "cake_sampling.cu", ("flashinfer-python",), (*_SMALL, "-I."), _cut_out_cake_kernels)
_VLLM = wheels.Carried("vllm", ("vllm",), left_out=("third_party",), label="sampler")


def build(name: str, arch: str, python: str) -> list[Path]:
    """What `topklab peers` does for one of NAMES."""
    if name == VLLM:
        return [_VLLM.fetch()]
    if arch != ARCH:
        return []
    if name == SGLANG:
        return [path for library in (_SGLANG, _CAKE, _FLASHINFER) for path in library.build(arch, python)]
    top_ks = [packaged.Library("flashinfer", dtype, arch) for dtype in packaged.RECIPES["flashinfer"].dtypes]
    return [*_FLASHINFER.build(arch, python), *(library.build() for library in top_ks)]


def flashinfer(draw: Draw, device: Device) -> Ways:
    """Its kernels take fp32, so the time includes converting other logits. A top-k converts only its winners."""
    w, column = draw.workload, draw.temperatures[:, None]
    library, origin = _FLASHINFER.built(device.arch), wheels.requirement("flashinfer-python")
    from_probs = _flashinfer_from_probs(draw, device)
    if w.k:
        top_k, _ = packaged.prepare("flashinfer", w, False, device)

        def among_winners(x: Tensor) -> Tensor:
            values, indices = cast(tuple[Tensor, Tensor], top_k(x))
            chosen = from_probs((values / column).softmax(1))
            return indices.gather(1, chosen[:, None].long())[:, 0]

        return {f"FlashInfer's top-k, torch's softmax of the winners, and its top-p sampler ({origin})": among_winners}

    probs = draw.temperatures.new_empty(w.shape)
    workspace = probs.new_zeros(_WORKSPACE_BYTES, dtype=torch.uint8)
    tokens = probs.new_empty(w.rows, dtype=torch.int32)

    def by_softmax(x: Tensor) -> Tensor:
        _call(library, "softmax", x.float(), probs, draw.temperatures, workspace, _WORKSPACE_BYTES, *w.shape)
        return from_probs(probs)

    def by_gumbel(x: Tensor) -> Tensor:
        _call(library, "from_logits", x / column, tokens, *w.shape, _SEED)
        return tokens

    ways: Ways = {f"FlashInfer's softmax, then its sampler ({origin})": by_softmax}
    if draw.top_p >= 1:
        ways[f"FlashInfer's Gumbel kernel ({origin})"] = by_gumbel
    return ways


def sglang(draw: Draw, device: Device) -> Ways:
    """Its softmax and then one of FlashInfer's samplers. Without filters, fp32 logits also have a fused kernel."""
    w, origin = draw.workload, wheels.requirement("sglang")
    if (w.n, w.dtype) not in _SGLANG_ROWS:
        raise UnsupportedError("it is built for rows of 151936 in fp32, and of 128256 in bf16")
    library = ffi.load(_SGLANG.built(device.arch), SGLANG, device.arch)
    from_probs = _cake_from_probs(draw, device) if w.k else _flashinfer_from_probs(draw, device)
    probs = draw.temperatures.new_empty(w.shape)

    def by_softmax(threads: int, cluster: int, x: Tensor) -> Tensor:
        rows_per_temperature = 1
        library[f"softmax_{w.n}_{threads}_{cluster}"](x, probs, draw.temperatures, rows_per_temperature, cluster)
        return from_probs(probs)

    title = f"SGLang's softmax, then FlashInfer's {'cake_sampling' if w.k else 'sampler'} ({origin})"
    ways: Ways = {
        f"{title}: {cluster} blocks of {threads} threads": functools.partial(by_softmax, threads, cluster)
        for threads, cluster in _SOFTMAX_TUNINGS
    }
    if w.k or draw.top_p < 1 or w.dtype != torch.float32:
        return ways

    top_ks = probs.new_full((w.rows,), w.n, dtype=torch.int32)  # It only tells greedy rows from the others.
    philox_state = torch.tensor([_SEED]), torch.tensor([0]), torch.tensor([0])  # the seed and two offsets, on the host
    chances, tokens = probs.new_empty(w.rows, 1), probs.new_empty(w.rows, 1, dtype=torch.int64)

    def fused(cluster: int, x: Tensor) -> Tensor:
        library[f"softmax_sample_{cluster}"](x, probs, draw.temperatures, top_ks, *philox_state, chances, tokens)
        return tokens[:, 0]

    for cluster in _SOFTMAX_SAMPLE_CLUSTERS:
        ways[f"SGLang's softmax_sample ({origin}): {cluster} blocks"] = functools.partial(fused, cluster)
    return ways


def vllm(draw: Draw, device: Device) -> Ways:
    """Its Triton kernels: one masks a scaled fp32 copy of the logits, and one draws by Gumbel noise."""
    if not importlib.util.find_spec("triton"):
        raise MissingPeerError("it needs Triton: run `pip install '.[triton]'` in a topklab checkout")
    from topklab.lab.bench.peers import vllm_modules

    mask, gumbel_sample = vllm_modules.load(_VLLM, VLLM, device.arch)
    w, temperatures = draw.workload, draw.temperatures
    top_ks = temperatures.new_full((w.rows,), w.k, dtype=torch.int32) if w.k else None
    top_ps = temperatures.new_full((w.rows,), draw.top_p) if draw.top_p < 1 else None
    has_filters = top_ks is not None or top_ps is not None
    requests = seeds = positions = torch.arange(w.rows, device=temperatures.device)

    def call(x: Tensor) -> Tensor:
        if has_filters:
            x = mask(x / temperatures[:, None], top_ks, top_ps, has_topp_only_rows=top_ks is None)
        return gumbel_sample(
            x, requests, temperatures, seeds, positions, apply_temperature=not has_filters, is_drafting=False
        )

    kernels = "top-k and top-p mask, then its Gumbel kernel" if has_filters else "Gumbel kernel"
    return {f"vLLM's {kernels} ({wheels.requirement('vllm')})": call}


WAYS = {FLASHINFER: flashinfer, SGLANG: sglang, VLLM: vllm}


def _flashinfer_from_probs(draw: Draw, device: Device) -> Callable[[Tensor], Tensor]:
    library = _FLASHINFER.built(device.arch)
    tokens = draw.temperatures.new_empty(draw.workload.rows, dtype=torch.int32)
    valid = torch.empty_like(tokens, dtype=torch.bool)

    def from_probs(probs: Tensor) -> Tensor:
        _call(library, "from_probs", probs, tokens, valid, *probs.shape, ctypes.c_float(draw.top_p), _SEED)
        return tokens

    return from_probs


def _cake_from_probs(draw: Draw, device: Device) -> Callable[[Tensor], Tensor]:
    w = draw.workload
    if w.k != _CAKE_K or w.rows not in _CAKE_BATCHES:
        raise UnsupportedError(f"with a top-k, it is run for k={_CAKE_K} on batches of {_CAKE_BATCHES}")
    library = _CAKE.built(device.arch)
    values = draw.temperatures.new_empty(w.rows, _CAKE_SLAB)
    indices = torch.empty_like(values, dtype=torch.int32)
    tokens, counts = indices.new_empty(w.rows), indices.new_empty(w.rows)

    def from_probs(probs: Tensor) -> Tensor:
        top_p = ctypes.c_float(draw.top_p)
        _call(library, "sample", probs, tokens, values, indices, counts, *w.shape, w.k, top_p, _SEED)
        return tokens

    return from_probs


def _call(library: Path, function: str, *arguments: Tensor | int | ctypes.c_float) -> None:
    """Call an entry point whose last argument is the stream. A tensor is passed as its address."""
    typed = [ctypes.c_void_p(each.data_ptr()) if isinstance(each, Tensor) else each for each in arguments]
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    if status := getattr(ctypes.CDLL(str(library)), function)(*typed, stream):
        raise RuntimeError(f"{function} of {library.name} returned CUDA error {status}")
