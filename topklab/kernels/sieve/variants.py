"""The sieve's entry in the registry."""

from topklab.kernels.sieve.launch import prepare, program
from topklab.kernels.sieve.limits import objection
from topklab.kernels.sieve.model import model
from topklab.kernels.sieve.plan import candidates, plan
from topklab.kernels.sieve.tracing import trace
from topklab.kernels.variant import Variant

SIEVE = Variant(
    name="sieve",
    summary="The default engine: a bound, one filtering read, then ranking on chip",
    limits="none",
    plan=plan,
    objection=objection,
    sources=lambda problem, plan, traced: [stage.source for stage in program(problem, plan, traced).stages],
    prepare=prepare,
    trace=trace,
    model=model,
    candidates=candidates,
)
VARIANTS = (SIEVE,)
