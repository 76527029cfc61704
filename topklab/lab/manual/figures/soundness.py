"""Figures from the soundness study's GPU experiments."""

from topklab.lab.display import Prose
from topklab.lab.studies.soundness import Findings, obtain
from topklab.lab.studies.soundness.cases import PUBLISHED


def headline(gpu: str) -> str:
    """The README's verdict on the cascade as published."""
    found = Findings(obtain(gpu)[0])
    logits = found.logits[PUBLISHED]
    return (
        f"As published, it gets {logits['wrong']} of the {logits['rows'] * logits['k']} winners in distilgpt2's logits "
        f"wrong. {found.signs_in_words()}"
    )


def findings(gpu: str) -> list[object]:
    evidence, _ = obtain(gpu)
    found, manifest = Findings(evidence), evidence.manifest
    origin = (
        f"Recorded by `topklab soundness` on an {manifest['gpu']['name']}, with torch {manifest['versions']['torch']}."
    )
    return [
        origin,
        "### The cascade, in our code",
        Prose(found.smallest_answer().paragraphs[-1], found.signs_in_words(), *found.stress_answer().paragraphs),
        found.counter_table(),
        "### PyTorch's and Triton's own kernels",
        Prose(f"{found.exactness.radix_claim()} {found.exactness.register_claim()}"),
        found.check_table(),
        found.absent(),
        "### Our variants",
        Prose(" ".join([*found.matrix_answer().paragraphs, found.aten_summary(), found.aten_stability()])),
    ]
