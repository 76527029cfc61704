"""What follows from a GPU's evidence."""

from collections.abc import Iterable

import pandas as pd

from topklab.core.device import Device
from topklab.lab.display import Prose, Table
from topklab.lab.studies.soundness import counter
from topklab.lab.studies.soundness.cases import CORRECTED, PUBLISHED
from topklab.lab.studies.soundness.recording import Evidence


class Findings:
    """Text and tables from the `Evidence` that `obtain` returns. `aten` and `matrix` are tables for charts."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.device = Device(**evidence.manifest["gpu"])
        self.aten = pd.DataFrame(evidence.aten)
        self.matrix = pd.DataFrame(evidence.matrix)
        self.logits = {row["kernel"]: row for row in evidence.logits}
        self.stress = {row["kernel"]: row for row in evidence.stress}

    def counter_table(self) -> Table:
        rows = []
        for row in self.evidence.counter:
            n, bits = row["n"], row["bits"]
            rows.append((f"2^{bits} - {2**bits - n:,}", counter.predicted(n, bits, row["stride"]), row["observed"]))
        return Table(["n", "by the rule", "on the GPU"], rows)

    def smallest_table(self) -> Table:
        rows = [[row[name] for name in ("kernel", "cause", "x", "expected", "got")] for row in self.evidence.smallest]
        return Table(["kernel", "cause", "x", "a stable sort's top 1", "on the GPU"], rows)

    def smallest_answer(self) -> Prose:
        rows, published = self.evidence.smallest, self.logits[PUBLISHED]
        failing, same = (
            sum(row["got"] != row["expected"] for row in rows),
            sum(row["got"] == row["model"] for row in rows),
        )
        return Prose(
            f"{failing} of these {len(rows)} inputs fail on the GPU, and on {same} it returns what the model does.",
            f"In {published['rows']} whole rows of distilgpt2 logits, {published['negative']} of the "
            f"{published['rows'] * published['k']} top-{published['k']} values are negative. As published, the cascade "
            f"gets {published['wrong']} wrong, in {published['wrong_rows']} rows. With the sentinel corrected it gets "
            f"{self.logits[CORRECTED]['wrong']} wrong, and the atomic variant {self.logits['atomic']['wrong']}.",
        )

    def stress_table(self) -> Table:
        rows = [
            (f"planted: {name}" if row["planted"] else name, f"{row['launches']:,}", f"{row['wrong']:,}")
            for name, row in self.stress.items()
        ]
        return Table(["kernel", "launches", "wrong"], rows)

    def stress_totals(self) -> tuple[int, int]:
        """Launches of the kernels without a planted fault, and how many were wrong."""
        rows = [row for row in self.stress.values() if not row["planted"]]
        return sum(row["launches"] for row in rows), sum(row["wrong"] for row in rows)

    def stress_answer(self) -> Prose:
        launches, wrong = self.stress_totals()
        shares = {name: row["wrong"] / row["launches"] for name, row in self.stress.items() if row["planted"]}
        rarest = min(shares, key=shares.__getitem__)
        return Prose(
            f"Without a planted fault, {wrong:,} of {launches:,} launches were wrong. The run notices "
            f"{sum(map(bool, shares.values()))} of the {len(shares)} planted faults; the hardest to see, the {rarest}, "
            f"shows in {shares[rarest]:.0%} of its launches."
        )

    def disagreement_table(self) -> Table:
        names = ("input", "x", "k", "slot", "radix", "aten")
        rows = [[row[name] for name in names] for row in self.evidence.disagreements]
        return Table(["shrunk from", "x", "k", "first slot that differs", "radix_deterministic", "aten"], rows)

    def aten_summary(self) -> str:
        table = self.aten
        if not (table["values"].any() or table.indices.any()):
            return f"Its values and indices equal aten's in all {table.rows.sum():,} rows."
        differing = table.input[(table["values"] > 0) | (table.indices > 0)]
        return (
            f"Of {table.rows.sum():,} rows, the values differ in {table['values'].sum():,} and the indices in "
            f"{table.indices.sum():,}, all on {differing.nunique()} of the {table.input.nunique()} kinds of input: "
            f"{_listed(differing)}."
        )

    def aten_stability(self) -> str:
        radix, aten = self.aten.radix_unstable.sum(), self.aten.aten_unstable.sum()
        return f"radix_deterministic departs from a stable sort in {radix:,} rows, and aten in {aten:,}."

    def aten_answer(self) -> Prose:
        return Prose(self.aten_summary(), self.aten_stability())

    def matrix_answer(self) -> Prose:
        ours = self.matrix[self.matrix.variant]
        ran, broken = ours[ours.status != "refused"], self.evidence.broken_promises()
        lenient = ours[ours.status == "not promised"]
        return Prose(
            f"{ours.kernel.nunique()} variants met {ours.input.nunique()} inputs: {len(ran)} pairs ran, and "
            f"{(ran.status == 'failed').sum()} broke a promise." + (f" Wrong: {_listed(broken)}." if broken else ""),
            f"Within its promises, {_listed(lenient.kernel)} showed {_listed(lenient.kinds.explode())}."
            if len(lenient)
            else "",
        )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))
