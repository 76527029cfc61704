"""Running the cascade on a GPU: empty the slots, make one or two passes, and unpack."""

from collections.abc import Iterator
from pathlib import Path

import torch

from topklab.core.integers import ceil_div
from topklab.core.keys import dtype_name
from topklab.core.problem import Problem
from topklab.core.trace import Step
from topklab.kernels.atomic.plan import AtomicPlan
from topklab.kernels.atomic.records import Observed, log_capacity, records_of
from topklab.kernels.atomic.stages import EMPTY, Decoder
from topklab.kernels.layout import TENSORS, Tensors, layout_of, trace_buffer
from topklab.runtime.nvrtc import CudaSource
from topklab.runtime.parameters import Address, i32, pointer
from topklab.runtime.program import Kernel, Program, lay_out_scratch

_HERE = Path(__file__).parent
_UNPACK_THREADS = 256
_SLOT_BYTES = 8
_TALLY_WORDS = 3  # of Recorder::Tally in slots.cuh
_VISIT_WORDS = 5  # of Recorder::Visit


def program(problem: Problem, plan: AtomicPlan, traced: bool) -> Program:
    """A launch for each pass, then one that unpacks. Zeroed scratch memory is a set of empty slots."""
    order: dict[str, int | str] = {"FORMAT": dtype_name(problem.dtype), "LARGEST": problem.largest}
    tuning = {"VECTOR": plan.vector, "LOADS": plan.loads, "PEEK": plan.peek, "TRACE": traced}
    (slots, winners, block_best), scratch_bytes = _scratch(problem, plan)
    layout = layout_of(problem)
    stages = []
    for number, stage in enumerate(plan.stages):
        source = CudaSource.of(_HERE / "cascade.cu", "atomic_cascade", STAGE=stage, **order, **tuning)
        scratch = {
            "slots": pointer(slots),
            "winners": pointer(winners),
            "block_best": pointer(block_best),
            "trace": pointer(trace_buffer(traced, number)),
            "blocks": i32(plan.blocks),
            "trace_capacity": i32(log_capacity(problem, plan)),
        }
        shared_bytes = 2 * problem.k * _SLOT_BYTES  # A block holds its own slots, and the first pass's winners.
        grid = problem.rows * plan.blocks
        stages.append(Kernel(source, grid, plan.threads, (TENSORS, layout, scratch), shared_bytes))
    unpack = CudaSource.of(_HERE / "unpack.cu", "atomic_unpack", STAGE=plan.stages[-1], **order)
    grid = ceil_div(problem.rows * problem.k, _UNPACK_THREADS)
    stages.append(Kernel(unpack, grid, _UNPACK_THREADS, (TENSORS, layout, pointer(slots))))
    return Program(stages, scratch_bytes, clears_scratch=True)


def _scratch(problem: Problem, plan: AtomicPlan) -> tuple[list[Address], int]:
    """The final slots. With two passes, also the slots of the first, and the best key that each of its blocks met."""
    slots_bytes = problem.rows * problem.k * _SLOT_BYTES
    if plan.packed:
        return lay_out_scratch(slots_bytes, 0, 0)
    return lay_out_scratch(slots_bytes, slots_bytes, problem.rows * plan.blocks * _SLOT_BYTES)


def trace(problem: Problem, plan: AtomicPlan, tensors: Tensors) -> list[Step]:
    k = problem.k
    words = 1 + (_TALLY_WORDS + 1) * k + _VISIT_WORDS * log_capacity(problem, plan)
    recorders = tensors.x.new_zeros((len(plan.stages), problem.rows, plan.blocks + 1, words), dtype=torch.int64)
    scratch = program(problem, plan, True).run(*tensors, *recorders)
    (last_slots, first_slots, _), _ = _scratch(problem, plan)
    final_slots = [
        (scratch[place.offset :].view(torch.int64)[: problem.rows * k] ^ EMPTY).view(problem.rows, k).tolist()
        for place in ([last_slots] if plan.packed else [first_slots, last_slots])
    ]
    steps: list[Step] = []
    for stage, by_row, slots in zip(plan.stages, recorders.cpu(), final_slots, strict=True):
        for row in range(problem.rows):
            *blocks, merged = _read(by_row[row], k)
            decode = Decoder(stage, problem.dtype, final_slots[0][row])
            steps += records_of(row, decode, [*blocks, merged._replace(slots=slots[row])])
    return steps


def _read(recorders: torch.Tensor, k: int) -> Iterator[Observed]:
    for words in recorders:
        count, tallies, slots, log = words.tensor_split((1, 1 + _TALLY_WORDS * k, 1 + (_TALLY_WORDS + 1) * k))
        visits, rivals, _ = tallies.view(k, _TALLY_WORDS).T.tolist()
        log = log.view(len(log) // _VISIT_WORDS, _VISIT_WORDS)[: int(count)] ^ torch.tensor([0, 0, EMPTY, EMPTY, 0])
        yield Observed((slots ^ EMPTY).tolist(), visits, rivals, log.tolist())
