"""What each rung of the ladder buys."""

import itertools
from collections.abc import Mapping

import pandas as pd

from topklab.lab.check.report import Report
from topklab.lab.display import Prose, Table, Verdict, listed
from topklab.lab.profile.result import Profile
from topklab.lab.studies.ladder.recording import SIEVE
from topklab.lab.studies.ladder.rungs import RUNGS
from topklab.lab.studies.profiles import check_sentence, phases_side_by_side

_IDEAS = {rung.name: rung.idea for rung in RUNGS} | {SIEVE: "the library's own kernel"}


class Ladder:
    """The findings from the ladder's profile, and from `topklab.check`'s report for each rung, by its name.

    Attributes:
        times: A line for each rung and for the sieve, with its `idea`, `microseconds` and `floor_microseconds`.
    """

    def __init__(self, profile: Profile, checks: Mapping[str, Report]) -> None:
        if missing := [name for name in _IDEAS if name not in set(profile.summary.variant)]:
            raise ValueError(f"this is no profile of the ladder: it lacks {listed(missing)}")
        self.profile, self.checks = profile, checks
        summary = profile.summary.set_index("variant").loc[list(_IDEAS)]
        self.times = summary[["microseconds", "floor_microseconds"]].assign(idea=_IDEAS).reset_index()
        self._microseconds = summary.microseconds
        self._below = {upper: lower for lower, upper in itertools.pairwise(_IDEAS)}

    def phases(self, name: str) -> pd.DataFrame:
        """The `microseconds` of each `phase` of one rung, beside those of the rung below it."""
        return phases_side_by_side(self.profile, [self._below[name], name] if name in self._below else [name])

    def outcome(self, name: str) -> Prose:
        """Whether one rung is right, and what it gains over the rung below it."""
        sentences = [check_sentence(self.checks[name])] if name in self.checks else []
        if name in self._below:
            sentences.append(self.profile.comparison(self._below[name], name))
        else:
            passes = self.phases(name).phase.str.startswith("pass").sum()
            sentences.append(
                f"It takes {self._microseconds[name]:,.1f} µs, with up to {passes} passes over a row before the filter."
            )
        return Prose(" ".join(sentences))

    def table(self) -> Table:
        """Each rung's time, and its speed over that of the rung below."""
        lines = []
        for line in self.times.itertuples():
            gain = f"{self._gain(line.variant):.2f}x" if line.variant in self._below else ""
            over_floor = f"{line.microseconds / line.floor_microseconds:.2f}x"
            lines.append((line.variant, line.idea, f"{line.microseconds:,.1f}", gain, over_floor))
        return Table(["kernel", "idea", "µs", "speed over the one before", "time over the floor"], lines)

    def verdict(self) -> Verdict:
        names, times = [rung.name for rung in RUNGS], self._microseconds
        best = max(names[1:], key=self._gain)
        answer = (
            f"For the {self.profile.problem} on an {self.profile.device}, {len(names) - 1} steps take radix select "
            f"from {times[names[0]]:,.0f} to {times[names[-1]]:,.0f} µs, and the sieve takes {times[SIEVE]:,.0f}. "
            f"The step that gains most is to {_IDEAS[best]}, at {self._gain(best):.1f}x."
        )
        wrong = [name for name, report in self.checks.items() if not report.passed]
        if wrong:
            return Verdict(f"{listed(wrong)} did not pass the check, so the times below prove nothing.", answer)
        no_faster = [name for name in names[1:] if self._gain(name) <= 1]
        speeds = (
            f"On this case, {listed(no_faster)} gained nothing." if no_faster else "Each is faster than the one before."
        )
        return Verdict(answer, f"{len(self.checks)} of the {len(names)} kernels passed the check. {speeds}")

    def _gain(self, name: str) -> float:
        return float(self._microseconds[self._below[name]] / self._microseconds[name])
