"""The computed sentences of the tour, which the notebook for your own kernel uses too."""

from collections.abc import Sequence

import pandas as pd
import torch

from topklab.core.keys import dtype_name, ordered_keys
from topklab.lab.check.faults import is_exact
from topklab.lab.display import Prose, Verdict
from topklab.ops.topk.function import topk


def conclude(x: torch.Tensor, k: int, samples: pd.DataFrame) -> Verdict:
    """The tour's verdict: how fast `topk` was in the samples from `topklab.bench`, and whether it is exact on x."""
    outcome = "equal" if is_exact(x, *topk(x, k)) else "DIFFER from"
    return Verdict(f"{race(samples, 'topklab')} Its top {k} of these logits {outcome} a stable sort's, bit for bit.")


def describe(x: torch.Tensor, values: torch.Tensor) -> Prose:
    """Count what trips top-k kernels in x: NaNs, infinities and ties at the k-th value. `values` is its top k."""
    tied = (ordered_keys(x) >= ordered_keys(values[..., -1:])).sum(-1) > values.shape[-1]
    return Prose(
        f"{' x '.join(f'{size:,}' for size in x.shape)} {dtype_name(x.dtype)}, with {int(x.isnan().sum()):,} NaN and "
        f"{int(x.isinf().sum()):,} infinite values. The rule for ties decides who is left out "
        f"in {int(tied.sum()):,} of {tied.numel():,} rows."
    )


def race(samples: pd.DataFrame, subject: str, rivals: Sequence[str] = ("torch",)) -> str:
    """A sentence that sets one contestant's median against its rivals', from what `topklab.bench` returned."""
    first = samples[samples.timing == samples.timing.iloc[0]]
    if first.device.iloc[0] == "cpu":
        return "Without a GPU the timings are of the CPU, and say nothing about a kernel's speed."
    medians = first[first.status == "ok"].groupby("contestant", observed=True).microseconds.median()
    if subject not in medians:
        return f"{subject} has no time: {first[first.contestant == subject].detail.iloc[0]}."
    against = ", ".join(
        f"{medians[name] / medians[subject]:.2f}x the speed of {name}" for name in rivals if name in medians
    )
    floor = (
        f", and {medians[subject] / medians['floor']:.1f}x the time to read the input once"
        if "floor" in medians
        else ""
    )
    return (
        f"For {first.workload.iloc[0]} on an {first.device.iloc[0]}, {subject} takes {medians[subject]:.1f} us "
        f"with a cold L2: {against}{floor}."
    )
