"""The sentences that a profile computes from its tables."""

from typing import Any

import pandas as pd

from topklab.lab.profile.phases import OUTSIDE

# The timers are meant to cost less than one of these. A profile says so where they cost more.
MAX_OVERHEAD_SHARE, MAX_OVERHEAD_MICROSECONDS = 0.15, 1.0
_MAX_KERNEL_LINES = 6  # under a chart's heading


def is_too_costly(overhead_microseconds: float, microseconds: float) -> bool:
    return overhead_microseconds >= max(MAX_OVERHEAD_SHARE * microseconds, MAX_OVERHEAD_MICROSECONDS)


def time_sentence(summary: Any, phases: pd.DataFrame) -> str:
    """For one line of the summary, and that variant's phases."""
    sentence = (
        f"{summary.variant} takes {_time(summary.microseconds)} and moves {summary.gigabytes_per_second:,.0f} GB/s, "
        f"{summary.floor_share:.0%} of the floor's bandwidth."
    )
    inside = _by_phase(phases).drop(OUTSIDE, errors="ignore")
    if len(inside) > 1:
        sentence += f' Its longest phase is "{inside.idxmax()}", at {_time(inside.max())}.'
    if pd.notna(summary.overhead_microseconds):
        sentence += f" The timers change its time by {summary.overhead_microseconds:+.2f} µs"
        sentence += f" ({summary.overhead_share:+z.0%})"
        is_over = is_too_costly(summary.overhead_microseconds, summary.microseconds)
        sentence += ", which is enough to distort its phases." if is_over else "."
    return sentence


def comparison_sentence(first: Any, second: Any, phases: pd.DataFrame) -> str:
    """For two lines of the summary. Phases are matched by name, and one that a variant lacks takes no time there."""
    one, other = (_by_phase(phases[phases.variant == each.variant]) for each in (first, second))
    sentence = (
        f"{second.variant} takes {second.microseconds / first.microseconds:.2f} times as long as {first.variant} "
        f"({_time(second.microseconds)} against {_time(first.microseconds)})."
    )
    if one.empty or other.empty:
        return sentence
    phase = other.sub(one, fill_value=0.0).abs().idxmax()
    if phase in one and phase in other:
        times = f"{_time(other[phase])} in {second.variant}, against {_time(one[phase])} in {first.variant}"
    elif phase in one:
        times = f"{_time(one[phase])} in {first.variant}, while {second.variant} has no such phase"
    else:
        times = f"{_time(other[phase])} in {second.variant}, while {first.variant} has no such phase"
    return f'{sentence} The phase that differs most is "{phase}": {times}.'


def kernel_lines(kernels: pd.DataFrame) -> list[str]:
    """A line about each distinct launch in a part of `Profile.kernels`."""
    lines = list(dict.fromkeys(map(_kernel_line, kernels.itertuples())))
    if len(lines) > _MAX_KERNEL_LINES:
        lines[_MAX_KERNEL_LINES - 1 :] = [f"and {len(lines) - _MAX_KERNEL_LINES + 1} more kernels"]
    return lines


def _kernel_line(kernel: Any) -> str:
    spills = f"{kernel.spill_bytes} bytes spilled" if kernel.spill_bytes else "no spills"
    return (
        f"{kernel.kernel}: {kernel.blocks:,} x {kernel.threads} threads, {kernel.registers} registers, {spills}, "
        f"{kernel.shared_bytes / 1024:.1f} KiB shared; occupancy {kernel.occupancy:.0%} ({kernel.limited_by})"
    )


def _by_phase(phases: pd.DataFrame) -> pd.Series:
    return phases.groupby("phase", sort=False).microseconds.sum()


def _time(microseconds: float) -> str:
    return f"{microseconds:,.2f} µs" if microseconds < 10 else f"{microseconds:,.1f} µs"
