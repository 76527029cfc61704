"""What `topklab.profile` returns."""

import json
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import pandas as pd

from topklab.core.errors import require
from topklab.core.files import replacing
from topklab.lab.display import Prose, Table, listed
from topklab.lab.profile import files, wording
from topklab.lab.profile.sass import Listing
from topklab.lab.profile.timeline import perfetto_trace


@dataclass(frozen=True, repr=False, eq=False)
class Profile:
    """What `profile` returns. In a notebook it draws its phases and timelines, or without times lists its kernels.

    docs/profiling.md describes the columns of its DataFrames. All times are in microseconds.

    Attributes:
        problem, device: What was profiled, and on or for which GPU.
        summary: For each variant its time, its share of the floor's bandwidth, and the timers' overhead.
        phases: The time of each phase of each launch.
        kernels: For each launch its registers, spills, shared memory and occupancy.
        counters: ncu's counters for each launch.
        blocks, launches: The timeline of one call: when each block was in each phase, and when each kernel ran.
        instructions: The SASS that `sass()` shows.
        notes: Why a part is missing or less than exact, by that part's name, such as "times" or "counters".
    """

    problem: str
    device: str
    summary: pd.DataFrame
    phases: pd.DataFrame
    kernels: pd.DataFrame
    counters: pd.DataFrame
    blocks: pd.DataFrame
    launches: pd.DataFrame
    instructions: pd.DataFrame
    notes: dict[str, str]

    @property
    def measured(self) -> bool:
        """Whether it has times. One that was made without a GPU has none."""
        return bool(self.summary.microseconds.notna().any())

    def comparison(self, first: Any = None, second: Any = None) -> str:
        """Two variants' times, and the phase that differs most. By default they are the first and the last."""
        if len(self.summary) < 2:
            raise ValueError("a comparison needs two variants: profile with variants=[one, other]")
        names = list(self.summary.variant)
        lines = dict(zip(names, self.summary.itertuples(), strict=True))
        one = lines[names[0] if first is None else self._name_of(first)]
        other = lines[names[-1] if second is None else self._name_of(second)]
        return wording.comparison_sentence(one, other, self.phases) if self.measured else self.notes["times"]

    def chart(self) -> Any:
        """The phases of all variants side by side, as an Altair chart."""
        return self._charts().phases_chart(self._title(), self._sentences()[:1], self.phases)

    def timeline(self, variant: Any = None) -> Any:
        """The blocks of one call over the SMs, as an Altair chart: of one variant, or by default of all."""
        blocks, launches = (self._of(variant, frame) for frame in (self.blocks, self.launches))
        return self._charts().timeline_chart(self._title(), self.phases, blocks, launches)

    def sass(self, variant: Any = None, kernel: str | None = None) -> Listing:
        """The machine code beside its source lines: of every kernel, or of one variant's, or of those with one name."""
        if self.instructions.empty:
            raise ValueError(self.notes.get("sass") or "this profile saw no kernel whose machine code it can show")
        instructions = self._of(variant, self.instructions)
        if kernel is not None and kernel not in set(instructions.kernel):
            raise ValueError(f"there is no kernel {kernel!r} here, only {listed(instructions.kernel)}")
        return Listing(instructions if kernel is None else instructions[instructions.kernel == kernel])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all of it to one file, for `topklab.load_profile`. It is compressed JSON, so .json.gz suits it."""
        files.save({field.name: getattr(self, field.name) for field in fields(self)}, Path(path).expanduser())

    def save_perfetto(self, path: str | os.PathLike[str]) -> None:
        """Write the timeline as JSON that Perfetto opens."""
        self._check_measured()
        with replacing(Path(path).expanduser()) as draft:
            draft.write_text(json.dumps(perfetto_trace(self.blocks, self.launches)), "utf-8")

    def __repr__(self) -> str:
        parts = [self._title(), *self._sentences(), repr(self._phases_table()), repr(self._kernels_table())]
        return "\n\n".join(filter(None, [*parts, *self.notes.values()]))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        if not self.measured:
            text = Prose(self._title(), *self.notes.values())._repr_html_()
            return {"text/html": text + self._kernels_table()._repr_html_(), "text/plain": repr(self)}
        charts = self._charts()
        verdict, *times = self._sentences()
        captions = {variant: wording.kernel_lines(self._of(variant, self.kernels)) for variant in self.summary.variant}
        for caption, sentence in zip(captions.values(), times, strict=False):  # One variant's time is the verdict.
            caption.insert(0, sentence)
        text = charts.Text(self._title(), verdict, captions, list(self.notes.values()))
        chart = charts.whole_chart(text, self.phases, self.blocks, self.launches)
        return {charts.VEGA_LITE: chart.to_dict(validate=False), "text/plain": repr(self)}

    def _title(self) -> str:
        return f"The {self.problem}, {'measured on' if self.measured else 'compiled for'} an {self.device}"

    def _sentences(self) -> list[str]:
        """The comparison, if there are several variants, and then a sentence on each."""
        if not self.measured:
            return []
        compared = [self.comparison()] if len(self.summary) > 1 else []
        lines = self.summary.itertuples()
        return compared + [wording.time_sentence(line, self._of(line.variant, self.phases)) for line in lines]

    def _phases_table(self) -> Table:
        header = ["variant", "kernel", "phase", "µs", "share"]
        lines = self.phases.itertuples()
        return Table(header, ((p.variant, p.kernel, p.phase, f"{p.microseconds:.2f}", f"{p.share:.0%}") for p in lines))

    def _kernels_table(self) -> Table:
        shown = self.kernels.assign(
            occupancy=self.kernels.occupancy.map("{:.0%}".format), waves=self.kernels.waves.map("{:.2f}".format)
        ).drop(columns=["launch", "cluster"])
        return Table([column.replace("_", " ") for column in shown], shown.to_numpy().tolist())

    def _charts(self) -> Any:
        self._check_measured()
        return require("topklab.charts.profile", "report")

    def _check_measured(self) -> None:
        if not self.measured:
            raise ValueError(self.notes["times"])

    def _name_of(self, variant: Any) -> str:
        name = getattr(variant, "name", variant)
        if name not in set(self.summary.variant):
            raise ValueError(f"this profile has no variant {name!r}, only {listed(self.summary.variant)}")
        return name

    def _of(self, variant: Any, frame: pd.DataFrame) -> pd.DataFrame:
        return frame if variant is None else frame[frame.variant == self._name_of(variant)]
