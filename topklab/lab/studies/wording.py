"""How the studies' findings put numbers, noise and faults into words."""

import re

import pandas as pd

from topklab.lab.bench.results import NOISE_MICROSECONDS, NOISE_SHARE, noise_of
from topklab.lab.display import Prose, Table

NOISE = f"{NOISE_SHARE:.0%} and {NOISE_MICROSECONDS} µs"


def slower(times: pd.Series, than: pd.Series) -> pd.Series:
    """Where the first times are longer than the second by more than the noise. False where either is missing."""
    return times - than > noise_of(than)


def shown(number: float, form: str = ".2f", unit: str = "") -> str:
    """The number with its unit, or nothing if it is missing."""
    return "" if pd.isna(number) else f"{number:{form}}{unit}"


def span(numbers: pd.Series, form: str = ".2f", unit: str = "") -> str:
    """The range of the numbers, such as `1.2x to 3.4x`, or one number if both ends read the same."""
    ends = dict.fromkeys(shown(end, form, unit) for end in (numbers.min(), numbers.max()))
    return " to ".join(ends)


def short_name(gpu: str) -> str:
    """`H100` for `NVIDIA H100 80GB HBM3`."""
    return re.sub(r"^NVIDIA |\s\d+GB.*", "", gpu)


def faults(entries: pd.DataFrame) -> Table | Prose:
    """Which of a study's `entries` were wrong or failed, and so have no time. If none, a sentence that says so."""
    found = entries[entries.status.isin(["wrong", "failed"])]
    columns = ["contestant", "workload", "distribution", "status", "detail"]
    if found.empty and not (entries.status == "ok").any():
        return Prose("Nothing was timed, so no result was checked.")
    if found.empty:
        return Prose(f"All {(entries.status == 'ok').sum()} timed results were checked, and none was wrong.")
    return Table(columns, found[columns].drop_duplicates().itertuples(index=False))


def spread(entries: pd.DataFrame) -> Prose:
    """How many samples lie behind each time in a study's `entries`, and how far they scatter."""
    timed = entries[entries.status == "ok"]
    if timed.empty:
        return Prose("Nothing was timed.")
    widths = (timed.high - timed.low) / timed.microseconds
    return Prose(
        f"Each time is the median of {span(timed.samples, 'd')} replays. The middle half of a case's samples "
        f"typically spans {widths.median():.1%} of its time, and under {widths.quantile(0.99):.1%} in 99 cases of 100."
    )
