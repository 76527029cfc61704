"""The datacenter study's answer and its grounds, in words."""

import pandas as pd

from topklab.lab.display import Verdict, listed
from topklab.lab.studies.datacenter import kernels
from topklab.lab.studies.datacenter.entries import gain_ranges
from topklab.lab.studies.datacenter.references import PUBLISHED, PUBLISHED_KS, WORKSTATION
from topklab.lab.studies.wording import span


def conclude(table: pd.DataFrame, deviations: pd.DataFrame) -> Verdict:
    """From the timed cases of the long array of normal values, and our copy's deviations from the original."""
    subject = table[table.is_subject]
    as_published = subject[subject.contestant == kernels.AS_PUBLISHED]
    improved = subject[subject.contestant != kernels.AS_PUBLISHED]
    if subject.empty:
        return Verdict("The cascade was not timed beside CUB on the long array, so there is no answer.")
    if as_published.empty:
        return Verdict("The cascade as published did not run, so there is no answer.", _released(improved))
    return Verdict(
        f"{_in_short(as_published)} On {as_published.n.iloc[0]:,} normal values the cascade as published beats CUB "
        f"{gain_ranges(as_published)}, where the proposal shows gains up to k={max(PUBLISHED_KS)}.",
        _size_of_gain(as_published),
        _with_improvements(table[table.contestant == kernels.READ_LAST_SLOT]),
        _whose_code(deviations),
        _released(improved),
    )


def _in_short(rows: pd.DataFrame) -> str:
    rows = rows[rows.k <= max(PUBLISHED_KS)]
    if rows.empty:
        return "No k in the published range ran."
    gains = rows.change < 0
    if gains.all():
        return "Yes, in every case that ran within the published range of k."
    if not gains.any():
        return "No, in no case that ran."
    return "Only for small k." if gains[rows.k == rows.k.min()].all() else "Only in part."


def _size_of_gain(rows: pd.DataFrame) -> str:
    both = rows.merge(PUBLISHED, on=["dtype", "k"], suffixes=("", "_published"))
    if both.empty:
        return ""
    first = both[both.k == both.k.min()]
    return " ".join(
        f"In {dtype} at k={own.k.iloc[0]}, its time against CUB's is "
        f"{listed(f'{row.change:+z.0%} on the {row.gpu}' for row in own.itertuples())}; "
        f"the proposal has {own.change_published.iloc[0]:+z.0%}" + (f" on an {WORKSTATION}." if number == 0 else ".")
        for number, (dtype, own) in enumerate(first.groupby("dtype"))
    )


def _with_improvements(rows: pd.DataFrame) -> str:
    if rows.empty:
        return ""
    return f"With its sentinel corrected and our three improvements, it beats CUB {gain_ranges(rows)}."


def _whose_code(deviations: pd.DataFrame) -> str:
    origin = "We wrote the code from a description of the proposal."
    if deviations.empty:
        return f"{origin} None of these cases has a time of the proposal's own code to check it against."
    return (
        f"{origin} Relative to CUB, its times differ from those of the proposal's own code by "
        f"{span(deviations.deviation, '+z.1%')}, in {len(deviations)} cases on the {listed(deviations.gpu)}."
    )


def _released(rows: pd.DataFrame) -> str:
    if rows.empty:
        return ""
    return (
        "A recording by topklab 0.1.0 timed an improved form: our code, with shared-memory atomics that are faster "
        f"than the proposal's. With its sentinel corrected, that beats CUB {gain_ranges(rows)}."
    )
