"""The names under which a saved trace stores its records.

A stored name never changes. When a class moves or is renamed, only the right-hand side of `CLASSES` does.
"""

from topklab.core import outline, problem, trace
from topklab.kernels.atomic import plan as atomic_plan
from topklab.kernels.atomic import records as atomic
from topklab.kernels.cute import plan as cute_plan
from topklab.kernels.cute import records as cute
from topklab.kernels.heuristic import plan as heuristic_plan
from topklab.kernels.heuristic import records as heuristic
from topklab.kernels.reduce import plan_types as reduce_plan
from topklab.kernels.reduce import records as reduce
from topklab.kernels.sieve import plan_types as sieve_plans
from topklab.kernels.sieve import records as sieve
from topklab.kernels.streaming import plan as streaming_plan
from topklab.kernels.streaming import records as streaming
from topklab.ops.topk.register import OwnPlan

CLASSES: dict[str, type] = {
    "core.Outline": outline.Outline,
    "core.Problem": problem.Problem,
    "core.Strides": problem.Strides,
    "core.Step": trace.Step,
    "core.Snapshot": trace.Snapshot,
    "own.OwnPlan": OwnPlan,
    "sieve.ShortRows": sieve_plans.ShortRows,
    "sieve.Sieve": sieve_plans.Sieve,
    "sieve.LongRows": sieve_plans.LongRows,
    "sieve.Columns": sieve_plans.Columns,
    "sieve.Buckets": sieve_plans.Buckets,
    "sieve.LargeK": sieve_plans.LargeK,
    "sieve.BinnedRows": sieve_plans.BinnedRows,
    "sieve.SplitRows": sieve_plans.SplitRows,
    "sieve.Tiers": sieve_plans.Tiers,
    "sieve.Transposed": sieve_plans.Transposed,
    "sieve.Bound": sieve.Bound,
    "sieve.BlockBounds": sieve.BlockBounds,
    "sieve.Survivors": sieve.Survivors,
    "sieve.Split": sieve.Split,
    "sieve.Ranking": sieve.Ranking,
    "atomic.AtomicPlan": atomic_plan.AtomicPlan,
    "atomic.Visit": atomic.Visit,
    "atomic.Slots": atomic.Slots,
    "atomic.BlockSlots": atomic.BlockSlots,
    "atomic.GlobalSlots": atomic.GlobalSlots,
    "cute.RegisterPlan": cute_plan.RegisterPlan,
    "cute.RadixPlan": cute_plan.RadixPlan,
    "cute.Load": cute.Load,
    "cute.RadixPass": cute.RadixPass,
    "cute.Gather": cute.Gather,
    "cute.RacedGather": cute.RacedGather,
    "cute.BitonicStage": cute.BitonicStage,
    "cute.RacedStage": cute.RacedStage,
    "heuristic.TilePlan": heuristic_plan.TilePlan,
    "heuristic.TileFolded": heuristic.TileFolded,
    "heuristic.PartsMerged": heuristic.PartsMerged,
    "reduce.Blueprint": reduce_plan.Blueprint,
    "reduce.Settings": reduce_plan.Settings,
    "reduce.ReducePlan": reduce_plan.ReducePlan,
    "reduce.ThreadSlots": reduce.ThreadSlots,
    "reduce.Merge": reduce.Merge,
    "streaming.StreamingPlan": streaming_plan.StreamingPlan,
    "streaming.RunningTop": streaming.RunningTop,
}
_NAMES = {kind: name for name, kind in CLASSES.items()}


def name_of(kind: type) -> str:
    """A user's own kind of step is not in the table, and is stored under its import path."""
    return _NAMES.get(kind) or f"{kind.__module__}.{kind.__name__}"


def name_in_version_1(module: str, class_name: str) -> str:
    """Format version 1 stored a record's module as it was at the time. This gives the name that it has now."""
    match module.split("."):
        case ["topklab", "kernels", family, _]:
            return f"{family}.{class_name}"
        case ["topklab", "core", _]:
            return f"core.{class_name}"
        case ["topklab", "api", "register"]:
            return f"own.{class_name}"
    return f"{module}.{class_name}"
