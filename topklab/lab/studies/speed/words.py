"""How the speed study spells factors, cases and counts."""

import math

import pandas as pd

from topklab.lab.bench.results import mean_ratio


def mean_factor(ratios: pd.Series) -> str:
    """The geometric mean, such as `1.65x`, or `-` if there is nothing to average."""
    mean = mean_ratio(ratios)
    return "-" if math.isnan(mean) else f"{mean:.2f}x" if mean < 10 else f"{mean:.1f}x"


def time_of(microseconds: float) -> str:
    return "-" if math.isnan(microseconds) else f"{microseconds:.1f}" if microseconds < 100 else f"{microseconds:.0f}"


def case_of(case: pd.Series) -> str:
    return f"{case.workload} ({case.distribution}, {case.order})"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
