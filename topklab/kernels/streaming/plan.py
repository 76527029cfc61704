"""The tile that walks a row, and how many winners one walk keeps."""

from dataclasses import dataclass

from topklab.core.device import Device
from topklab.core.integers import ceil_div, next_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.variant import Refusal

# Few sizes, because each one is a Triton compile. A greater k takes several sweeps over the row.
SLOTS = (4, 8, 32, 128)
_TILE, _WARPS = 1024, 4  # eight elements per thread, as in the published 32 x 32 tile
_LARGEST_TILE = 8192
_MOST_VISITS = 2**31 - _LARGEST_TILE  # one program walks the whole row, which at this length takes seconds


@dataclass(frozen=True)
class StreamingPlan:
    rows: int  # per program
    columns: int  # per block
    slots: int  # of the running top-k
    warps: int

    def sweeps(self, problem: Problem) -> int:
        return ceil_div(problem.k, self.slots)

    def blocks(self, problem: Problem) -> int:
        return ceil_div(problem.n, self.columns)


def plan(problem: Problem, device: Device) -> StreamingPlan | Refusal:
    slots = next((slots for slots in SLOTS if slots >= problem.k), SLOTS[-1])
    columns = max(32, slots)
    if problem.n > _TILE // 2 and problem.rows * columns < _TILE * device.sms:
        columns = _TILE  # tiles of many rows would leave SMs idle during a long walk
    chosen = StreamingPlan(_TILE // columns, columns, slots, _WARPS)
    return validate(problem, chosen, device) or chosen


def validate(problem: Problem, plan: StreamingPlan, device: Device) -> Refusal | None:
    if not isinstance(plan, StreamingPlan):
        return Refusal(f"it needs a StreamingPlan, not {type(plan).__name__}")
    if any(type(size) is not int or size != next_power_of_two(size) for size in vars(plan).values()):
        return Refusal("rows, columns, slots and warps must be powers of two")
    if plan.columns < max(32, plan.slots):
        return Refusal("a block needs at least 32 columns, and as many as there are slots")
    if plan.rows * plan.columns > _LARGEST_TILE or plan.warps > 32:
        return Refusal(f"a tile holds at most {_LARGEST_TILE} elements, in at most 32 warps")
    if (visits := problem.n * plan.sweeps(problem)) > _MOST_VISITS:
        return Refusal(f"one program would visit {visits} elements of a row, and the limit is {_MOST_VISITS}")
    if ceil_div(problem.rows, plan.rows) >= 2**31:
        return Refusal(f"{problem.rows} rows need more programs than a grid has")
    return None
