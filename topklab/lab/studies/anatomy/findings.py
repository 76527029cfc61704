"""The anatomy's traces, and whether each gave the right result."""

from topklab.core.errors import UnsupportedError
from topklab.dispatch.registry import lookup
from topklab.lab.bench import distributions
from topklab.lab.bench.settings import words
from topklab.lab.check.faults import is_exact
from topklab.lab.display import Prose, Verdict
from topklab.lab.studies.anatomy.cases import DEFAULT_VARIANTS, SIZES, USUAL_SIZE, make_row
from topklab.lab.trace.function import Trace, trace


class Anatomy:
    """The traces that the anatomy's parameters ask for. An n or a k of 0 stands for the size that reads best."""

    def __init__(self, variant: str, n: int, k: int, distribution: str, seed: int) -> None:
        if distribution not in distributions.DISTRIBUTIONS:
            known = ", ".join(distributions.DISTRIBUTIONS)
            raise ValueError(f"unknown distribution {distribution!r}; the distributions are {known}")
        if min(n, k) < 0 or 0 < n < k:
            raise ValueError(f"n and k cannot be negative, nor k above n; got n={n} and k={k}")
        names = list(SIZES) if variant == "all" else words(variant) or DEFAULT_VARIANTS
        self.traces: dict[str, Trace] = {}
        self.refusals: list[str] = []
        self.wrong: list[str] = []
        for name in (lookup(name).name for name in names):
            usual_n, usual_k = SIZES.get(name, USUAL_SIZE)
            x = make_row(n or max(usual_n, k), distribution, seed)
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
        """The traces of these variants, or a note if none of them was traced."""
        traced: list[Trace | Prose] = [self.traces[name] for name in names if name in self.traces]
        return traced or [Prose("Not traced with these parameters.")]

    def verdict(self) -> Verdict:
        exact = f"{len(self.traces) - len(self.wrong)} of {len(self.traces)} traced variants"
        steps = sum(len(made.steps) for made in self.traces.values())
        return Verdict(
            f"{exact} gave the top k of a stable sort, in {steps:,} recorded steps.",
            f"These did not: {', '.join(self.wrong)}." if self.wrong else "",
            *self.refusals,
        )
