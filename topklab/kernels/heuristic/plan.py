"""From a top-k problem to the rules' terms, and from their answers to plans."""

import math
from dataclasses import dataclass, replace

from topklab.core.device import Device
from topklab.core.integers import ceil_div, clamp, next_power_of_two, previous_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.heuristic import rules
from topklab.kernels.heuristic.rules import Config, Dims, Hint, Options, Reduction
from topklab.kernels.variant import Refusal

MOST_K = 1024
# One program may take a round per element, each about 0.3 us, so this keeps the worst input within two seconds.
MOST_PART = 1 << 22
MOST_TILE = 16384  # elements; a tile lives in registers
MOST_PER_THREAD = 128  # elements; the compiler unrolls every step over them
MOST_NETWORK_K = 64  # a network's code, and the time to compile it, grow with log(k) squared
# Each width of the running result and of a row is one more kernel to compile, so the small ones are not told apart.
_SLOTS = (8, 32, 128, 256, 512, MOST_K)
_LEAST_COLUMNS = 32
_FITTED_TILE = 4096  # what a tile shrinks back to when k has widened it: the rules' largest for more than one row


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
    return next((slots for slots in _SLOTS if slots >= problem.k), MOST_K)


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
        hint = Hint.OUTER_TINY if (r <= 512 and x <= 512) or (r <= 1024 and x <= 256) else Hint.OUTER
    else:
        hint = Hint.NONE
    # As in Inductor, a dimension scores the bytes that are adjacent along it.
    scores = (
        problem.input_bytes * (read == 1) + problem.output_bytes * (written == 1)
        for read, written in zip(strides, strides_of(problem, output=True), strict=True)
    )
    loads = 2 + problem.ragged  # the tile, the winners' values, the lengths
    r = max(r, slots_of(problem), _LEAST_COLUMNS)
    return Reduction(x, r, hint, y, Dims(*scores), loads, stores=2, reductions=2)


def looped_plans(problem: Problem, device: Device, options: Options) -> list[TilePlan]:
    return _plans(problem, rules.rules_for(reduction_of(problem), device, options).looped())


def persistent_plans(problem: Problem, device: Device, options: Options) -> list[TilePlan]:
    configs = rules.rules_for(reduction_of(problem), device, options).persistent()
    plans = _plans(problem, configs, persistent=True)
    return [replace(plan, tiles=max(options.rows_per_program // plan.x_block, 1)) for plan in plans]


def cooperative_plans(problem: Problem, device: Device, options: Options) -> list[TilePlan]:
    job = reduction_of(problem)
    split = min(rules.split_of(job, device), job.r // max(slots_of(problem), _LEAST_COLUMNS))
    part = rules.rules_for(replace(job, r=job.r // split), device, replace(options, rows_per_program=0))
    persistent = job.r // split <= (1024 if job.hint is Hint.INNER else 64)  # where Inductor switches
    return _plans(problem, part.persistent() if persistent else part.looped(), persistent, split)


def _plans(problem: Problem, configs: list[Config], persistent: bool = False, split: int = 1) -> list[TilePlan]:
    """Widen each tile to hold k columns, giving up rows for them."""
    plans = []
    for (x, y, r), warps, stages, waves_per_eu in configs:
        columns = max(r, slots_of(problem))
        rows = max(clamp(x * y * r, _FITTED_TILE, MOST_TILE) // columns, 1)
        x = min(x, rows)
        tile = (x, min(y, rows // x), columns)
        plans.append(TilePlan(*tile, warps, persistent, split, stages=stages, waves_per_eu=waves_per_eu))
    return list(dict.fromkeys(plans))


def rows_per_program(problem: Problem, device: Device) -> int:
    """Inductor's choice for its mix-order kernels: about eight programs per SM."""
    return clamp(previous_power_of_two(problem.rows // (8 * device.sms)), 16, 128)


def untimed_choice(problem: Problem, plans: list[TilePlan], device: Device) -> TilePlan:
    """Where Inductor would time a list: the first plan that gives every SM a program, or else the one nearest to it."""
    sizes = reduction_of(problem)

    def programs(plan: TilePlan) -> int:
        return ceil_div(sizes.x, plan.x_block) * ceil_div(sizes.y, plan.y_block) * plan.split

    return max(plans, key=lambda plan: min(programs(plan), previous_power_of_two(device.sms)))


def validate(problem: Problem, plan: TilePlan) -> Refusal | None:
    """Why the kernels cannot run a plan, whichever variant made it."""
    if problem.k > MOST_K:
        return Refusal(f"k is {problem.k}, and the running result holds at most {MOST_K}")
    for name in ("x_block", "y_block", "r_block", "warps", "split", "tiles"):
        size = getattr(plan, name)
        if type(size) is not int or size != next_power_of_two(size):
            return Refusal(f"{name} must be a power of two, not {size!r}")
    if plan.persistent and problem.n > plan.split * MOST_TILE:
        return Refusal(f"n is {problem.n}, and a persistent tile holds at most {MOST_TILE} elements")
    tile, part = plan.elements, part_of(problem, plan)
    faults = {
        f"r_block must be at least {slots_of(problem)} to hold k={problem.k}": plan.r_block < slots_of(problem),
        f"a tile holds at most {MOST_TILE} elements, not {tile}": tile > MOST_TILE,
        f"a persistent tile of {plan.r_block} columns cannot span {part}": plan.persistent and part > plan.r_block,
        f"one program walks at most {MOST_PART} elements of a row, not {part}": part > MOST_PART,
        f"a program has at most 32 warps, not {plan.warps}": plan.warps > 32,
        f"a thread holds at most {MOST_PER_THREAD} elements: add warps": tile > MOST_PER_THREAD * 32 * plan.warps,
        f"a row splits at most {rules.MOST_SPLITS} ways, not {plan.split}": plan.split > rules.MOST_SPLITS,
        f"a program takes at most 4096 tiles, not {plan.tiles}": plan.tiles > 4096,
        f"stages must be 1, 2 or 3, not {plan.stages!r}": type(plan.stages) is not int or not 1 <= plan.stages <= 3,
        f"the network takes k up to {MOST_NETWORK_K}": plan.network and problem.k > MOST_NETWORK_K,
        "waves_per_eu is for ROCm, where these kernels have never run": plan.waves_per_eu != 0,
        "it needs more programs than a grid holds": math.prod(grid_of(problem, plan)) >= 2**31,
    }
    return next((Refusal(reason) for reason, found in faults.items() if found), None)
