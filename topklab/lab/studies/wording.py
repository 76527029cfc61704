"""What the three studies' conclusions share: a verdict, and how numbers and faults are put."""

import re

import pandas as pd

from topklab.lab.bench.results import NOISE_MICROSECONDS, NOISE_SHARE, noise_of
from topklab.lab.display import Prose, Table
from topklab.lab.display import listed as listed

NOISE = f"{NOISE_SHARE:.0%} and {NOISE_MICROSECONDS} µs"


class Verdict:
    """An answer in one line, then its grounds. It shows as Markdown."""

    def __init__(self, answer: str, *grounds: str) -> None:
        self._prose = Prose(answer, *grounds)

    def __repr__(self) -> str:
        return repr(self._prose)

    def _repr_markdown_(self) -> str:
        answer, *grounds = (re.sub(r"([\\`*_<\[$|])", r"\\\1", text) for text in self._prose.paragraphs)
        return "\n\n".join((f"**{answer}**", *grounds))


def slower(times: pd.Series, than: pd.Series) -> pd.Series:
    """By more than the noise. False where either time is missing."""
    return times - than > noise_of(than)


def shown(number: float, form: str = ".2f", unit: str = "") -> str:
    return "" if pd.isna(number) else f"{number:{form}}{unit}"


def span(numbers: pd.Series, form: str = ".2f", unit: str = "") -> str:
    ends = dict.fromkeys(shown(end, form, unit) for end in (numbers.min(), numbers.max()))
    return " to ".join(ends)


def short_name(gpu: str) -> str:
    """`H100` for `NVIDIA H100 80GB HBM3`."""
    return re.sub(r"^NVIDIA |\s\d+GB.*", "", gpu)


def faults(entries: pd.DataFrame) -> Table | Prose:
    """Results that were wrong or failed, and so have no time."""
    found = entries[entries.status.isin(["wrong", "failed"])]
    columns = ["contestant", "workload", "distribution", "status", "detail"]
    if found.empty:
        return Prose(f"All {(entries.status == 'ok').sum()} timed results were checked, and none was wrong.")
    return Table(columns, found[columns].drop_duplicates().itertuples(index=False))


def spread(entries: pd.DataFrame) -> Prose:
    timed = entries[entries.status == "ok"]
    widths = (timed.high - timed.low) / timed.microseconds
    return Prose(
        f"Each time is the median of {span(timed.samples, 'd')} replays. The middle half of a case's samples "
        f"typically spans {widths.median():.1%} of its time, and under {widths.quantile(0.99):.1%} in 99 cases of 100."
    )
