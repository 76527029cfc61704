"""What follows from the comparisons with aten: PyTorch's claims of bit-exactness, judged on its own kernels."""

from typing import Any

import pandas as pd

from topklab.lab.display import Prose, Table
from topklab.lab.studies.authors import whose_code
from topklab.lab.studies.soundness.aten import CONTENTS, SIZES

_COUNTS = ["rows", "differ", "values", "indices", "unstable", "aten_unstable"]
_NOT_RECORDED = "not recorded"


class Exactness:
    """`counts` has the rows that differ from aten's, by kernel, input, size and what a row's contenders hold."""

    def __init__(self, counts: list[dict[str, Any]], disagreements: list[dict[str, Any]]) -> None:
        columns = ["kernel", "input", "holds", "n", "k", *_COUNTS]
        self.counts = pd.DataFrame(map(_in_todays_format, counts), columns=columns)
        self._disagreements = [*map(_in_todays_format, disagreements)]

    def of(self, kernel: str) -> pd.DataFrame:
        return self.counts[self.counts.kernel == kernel]

    def by_input(self, kernel: str) -> pd.DataFrame:
        sums = self.of(kernel).groupby(["input", "n", "k"], sort=False)[_COUNTS].sum()
        return sums.drop(columns="differ").reset_index()

    def by_content(self) -> pd.DataFrame:
        known = self.counts[self.counts.holds != _NOT_RECORDED]
        table = known.groupby(["kernel", "holds"])[_COUNTS].sum().reset_index()
        table = table.assign(code=table.kernel.map(whose_code))
        places = {name: place for place, name in enumerate([*SIZES, *CONTENTS])}
        return table.sort_values(["kernel", "holds"], key=lambda column: column.map(places))

    def radix_claim(self) -> str:
        """PyTorch claims that its deterministic radix kernel has aten's values and indices."""
        own, subject = self.of("torch_radix_deterministic"), "PyTorch's own deterministic radix kernel"
        if own.empty:
            return f"{subject} did not run here, so its claim to be bit-exact with aten is not judged."
        differing = own[own.differ > 0]
        if differing.empty:
            return f"{subject} was bit-exact with aten in all {own.rows.sum():,} rows."
        return (
            f"{subject} is not bit-exact with aten as claimed: {own.differ.sum():,} of {own.rows.sum():,} hard rows "
            f"differ, each with {_contents(differing)}."
        )

    def register_claim(self) -> str:
        """PyTorch claims aten's values for its register kernel, and says that tied indices may differ."""
        own, subject = self.of("torch_register"), "PyTorch's own register kernel"
        if own.empty:
            return f"{subject} did not run here."
        differing = own[own["values"] > 0]
        if differing.empty:
            return f"{subject} had aten's values in all {own.rows.sum():,} rows."
        return (
            f"{subject} claims aten's values, but their bits differ in {own['values'].sum():,} of "
            f"{own.rows.sum():,} hard rows, each with {_contents(differing)}."
        )

    def summary(self, kernel: str) -> str:
        own, subject = self.of(kernel), f"{kernel} ({whose_code(kernel)})"
        if own.empty:
            return f"{subject} was not compared with aten."
        return (
            f"Of {own.rows.sum():,} rows, {subject} has other values than aten in {own['values'].sum():,} and other "
            f"indices in {own.indices.sum():,}."
        )

    def stability(self, kernel: str) -> str:
        own = self.of(kernel)
        if own.empty:
            return ""
        return f"It departs from a stable sort in {own.unstable.sum():,}, and aten in {own.aten_unstable.sum():,}."

    def answer(self) -> Prose:
        summaries = (f"{self.summary(kernel)} {self.stability(kernel)}".strip() for kernel in SIZES)
        return Prose(f"{self.radix_claim()} {self.register_claim()}", *summaries)

    def disagreement_table(self) -> Table:
        return Table(
            ["kernel", "whose code", "the row holds", "x", "k", "first slot that differs", "the kernel", "aten"],
            (
                [row["kernel"], whose_code(row["kernel"])]
                + [row[name] for name in ("holds", "x", "k", "slot", "got", "aten")]
                for row in self._disagreements
            ),
        )


def _in_todays_format(row: dict[str, Any]) -> dict[str, Any]:
    """Format 1 compared only our `radix_deterministic`, and named its columns after that kernel."""
    renamed = {"radix_unstable": "unstable", "radix": "got"}
    defaults = {"kernel": "radix_deterministic", "holds": _NOT_RECORDED, "differ": row.get("indices")}
    return defaults | {renamed.get(name, name): value for name, value in row.items()}


def _contents(counts: pd.DataFrame) -> str:
    return " or ".join(content for content in CONTENTS if content in set(counts.holds))
