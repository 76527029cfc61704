"""Looking at a call without, or while, running it: variants, explain and trace."""

import dataclasses
import html
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from topklab.calls import arguments
from topklab.core.device import Device
from topklab.core.keys import DTYPES, dtype_name
from topklab.core.problem import Problem, describe
from topklab.core.trace import Step, Trace
from topklab.dispatch.choice import candidates_of, choose, plan_or_refusal
from topklab.dispatch.registry import registry
from topklab.dispatch.tunings import winners_for
from topklab.kernels.variant import Refusal, Tensors, Variant
from topklab.ops.topk import runners
from topklab.runtime.cache import compiled
from topklab.runtime.devices import device_of

_MOST_TRACED_OUTPUTS = 1 << 22  # steps are Python objects


class Variants(dict[str, Variant]):
    """Variants by name. Shows as a table."""

    def table(self) -> list[tuple[str, ...]]:
        rows = [("variant", "what it is", "dtypes", "limits", "gives up")]
        for variant in self.values():
            dtypes = "all" if variant.dtypes == DTYPES else ", ".join(map(dtype_name, variant.dtypes))
            broken = [name for name, kept in dataclasses.asdict(variant.promises).items() if not kept]
            rows.append((variant.name, variant.summary, dtypes, variant.limits, ", ".join(broken) or "nothing"))
        return list(rows)

    def __repr__(self) -> str:
        header, *rows = self.table()
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, ("---",) * len(header), *rows))

    def _repr_html_(self) -> str:
        rows = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for tag in ["td" if number else "th"] for cell in row)
            for number, row in enumerate(self.table())
        )
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def variants() -> Variants:
    """Every variant, with its promises and limits."""
    return Variants(registry())


class KernelReport(NamedTuple):
    name: str
    registers: int | None
    spill_bytes: int | None


@dataclass(frozen=True, repr=False)
class Explanation:
    problem: Problem
    device: Device
    variant: str
    plan: Any  # edit it with dataclasses.replace, and pass it to topk as plan=
    reason: str
    others: dict[str, str]  # why each other variant does not run
    kernels: tuple[KernelReport, ...]
    candidates: dict[str, list[Any]]  # by variant that takes the problem: its own plan, then the others worth timing

    def __repr__(self) -> str:
        p = self.problem
        return "\n".join(
            (
                f"top {p.k} of {p.rows} x {p.n} {dtype_name(p.dtype)} on {self.device.name}",
                f"{self.variant} ({self.reason}): {self.plan}",
                *(f"  {k.name}: {k.registers} registers, {k.spill_bytes} bytes spilled" for k in self.kernels),
                *(f"  also possible: {plan}" for plan in self.candidates[self.variant] if plan != self.plan),
                *(f"not {name}: {why}" for name, why in self.others.items()),
            )
        )


def explain(
    x: torch.Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    variant: str | None = None,
    plan: Any = None,
    lengths: torch.Tensor | None = None,
    index_dtype: torch.dtype = torch.int64,
    device: Device | None = None,
) -> Explanation:
    """What `topk` would run on a GPU for these arguments, and why. Compiles the kernels, but needs no GPU.

    x may be a CPU or meta tensor. The plan is for `device`: by default x's GPU, or else an H100.
    """
    problem, _ = checked_problem(x, k, dim, largest, sorted, lengths, index_dtype)
    device = device or device_of(x.device)
    choice = choose(problem, device, variant, plan)
    timed = {found.variant: f"it took {found.microseconds:.1f} us, and " for found in winners_for(problem, device)}
    lost = f"{choice.variant.name} is {choice.reason}"
    others = {
        other.name: _why_not(other, problem, device, timed.get(other.name, "") + lost)
        for other in registry().values()
        if other is not choice.variant
    }
    cubins = {source: compiled(source, device.arch) for source in choice.variant.sources(problem, choice.plan, False)}
    kernels = tuple(KernelReport(source.label, cubin.registers, cubin.spill_bytes) for source, cubin in cubins.items())
    listed = {name: plans for name, found in registry().items() if (plans := candidates_of(found, problem, device))}
    return Explanation(problem, device, choice.variant.name, choice.plan, choice.reason, others, kernels, listed)


def trace(
    x: torch.Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    variant: str | None = None,
    plan: Any = None,
    lengths: torch.Tensor | None = None,
    index_dtype: torch.dtype = torch.int64,
) -> Trace:
    """Run `topk` and record its steps: from the kernels on a CUDA tensor, from the variant's model on a CPU one."""
    problem, lengths = checked_problem(x, k, dim, largest, sorted, lengths, index_dtype)
    arguments.check_device(x)
    if problem.rows * problem.k > _MOST_TRACED_OUTPUTS:
        raise ValueError(f"a trace holds at most {_MOST_TRACED_OUTPUTS} winners, not {problem.rows * problem.k}")
    choice = choose(problem, device_of(x.device), variant, plan)
    x = torch.atleast_1d(x.detach().resolve_neg())
    shape = [problem.k if d == dim % x.ndim else size for d, size in enumerate(x.shape)]
    tensors = Tensors(
        x if describe(x, k, dim) else x.contiguous(), x.new_empty(shape), x.new_empty(shape, dtype=index_dtype), lengths
    )
    steps: list[Step] = []
    if x.is_cuda:
        with torch.cuda.device(x.device):
            steps = choice.variant.trace(problem, choice.plan, tensors)
    else:
        runners.run_on_cpu(problem, choice, steps, tensors)
    source = "gpu" if x.is_cuda else "model"
    return Trace(choice.variant.name, source, problem, choice.plan, tuple(steps), tensors.values, tensors.indices)  # type: ignore[arg-type]


def checked_problem(
    x: torch.Tensor, k: int, dim: int, largest: bool, sorted: bool, lengths: Any, index_dtype: torch.dtype
) -> tuple[Problem, torch.Tensor | None]:
    """The problem of a call that runs a kernel, and its lengths made dense. If x does not fold, that of a copy."""
    k, dim = arguments.check_call(x, k, dim, largest, sorted, index_dtype)
    if k == 0 or x.numel() == 0:
        raise ValueError("no kernel runs for an empty result, so there is no plan")
    lengths = None if lengths is None else arguments.as_lengths(lengths, x, dim)
    sorted = sorted or torch.are_deterministic_algorithms_enabled()
    options = (k, dim, largest, sorted, index_dtype, None if lengths is None else lengths.dtype)
    x = torch.atleast_1d(x)
    problem = describe(x, *options) or describe(torch.empty(x.shape, dtype=x.dtype, device="meta"), *options)
    assert problem, "a dense tensor always folds"
    return problem, lengths


def _why_not(variant: Variant, problem: Problem, device: Device, otherwise: str) -> str:
    plan = plan_or_refusal(variant, problem, device)
    if isinstance(plan, Refusal):
        return plan.reason
    return otherwise if variant.promises.whole_contract else "it promises less than the contract, so runs only by name"
