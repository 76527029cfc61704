"""The study's conclusions, as Markdown."""

import re

from topklab.lab.studies.soundness import counter, proofs
from topklab.lab.studies.soundness.findings import Findings
from topklab.lab.studies.soundness.reasoning import Reasoning
from topklab.lab.studies.soundness.smallest import CORRECTED, PUBLISHED


class Verdict:
    """Paragraphs that each open with their answer. Names from a recording stay text."""

    def __init__(self, reasoning: Reasoning, findings: Findings) -> None:
        self.paragraphs = (_cascade(reasoning, findings), _aten(findings), _variants(reasoning, findings))

    def __repr__(self) -> str:
        return "\n\n".join(f"{answer} {why}" for answer, why in self.paragraphs)

    def _repr_markdown_(self) -> str:
        return "\n\n".join(f"**{_escaped(answer)}** {_escaped(why)}" for answer, why in self.paragraphs)


def _cascade(reasoning: Reasoning, findings: Findings) -> tuple[str, str]:
    launches, wrong = findings.stress_totals()
    logits = findings.logits[PUBLISHED]
    if reasoning.counterexamples or wrong or findings.logits[CORRECTED]["wrong"]:
        algorithm = "The atomic cascade is not sound, even with its sentinel corrected"
    elif reasoning.escaped:
        algorithm = "The atomic cascade is undecided, for the search missed a planted fault"
    else:
        algorithm = "The atomic cascade's algorithm is sound"
    refuted = any(claim is proofs.SENTINEL and found is not None for claim, _, found in reasoning.proved)
    code = "as published it is wrong" if refuted or logits["wrong"] else "no fault showed in the published sentinel"
    wraps = (
        2**counter.PUBLISHED_BITS - counter.limits(counter.PUBLISHED_BITS, counter.published_stride(findings.device))[0]
    )
    seen = dict.fromkeys(row["observed"] for row in findings.evidence.counter if row["observed"] != "right")
    orders = [
        row["cause"]
        for row in findings.evidence.smallest
        if row["kernel"] == CORRECTED and row["got"] != row["expected"]
    ]
    sentences = (
        f"With the lowest key as sentinel, {len(reasoning.counterexamples)} of {len(reasoning.searches)} exhaustive "
        f"searches ({sum(found.states for found in reasoning.searches):,} states) found a wrong run, and {wrong:,} of "
        f"{launches:,} launches on an {findings.device.name} were wrong.",
        f"The published sentinel loses {logits['wrong']} of {logits['rows'] * logits['k']} winners in real logits.",
        f"Within {wraps:,} of 2^32 elements its counter wraps; narrowed, the loop then {' or '.join(seen)}."
        * bool(seen),
        f"Unlike in a stable sort, {' and '.join(orders)}." * bool(orders),
    )
    return f"{algorithm}; {code}.", " ".join(filter(None, sentences))


def _aten(findings: Findings) -> tuple[str, str]:
    table = findings.aten
    exact = "is not" if table["values"].any() or table.indices.any() else "was"
    return (
        f"topklab's deterministic radix {exact} bit-exact with aten.",
        f"{findings.aten_summary()} {findings.aten_stability()}",
    )


def _variants(reasoning: Reasoning, findings: Findings) -> tuple[str, str]:
    ours = findings.matrix[findings.matrix.variant & (findings.matrix.status != "refused")]
    broken = [*findings.evidence.broken_promises(), *(f"the {dtype} keys" for dtype in reasoning.keys_refuted)]
    if broken:
        return "topklab breaks a promise.", f"Wrong: {'; '.join(broken)}."
    return (
        f"All {ours.kernel.nunique()} of topklab's variants kept their promises.",
        f"They ran {len(ours)} hard cases on the GPU, and z3 proves their keys for every dtype.",
    )


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&$]", lambda found: f"&#{ord(found[0])};", " ".join(text.split()))
