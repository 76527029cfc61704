"""What the tour, the anatomy and the notebook for your own kernel share: their inputs and computed sentences."""

import re
from collections.abc import Sequence

import pandas as pd
import torch

from topklab.core.errors import UnsupportedError
from topklab.core.keys import bits_of, dtype_name, ordered_keys
from topklab.dispatch.registry import lookup
from topklab.lab.bench import distributions, sources
from topklab.lab.bench.runs import Run
from topklab.lab.bench.settings import words
from topklab.lab.bench.workloads import Workload
from topklab.lab.display import Prose
from topklab.lab.trace.function import Trace, trace

# (n, k) at which each picture shows all of its steps and can still be read.
_SIZES = {
    "sieve": (50257, 50),
    "register": (32, 8),
    "radix": (65536, 16),
    "radix_deterministic": (65536, 16),
    "atomic": (4096, 8),
    "streaming": (256, 8),
    "unit": (64, 4),
    "plane": (256, 4),
    "cube": (4096, 4),
    "looped": (20000, 8),
    "persistent": (256, 8),
    "cooperative": (20000, 8),
}
_USUAL_SIZE = (1024, 8)
_ONE_OF_EACH = ("sieve", "radix", "register", "atomic", "streaming", "looped", "cooperative", "cube")
_RECORDED_CASE = "workload == '64x50257,k=50' and distribution == 'logits' and sorted"


class Answer(Prose):
    """A notebook's verdict, as Markdown whose first paragraph is bold."""

    _repr_html_ = None  # type: ignore[assignment]

    def _repr_markdown_(self) -> str:
        first, *rest = (re.sub(r"([\\`*_\[\]<>&$|~#])", r"\\\1", text) for text in self.paragraphs)
        return "\n\n".join((f"**{first}**", *rest))


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def provenance(without_gpu: str) -> Prose:
    if torch.cuda.is_available():
        return Prose(f"Everything below runs live on an {torch.cuda.get_device_name()}.")
    return Prose(f"This machine has no GPU, so {without_gpu}.")


class Anatomy:
    """The traces that the anatomy's parameters ask for. An n or a k of 0 stands for the size that reads best."""

    def __init__(self, variant: str, n: int, k: int, distribution: str, seed: int) -> None:
        if distribution not in distributions.DISTRIBUTIONS:
            known = ", ".join(distributions.DISTRIBUTIONS)
            raise ValueError(f"unknown distribution {distribution!r}; the distributions are {known}")
        if min(n, k) < 0 or 0 < n < k:
            raise ValueError(f"n and k cannot be negative, nor k above n; got n={n} and k={k}")
        names = list(_SIZES) if variant == "all" else words(variant) or _ONE_OF_EACH
        self.traces: dict[str, Trace] = {}
        self.refusals: list[str] = []
        self.wrong: list[str] = []
        for name in (lookup(name).name for name in names):
            usual_n, usual_k = _SIZES.get(name, _USUAL_SIZE)
            x = _row(n or max(usual_n, k), distribution, seed)
            try:
                self.traces[name] = trace(x, k or min(usual_k, len(x)), variant=name)
            except UnsupportedError as refusal:
                self.refusals.append(f"The {refusal}.")
                continue
            if not is_exact(x, self.traces[name].values, self.traces[name].indices, lookup(name).promises.stable_ties):
                self.wrong.append(name)
        if not self.traces:
            raise UnsupportedError(" ".join(self.refusals))

    def of(self, *names: str) -> list[Trace | Prose]:
        """Those of these variants that were traced."""
        traced: list[Trace | Prose] = [self.traces[name] for name in names if name in self.traces]
        return traced or [Prose("Not traced with these parameters.")]

    def verdict(self) -> Answer:
        exact = f"{len(self.traces) - len(self.wrong)} of {len(self.traces)} traced variants"
        steps = sum(len(made.steps) for made in self.traces.values())
        return Answer(
            f"{exact} gave the top k of a stable sort, in {steps:,} recorded steps.",
            f"These did not: {', '.join(self.wrong)}." if self.wrong else "",
            *self.refusals,
        )


def _row(n: int, distribution: str, seed: int) -> torch.Tensor:
    """Made on the CPU, so that a GPU and a model trace the same values. Real logits are cut to n."""
    whole = distributions.real_logits().shape[1] if distribution == "logits" else n
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        distributions.fill(x := torch.empty(1, whole), Workload("own", 1, whole, 1), distribution)
    return x[0, :n].to(device())


def is_exact(x: torch.Tensor, values: torch.Tensor, indices: torch.Tensor, stable_ties: bool = True) -> bool:
    """Whether these are the first entries of a stable descending sort of x's last dimension, bit for bit."""
    x, values, indices = x.cpu(), values.cpu(), indices.cpu()
    keys, order = (part[..., : indices.shape[-1]] for part in ordered_keys(x).sort(descending=True, stable=True))
    right = torch.equal(indices, order) if stable_ties else torch.equal(ordered_keys(values), keys)
    return right and torch.equal(bits_of(values), bits_of(x).gather(-1, indices))


def describe(x: torch.Tensor, values: torch.Tensor) -> Prose:
    """What a tensor holds that top-k kernels get wrong or slow. `values` are its sorted top k."""
    tied = (ordered_keys(x) >= ordered_keys(values[..., -1:])).sum(-1) > values.shape[-1]
    return Prose(
        f"{' x '.join(f'{size:,}' for size in x.shape)} {dtype_name(x.dtype)}, with {int(x.isnan().sum()):,} NaN and "
        f"{int(x.isinf().sum()):,} infinite values. The rule for ties decides who is left out "
        f"in {int(tied.sum()):,} of {tied.numel():,} rows."
    )


def recorded_samples() -> pd.DataFrame:
    """The tour's case in the recorded H100 run, shaped as `topklab.bench` returns it."""
    run = Run.load(sources.recordings("speed")["h100"])
    samples = run.samples.query(_RECORDED_CASE)
    samples = samples[samples.contestant.isin(["topklab", "torch", "floor"])]
    return samples.assign(timing="cold", device=f"{run.manifest['gpu']['name']} (recorded)")


def race(samples: pd.DataFrame, subject: str, rivals: Sequence[str] = ("torch",)) -> str:
    """One contestant's median against the others', in the first kind of timing."""
    first = samples[samples.timing == samples.timing.iloc[0]]
    if first.device.iloc[0] == "cpu":
        return "Without a GPU the timings are of the CPU, and say nothing about a kernel's speed."
    medians = first[first.status == "ok"].groupby("contestant", observed=True).microseconds.median()
    if subject not in medians:
        return f"{subject} has no time: {first[first.contestant == subject].detail.iloc[0]}."
    against = ", ".join(
        f"{medians[name] / medians[subject]:.2f}x the speed of {name}" for name in rivals if name in medians
    )
    floor = (
        f", and {medians[subject] / medians['floor']:.1f}x the time to read the input once"
        if "floor" in medians
        else ""
    )
    return (
        f"For {first.workload.iloc[0]} on an {first.device.iloc[0]}, {subject} takes {medians[subject]:.1f} us "
        f"with a cold L2: {against}{floor}."
    )
