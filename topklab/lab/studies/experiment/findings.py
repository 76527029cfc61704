"""What a change to a fork did, phase by phase."""

from topklab.lab.check.report import Report
from topklab.lab.display import Prose, Table, Verdict
from topklab.lab.fork.function import Fork
from topklab.lab.profile.result import Profile
from topklab.lab.studies.experiment.recording import EDIT_NOTE, edit_note
from topklab.lab.studies.profiles import check_sentence, phases_side_by_side

_NOISE = 0.02  # Two times that differ by less than this share are called equal, since repeated runs differ as much.


class Experiment:
    """The findings from the profile of a fork and its variant, and from the checks of a faulty fork and of that one.

    Attributes:
        phases: The `microseconds` of each `phase` of each `variant`. A phase that one of the two lacks takes 0 there.
        is_same_edit: Whether the profile was made with the fork's present edit. A stored one may be of another.
    """

    def __init__(self, profile: Profile, mine: Fork, faulty_report: Report, report: Report) -> None:
        if len(profile.summary) != 2:
            raise ValueError(f"this is no profile of a variant and its fork: it has {len(profile.summary)} variants")
        self._profile, self._faulty_report, self._report = profile, faulty_report, report
        self._before, self._after = profile.summary.itertuples()
        self.is_same_edit = profile.notes.get(EDIT_NOTE) == edit_note(mine)
        names = [self._before.variant, self._after.variant]
        self.phases = phases_side_by_side(profile, names)
        self._by_phase = self.phases.pivot_table("microseconds", "phase", "variant", sort=False)[names]
        self._change = self._by_phase[names[1]] - self._by_phase[names[0]]

    def verdict(self) -> Verdict:
        """How the change altered the time, and in which phase; then the outcomes of the two checks."""
        checks = f"{check_sentence(self._faulty_report)} {check_sentence(self._report)}"
        if not self._report.passed:
            return Verdict(f"{self._report.name} did not pass the check, so its speed does not count.", checks)
        if not self.is_same_edit:
            answer = f"{self._report.name} is right, but its speed is unknown: the stored profile is of another edit."
            return Verdict(answer, f"Timing this edit needs a live run on a GPU. {checks}")
        before, after = self._before.microseconds, self._after.microseconds
        case = f"For the {self._profile.problem} on an {self._profile.device}"
        if abs(after / before - 1) < _NOISE:
            return Verdict(f"{case}, the change leaves {self._before.variant} at {before:,.1f} µs.", checks)
        phase = self._change.idxmin() if after < before else self._change.idxmax()
        answer = (
            f"{case}, the change takes {self._before.variant} from {before:,.1f} to {after:,.1f} µs. "
            f'The largest {"saving" if after < before else "loss"} is in the phase "{phase}", {self._span(phase)}.'
        )
        return Verdict(answer, checks)

    def starting_point(self) -> Prose:
        """Where the time of the unchanged variant goes."""
        before, times = self._before, self._by_phase[self._before.variant]
        longest, second = times.nlargest(2).index
        return Prose(
            f"{before.variant} takes {before.microseconds:,.1f} µs, where one read of the input takes "
            f'{before.floor_microseconds:,.1f}. It spends {times[longest]:,.1f} µs in "{longest}", and '
            f'{times[second]:,.1f} in "{second}".'
        )

    def table(self) -> Table:
        """Each phase's time before and after the change."""
        lines = [
            (phase, f"{before:,.1f}", f"{after:,.1f}", f"{after - before:+z,.1f}")
            for phase, before, after in self._by_phase.itertuples()
        ]
        before, after = self._before.microseconds, self._after.microseconds
        lines.append(("the whole call, without timers", f"{before:,.1f}", f"{after:,.1f}", f"{after - before:+z,.1f}"))
        return Table(["phase", f"{self._before.variant}, µs", f"{self._after.variant}, µs", "change, µs"], lines)

    def counters(self) -> Table | Prose:
        """ncu's counters for the variant's longest kernel, before and after the change; or why there are none."""
        counters = self._profile.counters
        if counters.empty:
            return Prose(self._profile.notes.get("counters", "This profile has no counters."))
        durations = counters[(counters.counter == "duration") & (counters.variant == self._before.variant)]
        counters = counters[counters.launch == durations.launch[durations.value.idxmax()]]
        names = [self._before.variant, self._after.variant]
        values = counters.pivot_table("value", ["counter", "unit"], "variant", sort=False)[names]
        lines = [
            (f"{counter}, {unit}" if unit in ("%", "ns") else counter, *map(_figure, pair))
            for (counter, unit), *pair in values.itertuples()
        ]
        return Table([counters.kernel.iloc[0], *names], lines)

    def _span(self, phase: str) -> str:
        before, after = self._by_phase.loc[phase]
        return f"which goes from {before:,.1f} to {after:,.1f} µs"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == round(value) else f"{value:.2f}"
