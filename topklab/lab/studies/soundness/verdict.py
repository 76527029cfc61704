"""The study's verdict, which joins the GPU's findings with the searches and proofs."""

from topklab.lab.display import Verdict, listed
from topklab.lab.studies.soundness import counter, proofs
from topklab.lab.studies.soundness.cases import CORRECTED, PUBLISHED
from topklab.lab.studies.soundness.findings import Findings
from topklab.lab.studies.soundness.reasoning import Reasoning

_FAULTS_IN_WORDS = {
    "wrong_values": "wrong values",
    "bad_indices": "a wrong index",
    "nan_order": "a NaN out of order",
    "tie_order": "ties out of order",
    "zero_order": "-0.0 below +0.0",
}


def conclude(reasoning: Reasoning, findings: Findings) -> Verdict:
    """Whether the cascade is sound, whether PyTorch's kernels equal aten, and whether our variants keep their word."""
    return Verdict(
        f"{_cascade(reasoning, findings)} {findings.exactness.radix_claim()}",
        _cascade_grounds(reasoning, findings),
        f"{findings.exactness.register_claim()} {_triton(findings)}",
        _variants(reasoning, findings),
    )


def _cascade(reasoning: Reasoning, findings: Findings) -> str:
    _, wrong_launches = findings.stress_totals()
    if reasoning.counterexamples or wrong_launches or findings.logits[CORRECTED]["wrong"]:
        algorithm = "The atomic cascade is not sound, even with its sentinel corrected"
    elif reasoning.escaped:
        algorithm = "The atomic cascade is undecided, because the search missed a planted fault"
    else:
        algorithm = "The atomic cascade's algorithm is sound"
    logits = findings.logits[PUBLISHED]
    refuted = any(claim is proofs.SENTINEL and found is not None for claim, _, found in reasoning.proved)
    if not (refuted or logits["wrong"]):
        return f"{algorithm}; no fault showed in the published sentinel."
    return (
        f"{algorithm}; as published it is wrong, because its sentinel loses negative winners: {logits['wrong']} of "
        f"{logits['rows'] * logits['k']} in distilgpt2's logits."
    )


def _cascade_grounds(reasoning: Reasoning, findings: Findings) -> str:
    launches, wrong = findings.stress_totals()
    overflows = dict.fromkeys(row["observed"] for row in findings.evidence.counter if row["observed"] != "right")
    sentences = [
        "The cascade that ran is our code, written from the proposal's description.",
        f"With the lowest key as sentinel, {len(reasoning.counterexamples)} of {len(reasoning.searches)} exhaustive "
        f"searches found a wrong run, and {wrong:,} of {launches:,} launches on the GPU were wrong.",
        findings.signs_in_words(),
    ]
    if overflows:
        bits = counter.PUBLISHED_BITS
        sentences.append(
            f"Its {bits}-bit loop counter also overflows on arrays of nearly 2^{bits} elements, where the loop "
            f"{' or '.join(overflows)}."
        )
    return " ".join(sentences)


def _triton(findings: Findings) -> str:
    subject = "Triton's own triton_kernels.topk"
    check = next((row for row in findings.evidence.checks if row["kernel"] == "triton_kernels"), None)
    if check is None or not check["inputs"]:
        return f"{subject} did not run here."
    if not check["wrong"]:
        return f"{subject} equalled a stable sort on all {check['inputs']} inputs."
    faults = listed(_FAULTS_IN_WORDS.get(kind, kind) for kind in check["kinds"])
    return f"{subject} differs from a stable sort on {check['wrong']} of {check['inputs']} hard inputs, with {faults}."


def _variants(reasoning: Reasoning, findings: Findings) -> str:
    ours = findings.matrix[findings.matrix.variant & (findings.matrix.status != "refused")]
    broken = [*findings.evidence.broken_promises(), *(f"the {dtype} keys" for dtype in reasoning.keys_refuted)]
    if broken:
        return f"topklab breaks a promise. Wrong: {'; '.join(broken)}."
    if ours.empty:
        return "None of topklab's variants ran here."
    return f"All {ours.kernel.nunique()} of topklab's variants kept their promises, in {len(ours)} hard cases."
