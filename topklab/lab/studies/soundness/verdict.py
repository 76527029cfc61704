"""The study's verdict, which joins the GPU's findings with the searches and proofs."""

from topklab.lab.display import Verdict
from topklab.lab.studies.soundness import counter, proofs
from topklab.lab.studies.soundness.cases import CORRECTED, PUBLISHED
from topklab.lab.studies.soundness.findings import Findings
from topklab.lab.studies.soundness.reasoning import Reasoning


def conclude(reasoning: Reasoning, findings: Findings) -> Verdict:
    """Whether the cascade is sound, whether radix equals aten, and whether the variants keep their promises."""
    return Verdict.of_answers(_cascade(reasoning, findings), _aten(findings), _variants(reasoning, findings))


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
    longest_right, _ = counter.limits(counter.PUBLISHED_BITS, counter.published_stride(findings.device))
    wraps = 2**counter.PUBLISHED_BITS - longest_right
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
        if seen
        else "",
        f"Unlike in a stable sort, {' and '.join(orders)}." if orders else "",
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
