"""The kernels that compare_machine_code.py compares: every kernel and step of every CUDA C++ family.

Run as `python kernel_corpus.py ARCH`, it compiles them with the topklab that is on the path, and prints one line of
JSON for each: its title, name, registers and cubin. The cases are calls and not plans, so that a planner's change
shows up too.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import bfloat16, float16, float32, float64, int8, int16, int32, int64, uint8

import topklab
from topklab.core.device import H100
from topklab.core.problem import describe
from topklab.kernels.reduce.plan_types import Instruction
from topklab.kernels.reduce.variants import variant_of
from topklab.kernels.variant import Variant
from topklab.ops.route.layer import Router
from topklab.ops.route.teams.launch import COUNT_SOURCE, route_source
from topklab.ops.route.teams.plan import TeamPlan, plan_teams
from topklab.runtime.cache import compiled
from topklab.runtime.cubin import Source
from topklab.runtime.nvrtc import CudaSource


class Call(NamedTuple):
    rows: int
    n: int
    k: int
    dtype: torch.dtype = float32
    options: str = ""  # any of the words smallest, unsorted, strided, ragged and traced

    def __str__(self) -> str:
        return f"{self.rows}x{self.n} k={self.k} {str(self.dtype).removeprefix('torch.')} {self.options}".strip()


CALLS = {
    "sieve": (
        # ShortRows
        Call(4096, 256, 8),
        Call(65536, 256, 8, bfloat16),
        Call(65536, 1000, 32, float16, "smallest"),
        Call(65536, 100, 5, float32, "smallest ragged traced"),
        Call(65536, 16, 16, int8),
        Call(4096, 200, 20, float64, "strided"),
        Call(65536, 512, 4, int32),
        Call(65536, 1000, 100, bfloat16),
        # LongRows, held in registers
        Call(2, 150000, 20),
        Call(8, 32000, 50, bfloat16, "smallest traced"),
        Call(4, 5000, 10, float16, "ragged"),
        Call(4, 5000, 10, int64, "strided"),
        Call(4, 9000, 10, uint8),
        Call(4, 9000, 100, float32, "smallest"),
        # LongRows, streamed
        Call(4096, 16384, 256),
        Call(64, 151936, 50, bfloat16),
        Call(512, 65536, 2048, float32, "smallest ragged"),
        Call(8192, 2048, 16, float16, "smallest traced"),
        Call(1, 2**27, 16, float64),
        Call(1, 2**28, 100),
        Call(512, 65536, 500, int16, "strided"),
        Call(512, 65536, 50, uint8, "smallest"),
        # BinnedRows that sort in rounds
        Call(1024, 16384, 9000),
        Call(8, 8192, 5000, float64, "smallest traced"),
        # Columns
        Call(16384, 4096, 8, float32, "strided"),
        Call(1024, 65536, 32, bfloat16, "strided smallest ragged traced"),
        Call(16384, 4096, 8, int64, "strided"),
        # Transposed
        Call(2048, 4096, 1024, float32, "strided"),
        Call(2048, 4096, 2048, bfloat16, "strided unsorted"),
        # Tiers
        Call(512, 2**20, 64, float32, "ragged"),
        # LargeK
        Call(1, 2**26, 65536),
        Call(1, 2**22, 2**21, float32, "unsorted"),
        Call(4, 2**22, 20000, bfloat16, "smallest ragged traced"),
        Call(1, 2**24, 30000, float64),
        Call(2, 2**22, 2**21, int64, "smallest"),
        Call(12, 10**6, 500000, float16, "strided"),
        Call(999, 9000, 5000, float32, "unsorted"),
        Call(999, 9000, 5000, int64, "unsorted traced"),
        Call(1, 2**22, 2**21, uint8),
    ),
    "atomic": (Call(1, 2**24, 8), Call(4, 2**20, 8, int64, "smallest"), Call(4, 9999, 3, int32, "strided traced")),
    "unit": (Call(65536, 64, 4, bfloat16), Call(4096, 256, 3, float32, "strided smallest")),
    "plane": (Call(4096, 1000, 8, float32, "ragged"), Call(512, 4096, 100, int64, "traced")),
    "cube": (Call(1, 2**24, 8), Call(64, 65536, 300, float64, "smallest")),
}
EXTREMES = (
    (Instruction(extreme=True), Call(4096, 4096, 1, float16)),
    (Instruction(extreme=True), Call(4096, 4096, 1, float32, "smallest strided")),
    (Instruction(extreme=True, indices=False, widens=True), Call(1, 2**24, 1, bfloat16, "smallest")),
)
LAYERS = (  # each with the dtype of its bias
    (Router(128, 4, bfloat16), None),
    (Router(256, 8, float32, "sigmoid", 8, 4, True), float32),
    (Router(256, 8, bfloat16, "sigmoid", 8, 4, True), bfloat16),
    (Router(160, 6, float16, "softmax", 8, 3), None),
    (Router(512, 10, float16, "softmax", renormalize=True), None),
    (Router(63, 20, float32, "raw"), None),
)


def _sources_of(variant: Variant, call: Call) -> Iterator[Source]:
    strided = "strided" in call.options
    shape = (call.n, call.rows) if strided else (call.rows, call.n)
    problem: Any = describe(
        torch.empty(shape, dtype=call.dtype, device="meta"),
        call.k,
        dim=0 if strided else 1,
        largest="smallest" not in call.options,
        sorted="unsorted" not in call.options,
        lengths_dtype=int32 if "ragged" in call.options else None,
    )
    yield from variant.sources(problem, variant.plan(problem, H100), "traced" in call.options)


def _operators() -> Iterator[tuple[str, list[Source]]]:
    """With a tensor for each keyword, `sample` and `topk_indices` compile all of their code."""
    for rows, dtype in ((8, float32), (1024, bfloat16)):
        x = torch.empty(rows, 151936, dtype=dtype, device="meta")
        shares, counts = torch.empty(rows, device="meta"), torch.empty(rows, dtype=int32, device="meta")
        calls: dict[Any, dict[str, Any]] = {
            topklab.sample: {"top_k": counts, "top_p": shares, "min_p": shares, "seed": 0},
            topklab.logprobs: {"k": 20},
            topklab.topk_indices: {"k": 512, "starts": counts, "lengths": counts, "page_table": counts[:, None]},
        }
        for function, keywords in calls.items():
            request, inputs, _ = function.parse(x, **keywords)
            program = function.operator.plan(request, inputs, H100).program
            yield f"{function.__name__} of {rows} rows", list(program.sources)


def _cases() -> Iterator[tuple[str, list[Source]]]:
    for name, calls in CALLS.items():
        for call in calls:
            yield f"{name} {call}", list(_sources_of(topklab.variants()[name], call))
    for instruction, call in EXTREMES:
        yield f"extreme {call}", list(_sources_of(variant_of(None, instruction), call))
    for router, bias_dtype in LAYERS:
        plan = plan_teams(router, H100)
        assert isinstance(plan, TeamPlan), plan
        yield f"route {router.experts} k={router.k} {router.dtype}", [route_source(router, plan, bias_dtype)]
    yield "route counts", [COUNT_SOURCE]
    yield from _operators()
    example = Path(topklab.__file__).parents[1] / "examples" / "biased_topk.cu"
    yield "topk.cuh", [CudaSource.of(example, "by_block", BLOCK_THREADS=128)]  # its cubin also holds by_warp


def corpus() -> dict[str, Source]:
    """Each kernel under the title of its first launch. Titles hold no kernel's name, so a rename keeps them."""
    titles: dict[Source, str] = {}
    for case, sources in _cases():
        for launch, source in enumerate(sources):
            titles.setdefault(source, f"{case}, launch {launch}")
    return {title: source for source, title in titles.items()}


def main(arch: str) -> None:
    for title, source in corpus().items():
        cubin = compiled(source, arch)
        print(json.dumps({"title": title, "name": cubin.name, "registers": cubin.registers, "cubin": cubin.code.hex()}))


if __name__ == "__main__":
    main(sys.argv[1])
