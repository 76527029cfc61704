"""SGLang's and TensorRT-LLM's expert routers, for the two layers of the routing study.

`gpt_oss` is a softmax over the top 4 of 128 bf16 logits. `deepseek_v3` takes 8 of 256 fp32 logits from the best 4 of 8
groups, by sigmoid and bias, then renormalises and scales. Both peers write fp32 weights and int32 indices.
"""

import ctypes
from pathlib import Path

import torch

from topklab.core.device import Device
from topklab.lab.bench.peers import ffi, wheels
from topklab.lab.bench.peers.hopper import SGLANG_FLAGS, HopperLibrary
from topklab.lab.bench.workloads import Call, Result, Workload


def _cut_out_noaux_kernel(folder: Path) -> None:
    """Write TensorRT-LLM's kernel as a header, without the host code after it, which needs their whole runtime."""
    source = (folder / wheels.TRTLLM_ROUTER / "noAuxTcKernels.cu").read_text("utf-8")
    before_launcher = source[source.index("namespace tensorrt_llm::kernels {") : source.index("void invokeNoAuxTc")]
    kernel, _, _launcher_template = before_launcher.rpartition("template")
    (folder / "trtllm_noaux.cuh").write_text(kernel + "}\n", "utf-8")


_TRTLLM_INCLUDES = (wheels.CCCL_HEADERS, "flashinfer/data/include", "flashinfer/data/csrc", ".")
SGLANG = HopperLibrary("sglang_router", "sglang_route.cu", ("sglang", ffi.WHEEL), SGLANG_FLAGS)
TRTLLM = HopperLibrary(
    "trtllm_router",
    "trtllm_route.cu",
    ("flashinfer-python", "cuda-cccl"),
    ("--use_fast_math", "-cudart=shared", *(f"-I{folder}" for folder in _TRTLLM_INCLUDES)),
    _cut_out_noaux_kernel,
)
LIBRARIES = {library.peer: library for library in (SGLANG, TRTLLM)}


def sglang(layer: str, w: Workload, device: Device, bias: torch.Tensor | None, scale: float) -> tuple[Call, str]:
    """The call for the layer of that name, and what it runs."""
    run = ffi.load(SGLANG.built(device.arch), SGLANG.peer, device.arch)[layer]
    weights, indices = _outputs(w)
    # In the order of their launcher's parameters, since the FFI takes no keywords.
    options = {
        "out_packed": None,
        "num_non_padded": None,
        "num_shared": 0,
        "scale": scale,
        "renorm_eps": 0.0,
        "renormalize": True,
        "apply_scale": True,
        "logit_scale": 1.0,
        "expert_map": None,
        "input_ids": None,
        "bias_alt": None,
        "bias_alt_token_id": 0,
        "dp_real_rows": None,
    }

    def call(x: torch.Tensor) -> Result:
        run(x, bias, weights, indices, *options.values())
        return weights, indices

    return call, f"SGLang route_warp ({wheels.requirement('sglang')})"


def trtllm(layer: str, w: Workload, device: Device, bias: torch.Tensor | None, scale: float) -> tuple[Call, str]:
    """As `sglang`."""
    run = getattr(ctypes.CDLL(str(TRTLLM.built(device.arch))), layer)
    weights, indices = _outputs(w)

    def call(x: torch.Tensor) -> Result:
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        with_bias = () if bias is None else (_pointer(bias), ctypes.c_double(scale))
        if status := run(_pointer(x), _pointer(weights), _pointer(indices), w.rows, stream, *with_bias):
            raise RuntimeError(f"TensorRT-LLM's router returned CUDA error {status}")
        return weights, indices

    kernel = "reduceTopK inside a kernel of ours" if bias is None else "deepseek_v3_topk_kernel"
    return call, f"TensorRT-LLM's {kernel} ({wheels.requirement('flashinfer-python')})"


def _outputs(w: Workload) -> tuple[torch.Tensor, torch.Tensor]:
    weights = torch.empty(w.rows, w.k, dtype=torch.float32, device="cuda")
    return weights, torch.empty_like(weights, dtype=torch.int32)


def _pointer(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())
