"""The anatomy's traces, and whether each gave the right result."""

from collections.abc import Sequence

from topklab.calls.arguments import as_int
from topklab.core.errors import UnsupportedError
from topklab.dispatch.registry import lookup
from topklab.lab.bench import distributions
from topklab.lab.bench.settings import words
from topklab.lab.check.faults import is_exact
from topklab.lab.display import Prose, Verdict, listed
from topklab.lab.studies.anatomy.cases import DEFAULT_VARIANTS, SIZES, USUAL_SIZE, make_row
from topklab.lab.trace.function import Trace, trace


class Anatomy:
    """The traces that the anatomy's parameters ask for. An n or a k of 0 stands for the size that reads best."""

    def __init__(self, variant: str, n: int, k: int, distribution: str, seed: int) -> None:
        if distribution not in distributions.DISTRIBUTIONS:
            known = ", ".join(distributions.DISTRIBUTIONS)
            raise ValueError(f"unknown distribution {distribution!r}; the distributions are {known}")
        n, k, seed = as_int("n", n), as_int("k", k), as_int("seed", seed)
        if min(n, k) < 0 or 0 < n < k:
            raise ValueError(f"n and k cannot be negative, nor k above n; got n={n} and k={k}")
        names = list(SIZES) if variant == "all" else words(variant) or DEFAULT_VARIANTS
        self.traces: dict[str, Trace] = {}
        self._refusal_of: dict[str, str] = {}
        self.wrong: list[str] = []
        self.other_ties: list[str] = []  # These kept their promises, but did not give a stable sort's result.
        for name in (lookup(name).name for name in names):
            usual_n, usual_k = SIZES.get(name, USUAL_SIZE)
            x = make_row(n or max(usual_n, k), distribution, seed)
            try:
                self.traces[name] = trace(x, k or min(usual_k, len(x)), variant=name)
            except UnsupportedError as refusal:
                self._refusal_of[name] = f"The {refusal}."
                continue
            result = (x, self.traces[name].values, self.traces[name].indices)
            if not is_exact(*result, stable_ties=lookup(name).promises.stable_ties):
                self.wrong.append(name)
            elif not is_exact(*result):
                self.other_ties.append(name)
        self.refusals = list(self._refusal_of.values())
        if not self.traces:
            raise UnsupportedError(" ".join(self.refusals))

    def of(self, *names: str) -> list[Trace | Prose]:
        """The traces of these variants, or a note if none of them was traced."""
        traced: list[Trace | Prose] = [self.traces[name] for name in names if name in self.traces]
        return traced or [self._why_not_traced(names)]

    def _why_not_traced(self, names: Sequence[str]) -> Prose:
        refusals = [self._refusal_of[name] for name in names if name in self._refusal_of]
        remedy = f'There is no picture, because the parameter variant does not name "{names[0]}". Add it to see one.'
        return Prose(*refusals or [remedy])

    def verdict(self) -> Verdict:
        exact = len(self.traces) - len(self.wrong) - len(self.other_ties)
        steps = sum(len(made.steps) for made in self.traces.values())
        traced = f"{exact} of {len(self.traces)} traced variants"
        sentences = [f"{traced} gave the top k of a stable sort, in {steps:,} recorded steps."]
        if self.other_ties:
            sentences.append(f"{listed(self.other_ties)} gave the right values, but other indices among the ties.")
        if self.wrong:
            sentences.append(f"{listed(self.wrong)} gave a wrong result.")
        return Verdict(
            " ".join(sentences),
            "All the traces are of our own code. The variants other than the sieve follow published designs.",
            *self.refusals,
        )
