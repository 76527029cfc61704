"""Two runs side by side: in each case that they share, the second is faster, slower, or it is inconclusive."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from topklab.lab.bench.results import mean_ratio, noise_of
from topklab.lab.bench.runs import NOT_RUN, Run
from topklab.lab.display import Prose, Table

KEY = ["contestant", "workload", "distribution", "sorted", "timing"]
VERDICTS = ("faster", "slower", "inconclusive")
_LEAST_SAMPLES = 3  # fewer show no spread


class Comparison:
    """`cases` has a row per shared case, slowest first, with `speedup` (first time over second) and `verdict`."""

    def __init__(self, first: Run, second: Run, contestants: Sequence[str] = ("topklab",)) -> None:
        self._manifests = first.manifest, second.manifest
        shared = [name for name in first.samples.contestant.unique() if name in set(second.samples.contestant)]
        for name in contestants:
            if name not in (*shared, "all"):
                raise ValueError(f"{name!r} is not in both runs; they share {', '.join(shared) or 'no contestant'}")
        names = shared if "all" in contestants else contestants
        both = _medians(first, names).merge(_medians(second, names), "outer", KEY, suffixes=("_a", "_b"))
        cases = both.dropna(subset=["status_a", "status_b"])
        if cases.empty:
            raise ValueError("the runs share no case: none has the same workload, distribution, order and timing")
        self.unshared = len(both) - len(cases)
        cases = cases.assign(speedup=cases.median_a / cases.median_b, verdict=_verdicts(cases))
        self.cases = cases.sort_values("speedup", na_position="first", ignore_index=True)

    def table(self) -> Table:
        return Table(
            ["contestant", "workload", "data", "order", "timing", "first µs", "second µs", "speed", "the second is"],
            (
                [
                    *(case.contestant, case.workload, case.distribution, "sorted" if case.sorted else "unsorted"),
                    *(case.timing, _time(case.median_a, case.status_a), _time(case.median_b, case.status_b)),
                    *("-" if np.isnan(case.speedup) else f"{case.speedup:.2f}x", case.verdict),
                ]
                for case in self.cases.itertuples()
            ),
        )

    def verdict(self) -> Prose:
        origins = [
            f"{which}: {manifest['gpu']['name']}, commit {manifest['commit'] or 'unknown'}, {manifest['created']}."
            for which, manifest in zip(("First", "Second"), self._manifests, strict=True)
        ]
        one_gpu = len({manifest["gpu"]["name"] for manifest in self._manifests}) == 1
        return Prose(
            " ".join(origins),
            "" if one_gpu else "The GPUs differ, so this compares the hardware as well as the code.",
            *(_in_words(name, timing, part) for (name, timing), part in self.cases.groupby(["contestant", "timing"])),
            f"{self.unshared} more cases are in only one of the runs." if self.unshared else "",
        )


def _medians(run: Run, contestants: Sequence[str]) -> pd.DataFrame:
    samples = run.samples
    cases = samples[samples.contestant.isin(contestants) & ~samples.status.isin(NOT_RUN)].groupby(KEY)
    times = cases.microseconds
    columns = {"low": times.quantile(0.25), "median": times.median(), "high": times.quantile(0.75)}
    return pd.DataFrame({**columns, "samples": times.count(), "status": cases.status.first()}).reset_index()


def _verdicts(cases: pd.DataFrame) -> np.ndarray:
    """A difference counts if the medians are further apart than noise, and the samples' middle halves do not meet."""
    noise = noise_of(cases.median_a.clip(upper=cases.median_b))
    enough = np.minimum(cases.samples_a, cases.samples_b) >= _LEAST_SAMPLES
    apart = enough & ((cases.median_a - cases.median_b).abs() > noise)
    faster, slower = apart & (cases.high_b < cases.low_a), apart & (cases.low_b > cases.high_a)
    return np.select([cases.status_b != "ok", faster, slower], [cases.status_b, "faster", "slower"], "inconclusive")


def _in_words(contestant: str, timing: str, cases: pd.DataFrame) -> str:
    faster, slower, unclear = (int((cases.verdict == verdict).sum()) for verdict in VERDICTS)
    text = f"{contestant}, {timing}: the second run is faster in {faster}, slower in {slower} and inconclusive in "
    text += f"{unclear} of {len(cases)} cases."
    if broken := len(cases) - faster - slower - unclear:
        text += f" In {broken} it is wrong or fails."
    if cases.speedup.notna().any():
        text += f" Its speed is {mean_ratio(cases.speedup):.2f}x the first's, as a geometric mean."
    return text


def _time(median: float, status: str) -> str:
    return f"{median:.1f}" if status == "ok" else status
