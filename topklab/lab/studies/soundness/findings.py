"""The soundness study's conclusions from its GPU experiments."""

import html
import json
from collections.abc import Iterable
from typing import Any

import pandas as pd

from topklab.core.device import Device
from topklab.lab.assets import LOGIT_SIGNS
from topklab.lab.display import Prose, Table, listed
from topklab.lab.studies.authors import whose_code
from topklab.lab.studies.soundness import counter, originals
from topklab.lab.studies.soundness.cases import CORRECTED, KERNELS, PUBLISHED
from topklab.lab.studies.soundness.exactness import Exactness
from topklab.lab.studies.soundness.recording import Evidence

_OUR_COPY = "ours, from its description"
# The published kernels, and the four hard inputs that between them show each kind of fault.
_HEADLINE_KERNELS = (PUBLISHED, CORRECTED, *originals.SHAPES)
_HEADLINE_INPUTS = ("all negative", "many ties", "signed zeros", "NaN of each sign")


class Findings:
    """Text and tables from the `Evidence` that `obtain` returns. Its attributes are tables for charts.

    - `matrix` has a row per kernel and hard input, and `headline` is the part of it that sums the study up.
    - `against_aten` counts the rows that differ from aten's, by kernel and by what a row holds. `aten` counts them by
      input and size, for our `radix_deterministic` alone.
    """

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.device = Device(**evidence.manifest["gpu"])
        self.exactness = Exactness(evidence.aten, evidence.disagreements)
        self.aten = self.exactness.by_input("radix_deterministic")
        self.against_aten = self.exactness.by_content()
        matrix = pd.DataFrame(evidence.matrix)
        self.matrix = matrix.assign(code=matrix.kernel.map(_whose_code))
        self.headline = self.matrix[matrix.kernel.isin(_HEADLINE_KERNELS) & matrix.input.isin(_HEADLINE_INPUTS)]
        self.logits = {row["kernel"]: row for row in evidence.logits}
        self.stress = {row["kernel"]: row for row in evidence.stress}

    def counter_table(self) -> Table:
        rows = []
        for row in self.evidence.counter:
            n, bits = row["n"], row["bits"]
            rows.append((f"2^{bits} - {2**bits - n:,}", counter.predicted(n, bits, row["stride"]), row["observed"]))
        return Table(["n", "by the rule", "our copy, on the GPU"], rows)

    def smallest_table(self) -> Table:
        rows = [[row[name] for name in ("kernel", "cause", "x", "expected", "got")] for row in self.evidence.smallest]
        return Table(["our copy of", "cause", "x", "a stable sort's top 1", "on the GPU"], rows)

    def smallest_answer(self) -> Prose:
        rows, published = self.evidence.smallest, self.logits[PUBLISHED]
        failing = sum(row["got"] != row["expected"] for row in rows)
        as_the_model = sum(row["got"] == row["model"] for row in rows)
        return Prose(
            f"{failing} of these {len(rows)} inputs fail on the GPU, and on {as_the_model} it returns what the CPU "
            "model does.",
            f"In {published['rows']} whole rows of distilgpt2's logits, {published['negative']} of the "
            f"{published['rows'] * published['k']} top-{published['k']} values are negative. As published, the cascade "
            f"gets {published['wrong']} wrong, in {published['wrong_rows']} rows. With the sentinel corrected it gets "
            f"{self.logits[CORRECTED]['wrong']} wrong, and the atomic variant {self.logits['atomic']['wrong']}.",
        )

    def signs_table(self) -> Table:
        """How many of the winners are negative in each model's logits. They were counted on a CPU."""
        return Table(
            ["model", "winners", "negative winners", "least winner", "greatest winner"],
            (
                [row["model"], row["rows"] * row["k"], row["negative"], row["least"], row["greatest"]]
                for row in _logit_signs()
            ),
        )

    def signs_in_words(self) -> str:
        counts = (
            f"{row['negative']} of {row['rows'] * row['k']} in {row['model'].rpartition('/')[2]}'s"
            for row in _logit_signs()
        )
        return f"How many winners are negative depends on a model's logits: {listed(counts)}."

    def stress_table(self) -> Table:
        rows = [
            (f"planted: {name}" if row["planted"] else name, f"{row['launches']:,}", f"{row['wrong']:,}")
            for name, row in self.stress.items()
        ]
        return Table(["kernel (all are our code)", "launches", "wrong"], rows)

    def stress_totals(self) -> tuple[int, int]:
        """Launches of the kernels without a planted fault, and how many were wrong."""
        rows = [row for row in self.stress.values() if not row["planted"]]
        return sum(row["launches"] for row in rows), sum(row["wrong"] for row in rows)

    def stress_answer(self) -> Prose:
        launches, wrong = self.stress_totals()
        shares = {name: row["wrong"] / row["launches"] for name, row in self.stress.items() if row["planted"]}
        rarest = min(shares, key=shares.__getitem__)
        if shares[rarest]:
            hardest = f"The hardest to see, the {rarest}, shows in {shares[rarest]:.0%} of its launches."
        else:
            hardest = f"The {rarest} shows in none of its launches, so a clean run alone does not rule out a race."
        return Prose(
            f"Without a planted fault, {wrong:,} of {launches:,} launches were wrong. The run notices "
            f"{sum(map(bool, shares.values()))} of the {len(shares)} planted faults. {hardest}"
        )

    def disagreement_table(self) -> Table:
        return self.exactness.disagreement_table()

    def aten_summary(self) -> str:
        """In how many rows our `radix_deterministic` differs from aten. `aten_answer` has PyTorch's own kernels too."""
        return self.exactness.summary("radix_deterministic")

    def aten_stability(self) -> str:
        return self.exactness.stability("radix_deterministic")

    def aten_answer(self) -> Prose:
        return self.exactness.answer()

    def check_table(self) -> Table:
        """What `topklab.check` found in each original."""
        return Table(
            ["kernel", "inputs", "wrong on", "faults", "seen, but allowed"],
            (
                [row["title"], row["inputs"], row["wrong"], ", ".join(row["kinds"]), ", ".join(row["unpromised"])]
                for row in self.evidence.checks
            ),
        )

    def check_failures(self) -> "Listing":
        """The smallest input that `topklab.check` found for each fault of each original."""
        return Listing(f"{row['kernel']}, {failure}" for row in self.evidence.checks for failure in row["failures"])

    def absent(self) -> Prose:
        """The originals that did not run, and why."""
        checked = {row["kernel"] for row in self.evidence.checks}
        reasons = {row["kernel"]: row["reason"] for row in self.evidence.absent}
        return Prose(
            *(
                f"{name} did not run, so nothing is concluded about it: {reasons.get(name, 'the recording lacks it')}."
                for name in originals.SHAPES
                if name not in checked
            )
        )

    def matrix_answer(self) -> Prose:
        ours = self.matrix[self.matrix.variant]
        ran, broken = ours[ours.status != "refused"], self.evidence.broken_promises()
        lenient = ours[ours.status == "not promised"]
        return Prose(
            f"Our {ours.kernel.nunique()} variants met {ours.input.nunique()} inputs: {len(ran)} pairs ran, and "
            f"{(ran.status == 'failed').sum()} broke a promise." + (f" Wrong: {listed(broken)}." if broken else ""),
            f"Within its promises, {listed(lenient.kernel)} showed {listed(lenient.kinds.explode())}."
            if len(lenient)
            else "",
        )


class Listing:
    """Blocks of text whose lines and alignment must be kept."""

    def __init__(self, blocks: Iterable[str]) -> None:
        self.blocks = list(blocks)

    def __repr__(self) -> str:
        return "\n\n".join(self.blocks)

    def _repr_html_(self) -> str:
        return "".join(f'<pre style="white-space: pre-wrap">{html.escape(block)}</pre>' for block in self.blocks)


def _whose_code(kernel: str) -> str:
    return _OUR_COPY if kernel in KERNELS else whose_code(kernel)


def _logit_signs() -> list[dict[str, Any]]:
    return json.loads(LOGIT_SIGNS.read_bytes())["models"]
