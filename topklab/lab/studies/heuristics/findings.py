"""How much slower a plan that a rule picks is than the best timed plan: the conclusions, computed from a run."""

import re

import pandas as pd
import torch

from topklab.core.problem import VECTOR_BYTES
from topklab.dispatch.registry import DEFAULT
from topklab.kernels.reduce.plan import SLOT_BUDGET
from topklab.lab.bench.results import entries_of, mean_ratio
from topklab.lab.bench.runs import Run
from topklab.lab.display import Prose, Table, Verdict, listed
from topklab.lab.studies.authors import whose_code
from topklab.lab.studies.wording import NOISE, short_name, slower, span

# cubek's figure from a GP100: the top 20 of one row took 1.8 ms with scalar reads, and 4.4 ms at width 8.
CLAIM = {"rows": 1, "k": 20, "width": 8, "ratio": 4.4 / 1.8}
_CHOICE = ["planner", "workload"]
_INDUCTOR = "TorchInductor's rules on our own Triton kernels"  # Inductor generates no top-k kernel to time.


class Heuristics:
    """The study's findings from a run. Its methods give text and tables, and its attributes feed charts.

    `candidates` has a row per plan, `choices` one per planner and workload, and `slots` one per shape. A plan's regret
    is its time over that of its planner's best candidate.
    """

    def __init__(self, run: Run) -> None:
        self._gpu = short_name(run.manifest["gpu"]["name"])
        self.entries = entries_of(run)
        timed = self.entries[(self.entries.status == "ok") & (self.entries.role == "variant")]
        self.candidates = _candidates(timed[timed.regime == "planners"])
        best = self.candidates.sort_values("microseconds", kind="stable").drop_duplicates(_CHOICE)
        choices = self.candidates[self.candidates.own].merge(best, on=_CHOICE, suffixes=("", "_best"))
        self.choices = choices.assign(missed=slower(choices.microseconds, choices.microseconds_best))
        self.slots = _slots(timed[timed.regime == "slots"])

    def verdict(self) -> Verdict:
        ours = self.choices.planner == DEFAULT.name
        groups = {_INDUCTOR: self.choices[~ours], "the default engine's planner": self.choices[ours]}
        costs = [f"{mean_ratio(own.over_best) - 1:.0%} with {who}" for who, own in groups.items() if len(own)]
        return Verdict(
            f"On the {self._gpu}, an untuned plan takes longer than the best one by {listed(costs)}."
            if costs
            else "No planner was timed.",
            " ".join(_regret_in_words(who, own) for who, own in groups.items() if len(own)),
            " ".join(reversed(self.rule_in_words().paragraphs)),
        )

    def regrets(self) -> Table:
        return Table(
            ["planner", "whose kernel", "plans timed", "workloads", "best, within noise", "mean regret", "worst", "on"],
            (
                [
                    planner,
                    whose_code(str(planner)),
                    (self.candidates.planner == planner).sum(),
                    len(own),
                    (~own.missed).sum(),
                    f"{mean_ratio(own.over_best) - 1:.0%}",
                    f"{own.over_best.max() - 1:.0%}",
                    own.workload[own.over_best.idxmax()],
                ]
                for planner, own in self.choices.groupby("planner", sort=False)
            ),
        )

    def misses(self) -> Table | Prose:
        missed = self.choices[self.choices.missed].sort_values("over_best", ascending=False)
        if self.choices.empty:
            return Prose("No planner was timed.")
        if missed.empty:
            return Prose(f"No planner's choice is behind its best candidate by more than {NOISE}.")
        return Table(
            ["planner", "workload", "chosen, µs", "best, µs", "what the best plan changes"],
            (
                [r.planner, r.workload, f"{r.microseconds:.1f}", f"{r.microseconds_best:.1f}", r.changes]
                for r in missed.assign(
                    changes=[*map(_changes, missed.implementation, missed.implementation_best)]
                ).itertuples()
            ),
        )

    def rule_in_words(self) -> Prose:
        slots = self.slots
        if slots.empty:
            return Prose("No shape was timed with both scalar and vector reads.")
        claimed = slots.query("rows == @CLAIM['rows'] and k == @CLAIM['k'] and width == @CLAIM['width']")
        wrong = slots[slots.missed]
        rule = (
            f"In our CUDA port of cubek, its {SLOT_BUDGET}-slot rule picks the faster width in "
            f"{len(slots) - len(wrong)} of {len(slots)} shapes."
        )
        if len(wrong):
            sides = (f"{len(own)} where it reads {side}s" for side, own in wrong.groupby("rule"))
            rule += f" It misses {listed(sides)}, and then takes {span(wrong.regret, unit='x')} the time of the other."
        return Prose(
            *(
                f"In our port, the top {r.k} of one row of {r.n:,} take {r.scalar:.0f} µs with scalars and "
                f"{r.vector:.0f} µs at width {r.width}: {r.ratio:.1f}x, against the {CLAIM['ratio']:.1f}x claimed for "
                "cubek's own Rust kernel on a GP100. That kernel did not run here."
                for r in claimed.itertuples()
            ),
            rule,
        )

    def budgets(self) -> Table:
        """What other budgets would have cost on the same shapes."""
        slots = self.slots
        best = slots[["scalar", "vector"]].min(axis="columns")
        regrets = {
            budget: slots.vector.where(slots.slots <= budget, slots.scalar) / best
            for budget in sorted({0, SLOT_BUDGET, *slots.slots})
        }
        return Table(
            ["vectors up to k * width of", "mean regret", "worst"],
            (
                [budget or "never", f"{mean_ratio(regret) - 1:.0%}", f"{regret.max() - 1:.0%}"]
                for budget, regret in regrets.items()
                if len(regret)
            ),
        )


def _candidates(plans: pd.DataFrame) -> pd.DataFrame:
    plans = plans.assign(planner=plans.contestant.str.replace(r"/\d+$", "", regex=True))
    best = plans.groupby(_CHOICE).microseconds.transform("min")
    return plans.assign(own=plans.contestant.str.endswith("/0"), over_best=plans.microseconds / best)


def _slots(timed: pd.DataFrame) -> pd.DataFrame:
    shape = ["dtype", "rows", "n", "k"]
    times = timed.pivot(index=shape, columns="contestant", values="microseconds")
    both = times.reindex(columns=["scalar", "vector"]).dropna().reset_index()
    width = both.dtype.map(lambda name: VECTOR_BYTES // getattr(torch, name).itemsize).astype(int)
    vectors = both.k * width <= SLOT_BUDGET
    taken, other = both.vector.where(vectors, both.scalar), both.scalar.where(vectors, both.vector)
    return both.assign(
        width=width,
        slots=both.k * width,
        ratio=both.vector / both.scalar,
        rule=vectors.map({True: "vector", False: "scalar"}),
        regret=taken / other,
        missed=slower(taken, other),
    )


def _regret_in_words(who: str, choices: pd.DataFrame) -> str:
    worst = choices.loc[choices.over_best.idxmax()]
    return (
        f"With {who}, {(~choices.missed).sum()} of {len(choices)} choices are the best candidate, within noise; the "
        f"worst takes {worst.over_best:.2f}x its time ({worst.planner} on {worst.workload})."
    )


def _changes(chosen: str, best: str) -> str:
    """The fields that differ between two plans, from their reprs."""
    before, after = (re.findall(r"(\w+)=(\w+)\b(?!\()", plan) for plan in (chosen, best))
    if [name for name, _ in before] != [name for name, _ in after]:
        return best
    return ", ".join(f"{name} {old} → {new}" for (name, old), (_, new) in zip(before, after, strict=True) if old != new)
