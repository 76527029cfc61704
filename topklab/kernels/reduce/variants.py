"""The variants `unit`, `plane` and `cube`."""

from functools import partial

from topklab.kernels.reduce import launch, model, plan, validation
from topklab.kernels.reduce.plan_types import ROUTINES, TOP_K, Instruction
from topklab.kernels.variant import Variant

_DESCRIPTIONS = {
    None: ("cubek's reduction, by the fastest routine", "k <= 496"),
    "unit": ("cubek's reduction, a thread per output", "k <= 496; n * k up to about 2^24"),
    "plane": ("cubek's reduction, a warp per output, merged by shuffles", "k <= 496; n * k up to about 2^29"),
    "cube": ("cubek's reduction, a block per output, merged through shared memory", "k <= 496"),
}


def variant_of(routine: str | None, instruction: Instruction) -> Variant:
    """A routine running an instruction; with None, whichever routine is fastest."""
    summary, limits = _DESCRIPTIONS[routine]
    return Variant(
        name=routine or "reduce",
        summary=summary,
        limits=f"{limits}; k <= 330 for 64-bit dtypes",
        plan=partial(plan.plan, routine, instruction),
        validate=partial(validation.validate, routine, instruction),
        options=("largest=False", "sorted=False", "lengths", "index_dtype"),
        program=partial(launch.program, instruction),
        trace=partial(launch.trace, instruction),
        model=partial(model.model if routine else model.select, instruction),
    )


VARIANTS = tuple(variant_of(routine, TOP_K) for routine in ROUTINES)
