"""The three variants. They take any shape that their algorithm can; the published gate is the override's business."""

from functools import partial

import torch

from topklab.kernels.cute import launch, model, plan
from topklab.kernels.variant import Promises, Variant

REGISTER = Variant(
    name="register",
    summary="a warp per row: a bitonic network in registers (PyTorch's CuTe DSL design)",
    limits=f"n <= {plan.REGISTER_MAX_N}",
    plan=plan.plan_register,
    validate=plan.validate_register,
    options=("largest=False", "sorted=False", "lengths", "index_dtype"),
    program=launch.register_program,
    trace=launch.trace_register,
    model=model.register,
    dtypes=(torch.float32,),
)


def _radix(name: str, gather: str, stable: bool) -> Variant:
    return Variant(
        name=name,
        summary=f"a block per row: four radix passes, a gather by {gather}, a sort (PyTorch's CuTe DSL design)",
        limits="n <= 2^30; k fits shared memory (16384 on an H100)",
        plan=plan.plan_radix,
        validate=plan.validate_radix,
        options=("largest=False", "sorted=False", "lengths", "index_dtype"),
        program=partial(launch.radix_program, stable),
        trace=partial(launch.trace_radix, stable),
        model=partial(model.radix, stable),
        promises=Promises(stable_ties=stable),
        dtypes=(torch.float32,),
    )


RADIX = _radix("radix", "atomic counter", stable=False)
RADIX_DETERMINISTIC = _radix("radix_deterministic", "prefix sum", stable=True)
VARIANTS = (REGISTER, RADIX, RADIX_DETERMINISTIC)
