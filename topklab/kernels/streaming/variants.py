"""The `streaming` variant."""

from topklab.kernels.streaming import launch, model, plan
from topklab.kernels.variant import Variant

VARIANTS = (
    Variant(
        name="streaming",
        summary="Triton's top-k for expert routing: column blocks folded into a running bitonic top-k",
        limits=f"n * ceil(k / {plan.SLOTS[-1]}) below about 2^31",
        plan=plan.plan,
        validate=plan.validate,
        options=("largest=False", "sorted=False", "lengths", "index_dtype"),
        program=launch.program,
        trace=launch.trace,
        model=model.model,
    ),
)
