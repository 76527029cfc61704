"""The `atomic` variant."""

import torch

from topklab.kernels.atomic import launch, plan
from topklab.kernels.atomic.model import model
from topklab.kernels.variant import Variant

ATOMIC = Variant(
    name="atomic",
    summary="a cascade of atomic maxes through k slots, for small k on long rows",
    limits=f"k <= {plan.MAX_THREADS}",
    plan=plan.plan,
    validate=plan.validate,
    options=("largest=False", "sorted=False", "lengths", "index_dtype"),
    program=launch.program,
    trace=launch.trace,
    model=model,
    dtypes=(torch.float32, torch.float64, torch.int32, torch.int64),
)

VARIANTS = (ATOMIC,)
