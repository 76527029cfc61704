"""From a top-k problem to the rules' terms, and from their answers to plans."""

import math
from dataclasses import dataclass, replace

from topklab.core.device import Device
from topklab.core.integers import ceil_div, clamp, next_power_of_two, previous_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.heuristic import rules
from topklab.kernels.heuristic.rules import Config, Dims, Hint, Options, Reduction
from topklab.kernels.variant import Refusal

MAX_K = 1024
# One program may take a round per element, each about 0.3 us, so this keeps the worst input within two seconds.
MAX_PART = 1 << 22
MAX_TILE = 16384  # elements; a tile lives in registers
MAX_ITEMS_PER_THREAD = 128  # The compiler unrolls every step over them.
MAX_NETWORK_K = 64  # a network's code, and the time to compile it, grow with log(k) squared
# Each width of the running result and of a row is one more kernel to compile, so the small ones are not told apart.
_SLOTS = (8, 32, 128, 256, 512, MAX_K)
_MIN_COLUMNS = 32
_FITTED_TILE = 4096  # what a tile shrinks back to when k has widened it: the rules' largest for more than one row

_WARP = 32
_MAX_WARPS = 32  # of a block
_MAX_TILES_PER_PROGRAM = 4096

# The rest are Inductor's numbers.
_TINY_OUTER_SHAPES = ((512, 512), (256, 1024))  # (x, r): a reduction that fits either gets the hint OUTER_TINY
_MAX_PERSISTENT_INNER = 1024  # the longest part that takes a single tile, where memory runs along the row
_MAX_PERSISTENT_OTHER = 64  # and where it does not
_PROGRAMS_PER_SM = 8  # of its mix-order kernels, in which a program walks many rows
_MIN_ROWS_PER_PROGRAM = 16
_MAX_ROWS_PER_PROGRAM = 128


@dataclass(frozen=True)
class TilePlan:
    """A program takes y_block * x_block rows, and r_block columns at a time."""

    x_block: int
    y_block: int
    r_block: int
    warps: int
    persistent: bool = False  # r_block spans the row, or the row's part, so there is no loop
    split: int = 1  # the most programs that share a row; a second launch merges their parts
    tiles: int = 1  # how many tiles of rows a program takes, one after another
    stages: int = 1  # of the software pipeline over those tiles
    network: bool = False  # a tile's best come from a bitonic network, not from rounds of taking the maximum
    waves_per_eu: int = 0  # ROCm only

    @property
    def elements(self) -> int:
        return self.x_block * self.y_block * self.r_block


def slots_of(problem: Problem) -> int:
    """The width of the running result."""
    return next((slots for slots in _SLOTS if slots >= problem.k), MAX_K)


def sizes_of(problem: Problem) -> Dims:
    """Rows are numbered y * sizes.x + x."""
    return Dims(problem.inner, problem.outer, problem.n) if problem.inner > 1 else Dims(problem.outer, 1, problem.n)


def strides_of(problem: Problem, output: bool = False) -> Dims:
    outer, axis, inner = problem.out_strides if output else problem.strides
    return Dims(inner, outer, axis) if problem.inner > 1 else Dims(outer, 0, axis)


def part_of(problem: Problem, plan: TilePlan) -> int:
    """The columns that one program takes: a whole number of tiles."""
    return ceil_div(problem.n, plan.split * plan.r_block) * plan.r_block


def grid_of(problem: Problem, plan: TilePlan) -> Dims:
    """Programs along each dimension."""
    return Dims(*map(ceil_div, sizes_of(problem), (plan.x_block * plan.tiles, plan.y_block, part_of(problem, plan))))


def reduction_of(problem: Problem) -> Reduction:
    x, y, r = map(next_power_of_two, sizes_of(problem))
    strides = strides_of(problem)
    if strides.r == 1:
        hint = Hint.INNER
    elif strides.x == 1:
        is_tiny = any(x <= max_x and r <= max_r for max_x, max_r in _TINY_OUTER_SHAPES)
        hint = Hint.OUTER_TINY if is_tiny else Hint.OUTER
    else:
        hint = Hint.NONE
    # As in Inductor, a dimension scores the bytes that are adjacent along it.
    scores = (
        problem.input_bytes * (read == 1) + problem.output_bytes * (written == 1)
        for read, written in zip(strides, strides_of(problem, output=True), strict=True)
    )
    loads = 2 + problem.ragged  # the tile, the winners' values, the lengths
    r = max(r, slots_of(problem), _MIN_COLUMNS)
    return Reduction(x, r, hint, y, Dims(*scores), loads, stores=2, reductions=2)


def looped_plans(problem: Problem, device: Device, options: Options) -> list[TilePlan]:
    return _plans(problem, rules.rules_for(reduction_of(problem), device, options).looped())


def persistent_plans(problem: Problem, device: Device, options: Options) -> list[TilePlan]:
    configs = rules.rules_for(reduction_of(problem), device, options).persistent()
    plans = _plans(problem, configs, persistent=True)
    return [replace(plan, tiles=max(options.rows_per_program // plan.x_block, 1)) for plan in plans]


def cooperative_plans(problem: Problem, device: Device, options: Options) -> list[TilePlan]:
    job = reduction_of(problem)
    split = min(rules.split_of(job, device), job.r // max(slots_of(problem), _MIN_COLUMNS))
    part = rules.rules_for(replace(job, r=job.r // split), device, replace(options, rows_per_program=0))
    persistent = job.r // split <= (_MAX_PERSISTENT_INNER if job.hint is Hint.INNER else _MAX_PERSISTENT_OTHER)
    return _plans(problem, part.persistent() if persistent else part.looped(), persistent, split)


def _plans(problem: Problem, configs: list[Config], persistent: bool = False, split: int = 1) -> list[TilePlan]:
    """Widen each tile to hold k columns, giving up rows for them."""
    plans = []
    for (x, y, r), warps, stages, waves_per_eu in configs:
        columns = max(r, slots_of(problem))
        rows = max(clamp(x * y * r, _FITTED_TILE, MAX_TILE) // columns, 1)
        x = min(x, rows)
        tile = (x, min(y, rows // x), columns)
        plans.append(TilePlan(*tile, warps, persistent, split, stages=stages, waves_per_eu=waves_per_eu))
    return list(dict.fromkeys(plans))


def rows_per_program(problem: Problem, device: Device) -> int:
    """Inductor's choice for its mix-order kernels: about eight programs per SM."""
    rows = previous_power_of_two(problem.rows // (_PROGRAMS_PER_SM * device.sms))
    return clamp(rows, _MIN_ROWS_PER_PROGRAM, _MAX_ROWS_PER_PROGRAM)


def untimed_choice(problem: Problem, plans: list[TilePlan], device: Device) -> TilePlan:
    """Where Inductor would time a list: the first plan that gives every SM a program, or else the one nearest to it."""
    sizes = reduction_of(problem)

    def programs(plan: TilePlan) -> int:
        return ceil_div(sizes.x, plan.x_block) * ceil_div(sizes.y, plan.y_block) * plan.split

    return max(plans, key=lambda plan: min(programs(plan), previous_power_of_two(device.sms)))


def validate(problem: Problem, plan: TilePlan) -> Refusal | None:
    """Why the kernels cannot run a plan, whichever variant made it."""
    if problem.k > MAX_K:
        return Refusal(f"k is {problem.k}, and the running result holds at most {MAX_K}")
    for name in ("x_block", "y_block", "r_block", "warps", "split", "tiles"):
        size = getattr(plan, name)
        if type(size) is not int or size != next_power_of_two(size):
            return Refusal(f"{name} must be a power of two, not {size!r}")
    if plan.persistent and problem.n > plan.split * MAX_TILE:
        return Refusal(f"n is {problem.n}, and a persistent tile holds at most {MAX_TILE} elements")
    tile = plan.elements
    part = part_of(problem, plan)
    threads = _WARP * plan.warps
    faults = {
        f"r_block must be at least {slots_of(problem)} to hold k={problem.k}": plan.r_block < slots_of(problem),
        f"a tile holds at most {MAX_TILE} elements, not {tile}": tile > MAX_TILE,
        f"a persistent tile of {plan.r_block} columns cannot span {part}": plan.persistent and part > plan.r_block,
        f"one program walks at most {MAX_PART} elements of a row, not {part}": part > MAX_PART,
        f"a program has at most {_MAX_WARPS} warps, not {plan.warps}": plan.warps > _MAX_WARPS,
        f"a thread holds at most {MAX_ITEMS_PER_THREAD} elements: add warps": tile > MAX_ITEMS_PER_THREAD * threads,
        f"a row splits at most {rules.MAX_SPLITS} ways, not {plan.split}": plan.split > rules.MAX_SPLITS,
        f"a program takes at most {_MAX_TILES_PER_PROGRAM} tiles, not {plan.tiles}": plan.tiles
        > _MAX_TILES_PER_PROGRAM,
        f"stages must be 1, 2 or 3, not {plan.stages!r}": type(plan.stages) is not int or not 1 <= plan.stages <= 3,
        f"the network takes k up to {MAX_NETWORK_K}": plan.network and problem.k > MAX_NETWORK_K,
        "waves_per_eu is for ROCm, where these kernels have never run": plan.waves_per_eu != 0,
        "it needs more programs than a grid holds": math.prod(grid_of(problem, plan)) >= 2**31,
    }
    return next((Refusal(reason) for reason, found in faults.items() if found), None)
