"""Running the cascade on a GPU: empty the slots, one or two passes, unpack."""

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
from topklab.kernels.layout import SIGNATURE, layout, pointers
from topklab.kernels.variant import Tensors
from topklab.runtime.launcher import Launch
from topklab.runtime.nvrtc import CudaSource

_HERE = Path(__file__).parent
_UNPACK_THREADS = 256
_TALLY_WORDS, _VISIT_WORDS = 3, 5  # of Recorder in slots.cuh


def sources(problem: Problem, plan: AtomicPlan, traced: bool) -> list[CudaSource]:
    """A kernel for each pass, then the one that unpacks."""
    order: dict[str, int | str] = {"FORMAT": dtype_name(problem.dtype), "LARGEST": problem.largest}
    tuning = {"VECTOR": plan.vector, "LOADS": plan.loads, "PEEK": plan.peek, "TRACE": traced}
    return [
        *(
            CudaSource.of(_HERE / "cascade.cu", "atomic_cascade", STAGE=stage, **order, **tuning)
            for stage in plan.stages
        ),
        CudaSource.of(_HERE / "unpack.cu", "atomic_unpack", STAGE=plan.stages[-1], **order),
    ]


class Runner:
    def __init__(self, problem: Problem, plan: AtomicPlan, traced: bool = False) -> None:
        *passes, unpack = sources(problem, plan, traced)
        grid, shared_bytes = problem.rows * plan.blocks, 16 * problem.k
        self._passes = [Launch(source, f"{SIGNATURE} PPPPii", grid, plan.threads, shared_bytes) for source in passes]
        self._slots = problem.rows * problem.k
        self._unpack = Launch(unpack, f"{SIGNATURE} P", ceil_div(self._slots, _UNPACK_THREADS), _UNPACK_THREADS)
        self._words = self._slots if plan.packed else 2 * self._slots + grid
        self._layout = layout(problem)
        self._shape = (plan.blocks, log_capacity(problem, plan))

    def __call__(self, tensors: Tensors) -> None:
        self.run(tensors, None)

    def run(self, tensors: Tensors, recorders: torch.Tensor | None) -> torch.Tensor:
        """Returns the scratch: the final slots; after two passes also the first one's, and its best key per block."""
        scratch = tensors.indices.new_zeros(self._words, dtype=torch.int64)
        common, slots = (*pointers(tensors), *self._layout), scratch.data_ptr()
        for number, launch in enumerate(self._passes):
            trace = 0 if recorders is None else recorders[number].data_ptr()
            launch(*common, slots, slots + 8 * self._slots, slots + 16 * self._slots, trace, *self._shape)
        self._unpack(*common, slots)
        return scratch


def trace(problem: Problem, plan: AtomicPlan, tensors: Tensors) -> list[Step]:
    k, passes = problem.k, len(plan.stages)
    words = 1 + (_TALLY_WORDS + 1) * k + _VISIT_WORDS * log_capacity(problem, plan)
    recorders = tensors.indices.new_zeros((passes, problem.rows, plan.blocks + 1, words), dtype=torch.int64)
    scratch = Runner(problem, plan, traced=True).run(tensors, recorders)
    # The first pass's slots lie after the second's.
    final_slots = (scratch[: passes * problem.rows * k] ^ EMPTY).view(passes, problem.rows, k).flip(0).tolist()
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
