"""The tile that walks a row, and how many winners one walk keeps."""

from dataclasses import dataclass

from topklab.core.device import Device
from topklab.core.integers import ceil_div, next_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.variant import Refusal

# Few sizes, because each one is a Triton compile. A greater k takes several sweeps over the row.
SLOTS = (4, 8, 32, 128)
# The published kernel's tile is 32 rows of 32 columns, with eight elements per thread.
_TILE = 1024
_MIN_COLUMNS = 32
_WARPS = 4
_MAX_WARPS = 32  # of a block
_MAX_TILE = 8192
_MAX_VISITS = 2**31 - _MAX_TILE  # one program walks the whole row, which at this length takes seconds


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
    columns = max(_MIN_COLUMNS, slots)
    # If tiles of many rows are too few to give every SM one, SMs would idle during a long walk. Then a tile is one row.
    leaves_sms_idle = problem.rows * columns < _TILE * device.sms
    if leaves_sms_idle and problem.n > _TILE // 2:
        columns = _TILE
    chosen = StreamingPlan(_TILE // columns, columns, slots, _WARPS)
    return validate(problem, chosen, device) or chosen


def validate(problem: Problem, plan: StreamingPlan, device: Device) -> Refusal | None:
    if not isinstance(plan, StreamingPlan):
        return Refusal(f"it needs a StreamingPlan, not {type(plan).__name__}")
    if any(type(size) is not int or size != next_power_of_two(size) for size in vars(plan).values()):
        return Refusal("rows, columns, slots and warps must be powers of two")
    if plan.columns < max(_MIN_COLUMNS, plan.slots):
        return Refusal(f"a block needs at least {_MIN_COLUMNS} columns, and as many as there are slots")
    if plan.rows * plan.columns > _MAX_TILE or plan.warps > _MAX_WARPS:
        return Refusal(f"a tile holds at most {_MAX_TILE} elements, in at most {_MAX_WARPS} warps")
    visits = problem.n * plan.sweeps(problem)
    if visits > _MAX_VISITS:
        return Refusal(f"one program would visit {visits} elements of a row, and the limit is {_MAX_VISITS}")
    if ceil_div(problem.rows, plan.rows) >= 2**31:
        return Refusal(f"{problem.rows} rows need more programs than a grid has")
    return None
