"""The sampling study's conclusions and tables, all computed from a run."""

import pandas as pd

from topklab.lab.bench.results import contested, duels_of, entries_of, mean_ratio
from topklab.lab.bench.runs import Run
from topklab.lab.display import Prose, Table, Verdict, listed
from topklab.lab.studies.sampling import cases, decoding
from topklab.lab.studies.sampling.draws import CONTROL_ERROR
from topklab.lab.studies.wording import NOISE, short_name, shown, span

_SIGNIFICANCE = 0.01  # for all tests of a run together, so each is held to this share divided by their number
_SMALLEST_SHOWN_P = 1e-6
_LIBRARIES = {"flashinfer_sampler": "FlashInfer", "sglang_sampler": "SGLang", "vllm_sampler": "vLLM"}
_SHORT_DTYPES = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16"}
_INSTEAD_OF_A_TIME = {"unsupported": "-", "missing": "not built"}
_SHAPE = ["logits", "rows", "distribution"]
_STEPS = {
    decoding.GENERATE: "`generate`",
    decoding.GENERATE_OVERRIDDEN: "`generate` under `override()`",
    decoding.FORWARD: "The model's forward pass alone",
    decoding.WARPERS: "Sampling alone: transformers' warpers and `multinomial`",
    decoding.WARPERS_OVERRIDDEN: "Sampling alone: the same under `override()`",
    decoding.SAMPLE: "Sampling alone: `topklab.sample`",
}


class Sampling:
    """The study's findings from a run of `topklab record sampling` or `topklab measure --operator sample`.

    `entries` has a row per contestant and case, with the mode in the column `mode`. `duels` has one per case in which
    `sample` and a peer were both right, with the fastest such peer.
    """

    def __init__(self, run: Run) -> None:
        entries = entries_of(run)
        if not entries.regime.isin(cases.CONTESTED_MODES).any():
            raise ValueError("this run is not from `topklab record sampling` or `topklab measure --operator sample`")
        self._gpu = short_name(run.manifest["gpu"]["name"])
        self._tests = pd.DataFrame(run.manifest.get("draws", []))
        self._steps = entries[(entries.regime == cases.DECODE) & (entries.status == "ok")].set_index("contestant")
        entries = entries[entries.regime != cases.DECODE]
        logits = entries.n.astype(str) + " " + entries.dtype.map(_SHORT_DTYPES)
        self.entries = entries.assign(mode=entries.regime, logits=logits)
        self.duels = contested(duels_of(self.entries))

    def verdict(self) -> Verdict:
        return Verdict(self.headline(), self.losses(), self.distribution(), self.end_to_end())

    def headline(self) -> str:
        """One sentence on the speed."""
        if self.duels.empty:
            return "No case has a right result from both topklab.sample and a peer, so this run does not compare them."
        timed = self.entries[(self.entries.role == "peer") & (self.entries.status == "ok")].contestant
        libraries = [title for name, title in _LIBRARIES.items() if name in set(timed)]
        rival = f"the best of the samplers of {listed(libraries)}" if libraries else "a sampler in plain torch"
        lost = int(self.duels.lost.sum())
        return (
            f"On the {self._gpu}, topklab.sample is {mean_ratio(self.duels.over_peer):.2f}x as fast as {rival}, as a "
            f"geometric mean over {len(self.duels)} cases, and slower in {lost or 'none'} of them."
        )

    def losses(self) -> str:
        """The case with the least lead, and what has no time although it should."""
        faults = self.entries[self.entries.status.isin(["wrong", "failed"])]
        absent = self.entries[self.entries.status == "missing"]
        sentences = []
        if len(self.duels):
            worst = self.duels.loc[self.duels.over_peer.idxmin()]
            sentences.append(
                f"Its worst case is {worst['mode']} on {worst.rows} x {worst.logits}, {worst.distribution}: "
                f"{worst.microseconds:.1f} µs against {worst.peer_microseconds:.1f} µs for "
                f"{_LIBRARIES.get(worst.peer, worst.peer)}. Slower means by more than noise ({NOISE})."
            )
        if len(faults):
            sentences.append(f"Wrong or failed results: {len(faults)}, of {listed(faults.contestant)}.")
        if len(absent):
            sentences.append(f"Not built or not installed: {listed(absent.contestant)}.")
        return " ".join(sentences)

    def by_mode(self) -> Table:
        """Geometric means over the shapes, with their ranges."""
        ours = self.entries[(self.entries.role == "engine") & (self.entries.status == "ok")]
        rows = []
        for (mode, distribution), part in ours.groupby(["mode", "distribution"], sort=False):
            duels = self.duels[(self.duels["mode"] == mode) & (self.duels.distribution == distribution)]
            rows.append([mode, distribution, _mean_and_range(duels.over_peer), _mean_and_range(part.floors)])
        return Table(["mode", "logits", "speed / the best peer's", "time / one read's"], rows)

    def times(self, rows: int | None = None) -> Table:
        """Microseconds per call of every sampler, on all batches or on those of this many rows."""
        entries = self.entries[self.entries["mode"].isin(cases.CONTESTED_MODES)]
        entries = entries if rows is None else entries[entries.rows == rows]
        names = entries.contestant.unique()
        lines = [
            [f"{batch} x {logits}", mode, distribution, *(_cell(part[part.contestant == name]) for name in names)]
            for (logits, batch, mode, distribution), part in entries.groupby(
                ["logits", "rows", "mode", "distribution"], sort=False
            )
        ]
        return Table(["µs per call", "mode", "logits", *(_LIBRARIES.get(name, name) for name in names)], lines)

    def mixed_and_logprobs(self) -> Table:
        """By batch size. A range is over the vocabularies and the kinds of logits."""
        ours = self.entries[(self.entries.role == "engine") & (self.entries.status == "ok")]
        alone = ours[ours["mode"].isin([cases.WITH_TOP_P, cases.WITH_BOTH])].groupby(_SHAPE).microseconds.max()
        ours = ours.join(alone.rename("alone"), on=_SHAPE)
        rows = []
        for batch, part in ours.groupby("rows"):
            mixed, logprobs = part[part["mode"] == cases.MIXED], part[part["mode"] == cases.LOGPROBS]
            ratios = (mixed.floors, mixed.microseconds / mixed.alone, logprobs.floors)
            rows.append([batch, *(span(each, ".2f", "x") or "-" for each in ratios)])
        header = ["rows", "mixed / one read", "mixed / its slower filter alone", "logprobs / one read"]
        return Table(header, rows)

    def whose_code(self) -> Table:
        """What ran as each peer's fastest way, in any case. A tuning follows a colon, and is left out."""
        ran = self.entries[(self.entries.status == "ok") & (self.entries.role == "peer")]
        groups = ran.groupby([ran.contestant, ran.implementation.str.partition(":")[0]], sort=False)
        return Table(
            ["peer", "modes", "what ran"],
            [[name, "; ".join(part["mode"].unique()), code] for (name, code), part in groups],
        )

    def distribution(self) -> str:
        """The outcome of the chi-square tests."""
        tests = self._tests
        if tests.empty:
            return ""
        level = _SIGNIFICANCE / len(tests)
        failed = (tests.p_value < level) | (tests.forbidden_draws > 0)
        outcome = f"fail {failed.sum()} of" if failed.any() else "pass all"
        return (
            f"Its tokens {outcome} {len(tests)} chi-square tests against float64, each on {tests.draws.min():,} draws "
            f"from real logits. The same tests notice a {CONTROL_ERROR:.0%} error in the temperature in "
            f"{(tests.control_p_value < level).sum()} of {len(tests)} cases."
        )

    def tests(self) -> Table | Prose:
        """Each chi-square test, with its control."""
        if self._tests.empty:
            return Prose("This run has no test of the distribution. `topklab record sampling` makes them.")
        header = ["after", "filter", "tokens kept", "draws of others", "chi-square / freedom", "p", "p of the control"]
        rows = [
            [
                f"“{test['prompt']}”",
                test["filter"],
                f"{test['kept']:,}",
                test["forbidden_draws"],
                f"{test['statistic']:,.0f} / {test['freedom']:,}",
                _p_value(test["p_value"]),
                _p_value(test["control_p_value"]),
            ]
            for test in self._tests.to_dict("records")
        ]
        return Table(header, rows)

    def end_to_end(self) -> str:
        """What `override()` does for `generate`, and the most that any sampler could."""
        if self._steps.empty:
            return ""
        plain, overridden = self._steps.loc[decoding.GENERATE], self._steps.loc[decoding.GENERATE_OVERRIDDEN]
        # The host's clock scatters, so a gain counts only if the middle halves of the samples do not overlap.
        outcome = "faster" if overridden.high < plain.low else "no faster"
        share = self._steps.microseconds[decoding.WARPERS] / plain.microseconds
        return (
            f"Under override(), transformers' generate is {outcome}: a step takes {overridden.microseconds / 1e3:.1f} "
            f"ms against {plain.microseconds / 1e3:.1f} ms, on a randomly initialised model with the architecture of "
            f"{plain.workload}. Its sampling is {share:.1%} of a step, which is the most that any sampler could save."
        )

    def steps(self) -> Table | Prose:
        """Wall time of a decode step and of its parts."""
        if self._steps.empty:
            return Prose(
                "This run has no times of a decode step. `topklab record sampling` takes them with transformers."
            )
        whole = self._steps.loc[decoding.GENERATE]
        rows = [
            [
                label,
                f"{step.microseconds:,.0f}",
                f"{step.low:,.0f} to {step.high:,.0f}",
                f"{step.microseconds / whole.microseconds:.1%}",
            ]
            for label, step in ((label, self._steps.loc[name]) for name, label in _STEPS.items())
        ]
        title = f"{whole.workload} with random weights, batch of {whole.rows}, {whole.implementation}"
        return Table([title, "µs per step", "quartiles", "share of `generate`"], rows)


def _mean_and_range(ratios: pd.Series) -> str:
    ratios = ratios.dropna()
    if len(ratios) <= 1:
        return shown(ratios.max(), ".2f", "x") or "-"
    return f"{mean_ratio(ratios):.2f}x ({span(ratios)})"


def _cell(entries: pd.DataFrame) -> str:
    """The time of a contestant in one case, or why it has none."""
    if entries.empty:
        return "-"
    status = entries.status.iloc[0]
    return shown(entries.microseconds.min(), ".1f") or _INSTEAD_OF_A_TIME.get(status, status)


def _p_value(p: float) -> str:
    return f"{p:.2g}" if p >= _SMALLEST_SHOWN_P else f"under {_SMALLEST_SHOWN_P:.0e}"
