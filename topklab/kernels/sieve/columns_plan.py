"""The planner's rules for Columns. Their numbers are in columns_policy.py, and plan.py adds the merge of the parts."""

from collections.abc import Iterator
from dataclasses import replace

from topklab.core.device import Device
from topklab.core.integers import ceil_div, next_power_of_two, previous_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.sieve.columns_policy import Column, Part, Team
from topklab.kernels.sieve.plan_types import Columns
from topklab.kernels.sieve.sizes import (
    MAX_SHORT_INDEX_LENGTH,
    RESIDENT_THREADS,
    WARP_THREADS,
    column_items_per_thread,
    column_tile,
    shared_bytes,
)

_BLOCK_ROWS = (32, 16, 8, 4)  # The widest comes first, because it reads the longest stretches of memory.
_MIN_ROWS_TO_SPREAD = 8  # Fewer rows fill only part of a sector, so a block takes those only to make its lists fit.


def whole_rows(problem: Problem, device: Device) -> Columns | None:
    """The widest block whose lists fit, without parts. None if Columns cannot take the problem, or would be slow."""
    if problem.strides.axis == 1 or problem.strides.inner != 1 or problem.inner < Column.MIN_NEIGHBOURS:
        return None
    if problem.n > MAX_SHORT_INDEX_LENGTH or _is_quicker_with_strides(problem):
        return None
    least = next((team for max_k, team in Team.LEAST_UP_TO_K if problem.k <= max_k), None)
    if least is None:
        return None
    to_fill = previous_power_of_two(device.sms * RESIDENT_THREADS // problem.rows)
    with_work = next_power_of_two(ceil_div(problem.n, column_items_per_thread(problem)))
    wanted = max(least, min(to_fill, with_work, Team.MOST_TO_FILL))

    widest = Columns(wanted, rows=WARP_THREADS)
    choices = [widest, replace(widest, warps=max(least, wanted // 2))] if wanted <= WARP_THREADS else []
    choices += [_narrow(problem, wanted, rows) for rows in _BLOCK_ROWS[1:]]
    fitting = (plan for plan in choices if shared_bytes(problem, plan) <= device.shared_per_block)
    return next((plan for plan in fitting if plan.rows <= next_power_of_two(problem.rows)), None)


def _is_quicker_with_strides(problem: Problem) -> bool:
    has_many_rows = problem.rows >= Column.MANY_ROWS
    for_winners = Column.MIN_ELEMENTS_PER_WINNER[has_many_rows] * problem.k
    if has_many_rows:
        for_winners = min(for_winners, Column.ENOUGH_ELEMENTS_IN_MANY_ROWS)
    if problem.rows * problem.n < max(Column.MIN_ELEMENTS, for_winners):
        return True
    if problem.n <= Column.SHORT_ROW:
        return problem.k <= Column.MAX_K_OF_SHORT_ROWS
    return problem.k > max(Column.MAX_K_OF_MOST_OF_A_ROW, problem.n // 2)


def wanted_parts(problem: Problem, device: Device, whole: Columns) -> int:
    """As many as fill the GPU, while each is long enough."""
    blocks_per_sm = min(RESIDENT_THREADS // whole.threads, device.shared_per_sm // shared_bytes(problem, whole))
    parts_to_fill = device.sms * blocks_per_sm // _blocks(problem, whole)
    min_length = max(Part.MIN_TILES * column_tile(problem, whole), Part.MIN_LENGTH_PER_WINNER * problem.k)
    return min(parts_to_fill, problem.n // min_length)


def spread(problem: Problem, device: Device, plan: Columns) -> Columns | None:
    """The plan with narrower blocks, if it would leave half of the SMs idle. None if most would be idle even so."""
    while plan.rows > _MIN_ROWS_TO_SPREAD and 2 * _blocks(problem, plan) <= device.sms:
        narrower = replace(_narrow(problem, plan.team, plan.rows // 2), parts=plan.parts)
        if shared_bytes(problem, narrower) > device.shared_per_block:
            break
        plan = narrower
    return plan if _blocks(problem, plan) >= Column.MIN_FILL * device.sms else None


def _blocks(problem: Problem, plan: Columns) -> int:
    return ceil_div(problem.rows, plan.rows) * plan.parts


def _narrow(problem: Problem, team: int, rows: int) -> Columns:
    least = Team.IN_NARROW_BLOCK_FOR_LARGE_K if problem.k > Team.LARGE_K else Team.IN_NARROW_BLOCK
    return Columns(min(max(team, least) * rows, RESIDENT_THREADS) // WARP_THREADS, rows=rows)


def candidates(chosen: Columns) -> Iterator[Columns]:
    """Plans near the chosen one, for the autotuner to time."""
    yield replace(chosen, warps=chosen.warps // 2)
    yield replace(chosen, warps=chosen.warps * 2)
    yield replace(chosen, warps=chosen.warps // 2, rows=chosen.rows // 2)
    yield replace(chosen, warps=chosen.warps * 2, rows=chosen.rows * 2)
